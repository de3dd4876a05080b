"""What each step trains on, and at what learning rate."""

import math

import numpy as np
from numpy.typing import NDArray

_POOL_BATCHES = 50
_WARM_UP = 0.05
_FLOOR = 0.1


def length_batches(
    lengths: NDArray[np.int64], size: int, rng: np.random.Generator
) -> list[NDArray[np.int64]]:
    """One epoch: every index once, in shuffled batches of similar length.

    Sorting within random pools removes most padding, and still changes the batches each epoch.
    """
    order = rng.permutation(len(lengths))
    batches = []
    for start in range(0, len(order), size * _POOL_BATCHES):
        pool = order[start : start + size * _POOL_BATCHES]
        pool = pool[np.argsort(-lengths[pool], kind="stable")]
        batches += [pool[i : i + size] for i in range(0, len(pool), size)]
    return [batches[i] for i in rng.permutation(len(batches))]


def rate_factor(step: int, steps: int, round_number: int, rounds: int) -> float:
    """The share of the learning rate at `step` (from 0) of the `steps` in a round (from 1).

    A cosine falls over the whole job. Each round warms up anew, because its optimizer starts with no
    estimate of the gradient's size.
    """
    done = min(1.0, ((round_number - 1) * steps + step) / (rounds * steps))
    warm_up = min(1.0, (step + 1) / math.ceil(_WARM_UP * steps))
    return warm_up * (_FLOOR + (1 - _FLOOR) * (1 + math.cos(math.pi * done)) / 2)
