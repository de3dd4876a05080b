"""Grouping token rows of different lengths into micro-batches."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

# About what starting another micro-batch costs, in tokens.
SLACK = {"cpu": 64, "cuda": 4096}


def pad(rows: Sequence[Sequence[int]], device: torch.device, width: int = 0) -> tuple[Tensor, Tensor]:
    """Tokens [rows, width], padded on the right, and a mask [rows, width] of the real ones."""
    width = max(width, *map(len, rows))
    tokens = torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=device)
    lengths = torch.tensor([len(row) for row in rows], device=device)
    return tokens, torch.arange(width, device=device) < lengths[:, None]


def micro_batches(lengths: Sequence[int], budget: int, slack: int = SLACK["cpu"]) -> Iterator[list[int]]:
    """Groups the indices of `lengths`, longest first.

    A group holds at most `budget` tokens with its padding, unless one row alone is longer. It also ends
    before its padding exceeds `slack` tokens.
    """
    group: list[int] = []
    padding = 0
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if group:
            padding += lengths[group[0]] - lengths[index]
            if padding > slack or (len(group) + 1) * lengths[group[0]] > budget:
                yield group
                group, padding = [], 0
        group.append(index)
    if group:
        yield group


def packs(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Groups the indices of `lengths`, longest first, where rows are not padded."""
    group: list[int] = []
    tokens = 0
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if group and tokens + lengths[index] > budget:
            yield group
            group, tokens = [], 0
        group.append(index)
        tokens += lengths[index]
    if group:
        yield group
