"""Two-sided 95% intervals. A unit is a subject, a question or an input: whatever was drawn independently."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

from reticent.evaluation.result import Estimate

RESAMPLES = 1000
_TAIL = 0.025

Totals = NDArray[np.float64]


def clopper_pearson(k: float, n: int, alpha: float) -> tuple[float, float]:
    """Exact lower and upper bounds on a rate, from k hits in n trials. Each is wrong with chance `alpha`.

    They are quantiles of Beta(k, n − k + 1) and Beta(k + 1, n − k), so k may be a fraction.
    """
    low = min(betaincinv(k, n - k + 1, alpha), k / n) if k > 0 else 0
    high = max(betaincinv(k + 1, n - k, 1 - alpha), k / n) if k < n else 1
    return low, high


def proportion(hits: Sequence[bool], units: Sequence[Hashable] | None = None) -> Estimate:
    """Clopper and Pearson's exact interval, widened to the bootstrap's where a unit has several trials."""
    k, n = sum(hits), len(hits)
    low, high = clopper_pearson(k, n, _TAIL)
    if units is not None and len(set(units)) < n:
        clustered = mean(hits, units)
        if clustered.low is None or clustered.high is None:
            return clustered
        low, high = min(low, clustered.low), max(high, clustered.high)
    return Estimate(value=k / n, low=low, high=high)


def mean(values: Sequence[float], units: Sequence[Hashable] | None = None) -> Estimate:
    return bootstrap([(value, 1) for value in values], lambda totals: totals[0] / totals[1], units)


def bootstrap(
    counts: ArrayLike, statistic: Callable[[Totals], float], units: Sequence[Hashable] | None = None
) -> Estimate:
    """The percentile interval of a statistic of the column totals of `counts` [items, columns]."""
    rows = np.asarray(counts, dtype=np.float64)
    if units is not None:
        numbers = {unit: number for number, unit in enumerate(dict.fromkeys(units))}
        items, rows = rows, np.zeros((len(numbers), rows.shape[1]))
        np.add.at(rows, [numbers[unit] for unit in units], items)
    value, n = statistic(rows.sum(axis=0)), len(rows)
    if n < 2:
        return Estimate(value=value, low=None, high=None)
    generator = np.random.default_rng(0)
    draws = [
        statistic(np.bincount(generator.integers(n, size=n), minlength=n) @ rows) for _ in range(RESAMPLES)
    ]
    low, high = np.quantile(draws, [_TAIL, 1 - _TAIL])
    return Estimate(value=value, low=min(low, value), high=max(high, value))
