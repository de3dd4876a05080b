"""Running a model one token at a time."""

from collections.abc import Generator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from reticent.errors import DivergenceError
from reticent.models.causal import CausalModel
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
    if logits.amax(dim=1).isnan().any():
        raise DivergenceError("the model computes NaN; train it again with a lower learning rate")
    return logits
