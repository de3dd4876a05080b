"""Whether a model's key-value cache can be trusted: it must give the results of running without it."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
import torch

from reticent.models.causal import CausalModel
from reticent.models.runtime.decode_loop import cached_steps, uncached_steps
from reticent.models.runtime.scoring import score_shared_prefix, score_uncached

_TOLERANCE = 1e-3  # nats: above fp32's rounding, far below the effect of a misplaced token


def _cached_check(check: Callable[[CausalModel], bool]) -> Callable[[CausalModel], bool]:
    known: WeakKeyDictionary[CausalModel, bool] = WeakKeyDictionary()

    def answer(model: CausalModel) -> bool:
        if model not in known:
            try:
                known[model] = check(model)
            except (torch.OutOfMemoryError, MemoryError):
                raise  # it says nothing of the cache, which is tried again at the next call
            except Exception:  # an architecture without such a cache may raise anything
                known[model] = False
        return known[model]

    return answer


@_cached_check
def can_share_prompts(model: CausalModel) -> bool:
    tokens = model.sample_tokens(12)
    rows, firsts = [tokens[:8], tokens[:4] + tokens[9:]], [4, 4]
    pairs = zip(score_shared_prefix(model, rows, firsts), score_uncached(model, rows, firsts), strict=True)
    return all(np.allclose(fast.logprobs, plain.logprobs, rtol=0, atol=_TOLERANCE) for fast, plain in pairs)


@_cached_check
def can_cache_steps(model: CausalModel) -> bool:
    tokens = model.sample_tokens(10)
    prompts, chosen = [tokens[:6], tokens[6:8]], torch.tensor(tokens[8:], device=model.device)
    fast, plain = (
        model.logits(torch.cat([next(steps), steps.send(chosen)])).log_softmax(dim=1)
        for steps in (cached_steps(model, prompts), uncached_steps(model, prompts))
    )
    # Over a whole vocabulary, rounding alone moves some unlikely token further, as it does in Pythia.
    return torch.allclose(fast, plain, rtol=_TOLERANCE, atol=_TOLERANCE)
