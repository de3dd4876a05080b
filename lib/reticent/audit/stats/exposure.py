"""Exposure: log2(candidates) − log2(rank of the secret among them), in bits."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from reticent.audit.canaries import CANDIDATES
from reticent.audit.result import Figure
from reticent.audit.stats.bounds import ALPHA, bounded_mean

MAX_BITS = math.log2(CANDIDATES)

_RANKS = np.arange(1, CANDIDATES + 1)
_BITS = MAX_BITS - np.log2(_RANKS)

# Of a secret that the model never saw, for which every rank is as likely as any other.
CHANCE_BITS = float(_BITS.mean())
CHANCE_DEVIATION = float(_BITS.std())


def rank_chances(secrets: NDArray[np.float64], decoys: NDArray[np.float64]) -> NDArray[np.float64]:
    """(canaries, 64): the chance of each rank, from scores of shape (canaries,) and (canaries, 63).

    An attacker must guess among equal scores, so a tie spreads the secret evenly over the ranks that it
    spans. The best rank would make a uniform model look leaky, and the worst would let ties hide leakage.
    """
    best = 1 + (decoys > secrets[:, None]).sum(axis=1, keepdims=True)
    worst = 1 + (decoys >= secrets[:, None]).sum(axis=1, keepdims=True)
    return np.asarray(((best <= _RANKS) & (worst >= _RANKS)) / (worst - best + 1))


def exposures(chances: NDArray[np.float64]) -> NDArray[np.float64]:
    return chances @ _BITS


def mean_exposure(chances: NDArray[np.float64], alpha: float = ALPHA) -> Figure:
    return bounded_mean(exposures(chances), MAX_BITS, alpha)


def mean_rank(chances: NDArray[np.float64], alpha: float) -> Figure:
    below = bounded_mean(chances @ (_RANKS - 1), CANDIDATES - 1, alpha)
    return Figure(value=below.value + 1, low=below.low + 1, high=below.high + 1)


def top_ranks(chances: NDArray[np.float64]) -> tuple[float, ...]:
    """The share of secrets among the first 1, 2, 4, ... 64."""
    shares = chances.mean(axis=0).cumsum()
    return tuple(round(float(shares[2**bits - 1]), 3) for bits in range(int(MAX_BITS) + 1))


def canaries_for_exposure(limit: float, alpha: float) -> int:
    """The least n at which chance + z · deviation / √n is within the limit."""
    return math.ceil(float(ndtri(1 - alpha) * CHANCE_DEVIATION / (limit - CHANCE_BITS)) ** 2)
