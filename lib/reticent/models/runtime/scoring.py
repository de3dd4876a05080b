"""Log-probabilities of given tokens. A row starts with the begin token, which is itself never scored."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from reticent.inference.interface import Scores
from reticent.models.causal import CausalModel, refuse_nan
from reticent.models.padding import SLACK, micro_batches, pad

_ROWS = 256  # positions whose logits are held at once
_CACHED_TOKENS = 8192  # over all copies of a prompt


def score_uncached(
    model: CausalModel, rows: Sequence[Sequence[int]], firsts: Sequence[int], moments: bool = False
) -> list[Scores]:
    """Scores each row from its index in `firsts` on, by running all of it. Fits every architecture."""
    scores: dict[int, Scores] = {}
    for group in micro_batches(
        [len(row) - 1 for row in rows], model.micro_batch_tokens, SLACK[model.device.type]
    ):
        states = model.states(pad([rows[i][:-1] for i in group], model.device)[0])
        needed = torch.cat([states[at, firsts[i] - 1 : len(rows[i]) - 1] for at, i in enumerate(group)])
        targets = [rows[i][firsts[i] :] for i in group]
        scores.update(zip(group, _scores(model, needed, range(len(needed)), targets, moments), strict=True))
    return [scores[i] for i in range(len(rows))]


def score_shared_prefix(
    model: CausalModel, rows: Sequence[Sequence[int]], firsts: Sequence[int], moments: bool = False
) -> list[Scores]:
    """As `score_uncached`, but runs the common prefix once, and the head once for each distinct context."""
    shared = min(firsts)
    while any(row[:shared] != rows[0][:shared] for row in rows):
        shared -= 1
    states, cache = model.cached_states(pad([rows[0][:shared]], model.device)[0])
    tails = [tuple(row[shared:-1]) for row in rows]
    state_after: dict[tuple[int, ...], Tensor] = {(): states[0, -1]}

    inputs = [tail for tail in dict.fromkeys(tails) if tail]
    width = max(map(len, inputs), default=0)
    budget = min(model.micro_batch_tokens, width * (_CACHED_TOKENS // (shared + width)))
    for group in micro_batches([len(tail) for tail in inputs], budget, SLACK[model.device.type]):
        copies = copy.deepcopy(cache)
        copies.reorder_cache(torch.zeros(len(group), dtype=torch.long, device=model.device))
        states, _ = model.cached_states(pad([inputs[i] for i in group], model.device)[0], copies)
        for at, i in enumerate(group):
            for end in range(1, len(inputs[i]) + 1):
                state_after.setdefault(inputs[i][:end], states[at, end - 1])

    places: dict[tuple[int, ...], int] = {}
    sources = [
        places.setdefault(tail[:end], len(places))
        for tail, first in zip(tails, firsts, strict=True)
        for end in range(first - shared, len(tail) + 1)
    ]
    targets = [row[first:] for row, first in zip(rows, firsts, strict=True)]
    return _scores(
        model, torch.stack([state_after[context] for context in places]), sources, targets, moments
    )


def _scores(
    model: CausalModel,
    states: Tensor,
    sources: Sequence[int],
    targets: Sequence[Sequence[int]],
    moments: bool,
) -> list[Scores]:
    """states [contexts, width]. The n-th of all the target tokens is predicted from `states[sources[n]]`."""
    source = torch.tensor(sources, device=model.device)
    target = torch.tensor([token for row in targets for token in row], device=model.device)
    figures = torch.zeros(4, len(target), device=model.device)
    for start in range(0, len(states), _ROWS):
        logprobs = model.logits(states[start : start + _ROWS]).log_softmax(dim=1)
        here = (source >= start) & (source < start + _ROWS)
        row = source[here] - start
        figures[0, here] = logprobs[row, target[here]]
        figures[1, here] = logprobs.amax(dim=1)[row]
        if moments:
            figures[2:, here] = _moments(logprobs)[:, row]
    ends = np.cumsum([len(row) for row in targets])[:-1]
    return [
        Scores(logprob, logprob == best, *((mean, variance) if moments else (mean[:0], variance[:0])))
        for logprob, best, mean, variance in np.split(refuse_nan(figures).cpu().numpy(), ends, axis=1)
    ]


def _moments(logprobs: Tensor) -> Tensor:
    """[contexts, vocabulary] → [2, contexts]: the mean and variance of log p under p. Overwrites them."""
    probabilities = logprobs.exp()
    mean = torch.linalg.vecdot(probabilities, logprobs.clamp_(min=-1e4))  # 0 · log 0 is 0
    return torch.stack([mean, torch.linalg.vecdot(probabilities, logprobs.sub_(mean[:, None]).square_())])
