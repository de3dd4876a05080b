"""Beam search: the likeliest text among those that a few best starts lead to, with no length penalty."""

import math

import torch

from reticent.models.causal import CausalModel
from reticent.models.runtime.decode_loop import DecodeSteps, next_logits


def beam_search(
    model: CausalModel, steps: DecodeSteps, count: int, end: int | None, width: int
) -> list[list[int]]:
    """Up to `count` tokens for each row. A beam that has ended keeps its place while it is likely."""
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
