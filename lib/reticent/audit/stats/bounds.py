"""One-sided bounds on rates and means, each wrong with chance `alpha`.

The unit of evidence is the subject, never the record.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from reticent.audit.result import Figure
from reticent.evaluation.intervals import clopper_pearson

ALPHA = 0.05


def number_subjects(subjects: Sequence[Hashable]) -> NDArray[np.intp]:
    """For each record, its subject's number, counting from 0."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(subject, len(numbers)) for subject in subjects], dtype=np.intp)


def subject_means(values: ArrayLike, numbers: NDArray[np.intp]) -> NDArray[np.float64]:
    return np.bincount(numbers, np.asarray(values, dtype=np.float64)) / np.bincount(numbers)


def rate(hits: Sequence[float], subjects: Sequence[Hashable] | None = None, alpha: float = ALPHA) -> Figure:
    """Clopper and Pearson's exact bounds, with one trial for each subject.

    A subject with several records counts by the share of them that are hits. A share varies less than a
    single record's 0 or 1, so the bounds allow for a subject's records all leaking together.
    """
    shares = subject_means(hits, number_subjects(range(len(hits)) if subjects is None else subjects))
    return rate_bounds(float(shares.sum()), len(shares), alpha)


def rate_bounds(k: float, n: int, alpha: float) -> Figure:
    low, high = clopper_pearson(k, n, alpha)
    return Figure(value=k / n, low=low, high=high)


def trials_for_rate(limit: float, alpha: float) -> int:
    """The least n at which 0 hits in n have an upper bound, 1 − α^(1/n), within the limit."""
    return 1 if limit >= 1 else math.ceil(math.log(alpha) / math.log1p(-limit))


def highest(figures: Sequence[Figure]) -> Figure | None:
    """The worst of several figures.

    Its upper bound is within a limit only if all of theirs are, so it errs no more often than any one of
    them.
    """
    if not figures:
        return None
    return Figure(
        value=max(figure.value for figure in figures),
        low=max(figure.low for figure in figures),
        high=max(figure.high for figure in figures),
    )


def excess(first: Figure, second: Figure) -> Figure:
    """How far one rate lies above another, independent one, and 0 if it does not.

    The distances to the two rates' exact bounds add in squares (Newcombe's method). Where the second rate
    is 0, the upper bound is the first rate's own.
    """
    difference = first.value - second.value
    return Figure(
        value=max(0, difference),
        low=max(0, difference - math.hypot(first.value - first.low, second.high - second.value)),
        high=max(0, difference + math.hypot(first.high - first.value, second.value - second.low)),
    )


def bounded_mean(values: ArrayLike, top: float, alpha: float = ALPHA) -> Figure:
    """Bounds on the mean of independent values in [0, top], by the Bayesian bootstrap.

    Student's t would be too low on exposure, where a few values at the top carry the mean and a sample may
    hold too few of them. So the upper bound counts half a value more at `top`, and the lower one at 0.
    """
    sample = np.asarray(values, dtype=np.float64)
    return Figure(
        value=float(sample.mean()),
        low=max(top - _upper_quantile(top - sample, top, alpha), 0),
        high=min(_upper_quantile(sample, top, alpha), top),
    )


def _upper_quantile(sample: NDArray[np.float64], top: float, alpha: float) -> float:
    """Of the Dirichlet-weighted mean, from its first three moments (Cornish and Fisher's expansion)."""
    values, weights = np.append(sample, top), np.append(np.ones_like(sample), 0.5)
    n, mean = weights.sum(), np.average(values, weights=weights)
    variance = np.average((values - mean) ** 2, weights=weights) / (n + 1)
    if variance == 0:
        return top
    third = 2 * np.average((values - mean) ** 3, weights=weights) / ((n + 1) * (n + 2))
    z = ndtri(1 - alpha)
    return float(mean + z * math.sqrt(variance) + (z**2 - 1) * third / (6 * variance))
