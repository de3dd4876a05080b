"""Running a model one token at a time, and beam search over its steps."""

import math
from collections.abc import Generator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from reticent.models.causal import CausalModel, refuse_nan
from reticent.models.padding import pad

# Yields the states [rows, width] that predict the next tokens, and is sent the tokens [rows] chosen.
# Beam search sends a pair instead: the row that each new row continues, and its token.
DecodeSteps = Generator[Tensor, Tensor | tuple[Tensor, Tensor], None]


def uncached_steps(model: CausalModel, prompts: Sequence[Sequence[int]]) -> DecodeSteps:
    """Runs each row from its start at every step. Fits every architecture."""
    rows = [list(prompt) for prompt in prompts]
    while True:
        states = model.states(pad(rows, model.device)[0])
        tokens = yield torch.stack([states[i, len(row) - 1] for i, row in enumerate(rows)])
        if isinstance(tokens, tuple):
            parents, tokens = tokens
            rows = [list(rows[parent]) for parent in parents.tolist()]
        for row, token in zip(rows, tokens.tolist(), strict=True):
            row.append(token)


def cached_steps(model: CausalModel, prompts: Sequence[Sequence[int]]) -> DecodeSteps:
    """Runs each token once. Prompts are padded on the left, so that they all end together."""
    tokens, real = (tensor.flip(1) for tensor in pad([prompt[::-1] for prompt in prompts], model.device))
    mask = real.long()
    positions = (mask.cumsum(dim=1) - 1).clamp(min=0)
    cache = None
    while True:
        states, cache = model.cached_states(tokens, cache, attention_mask=mask, position_ids=positions)
        chosen = yield states[:, -1]
        if isinstance(chosen, tuple):
            parents, chosen = chosen
            cache.reorder_cache(parents)
            mask, positions = mask[parents], positions[parents]
        tokens = chosen[:, None]
        mask, positions = functional.pad(mask, (0, 1), value=1), positions[:, -1:] + 1


def next_logits(model: CausalModel, states: Tensor) -> Tensor:
    logits = model.logits(states).float()
    refuse_nan(logits.amax(dim=1))
    return logits


def beam_search(
    model: CausalModel, steps: DecodeSteps, count: int, end: int | None, width: int
) -> list[list[int]]:
    """Up to `count` tokens a row, with no length penalty. An ended beam keeps its place while it is likely.

    transformers' `generate` gives that place to another beam, so it can return another text.
    """
    states = next(steps)
    prompts, device = len(states), states.device
    totals = torch.zeros(prompts, 1, device=device)  # [prompts, beams]
    tokens = torch.zeros(prompts, 0, dtype=torch.long, device=device)  # [prompts · beams, steps so far]
    for step in range(count):
        logprobs = next_logits(model, states).log_softmax(dim=1)
        if step and end is not None:
            ended = tokens[:, -1] == end
            logprobs[ended] = -math.inf
            logprobs[ended, end] = 0
        beams, vocabulary = totals.shape[1], logprobs.shape[1]
        totals, best = (totals.reshape(-1, 1) + logprobs).reshape(prompts, -1).topk(width)
        parents = (best // vocabulary + beams * torch.arange(prompts, device=device)[:, None]).flatten()
        chosen = (best % vocabulary).flatten()
        tokens = torch.cat([tokens[parents], chosen[:, None]], dim=1)
        # Totals only fall, so a best beam that has ended stays the best.
        if step + 1 == count or (end is not None and (chosen[::width] == end).all()):
            break
        states = steps.send((parents, chosen))
    rows: list[list[int]] = tokens[::width].tolist()
    return [row[: row.index(end)] if end is not None and end in row else row for row in rows]
