"""The processes of one silo that train a round together, one on each device."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank among those that train a round, and the collectives between them."""

    rank: int = 0
    size: int = 1
    shards_trained: bool = False  # each holds a part of the trained values, and FSDP sums their gradients

    def all_reduce(self, values: Tensor) -> None:
        """Replaces each process's `values` by the sum over all of them."""
        if self.size > 1:
            distributed.all_reduce(values)

    def broadcast(self, values: Tensor) -> None:
        """Replaces each process's `values` by those of rank 0."""
        if self.size > 1:
            distributed.broadcast(values, 0)

    def sum(self, number: float) -> float:
        total = torch.tensor([number], dtype=torch.float64)
        self.all_reduce(total)
        return float(total)

    def as_rank_0_says(self, answer: bool) -> bool:
        return bool(self.sum(answer and self.rank == 0))

    def send(self, data: bytes, *, source: int, target: int) -> bytes:
        """Gives `target` the data of `source`. Any other process gets its own back."""
        if source == target or self.rank not in (source, target):
            return data
        if self.rank == source:
            distributed.send(torch.tensor([len(data)]), target)
            distributed.send(torch.from_numpy(np.frombuffer(data, np.uint8).copy()), target)
            return data
        distributed.recv(size := torch.tensor([0]), source)
        distributed.recv(received := torch.empty(int(size), dtype=torch.uint8), source)
        return received.numpy().tobytes()

    def finish_passes(self) -> None:
        """Follows a process's last pass through the model, before any other collective."""


SINGLE_PROCESS = ProcessGroup()
