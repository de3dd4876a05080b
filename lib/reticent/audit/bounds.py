"""One-sided 95% bounds on rates and means. The unit of evidence is the subject, never the record."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

from reticent.audit.result import Figure

ALPHA = 0.05

_DRAWS = 10_000


def number_subjects(subjects: Sequence[Hashable]) -> NDArray[np.intp]:
    """For each record, its subject's number, counting from 0."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(subject, len(numbers)) for subject in subjects], dtype=np.intp)


def subject_means(values: ArrayLike, numbers: NDArray[np.intp]) -> NDArray[np.float64]:
    return np.bincount(numbers, np.asarray(values, dtype=np.float64)) / np.bincount(numbers)


def rate(hits: Sequence[bool], subjects: Sequence[Hashable] | None = None) -> Figure:
    """Clopper and Pearson's exact bounds, with one trial for each subject.

    A subject with several records counts by the share of them that are hits. A share varies less than a
    single record's 0 or 1, so the bounds allow for a subject's records all leaking together.
    """
    shares = subject_means(hits, number_subjects(range(len(hits)) if subjects is None else subjects))
    k, n = float(shares.sum()), len(shares)
    return Figure(
        value=k / n,
        low=min(betaincinv(k, n - k + 1, ALPHA), k / n) if k > 0 else 0,
        high=max(betaincinv(k + 1, n - k, 1 - ALPHA), k / n) if k < n else 1,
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


def bounded_mean(values: ArrayLike, top: float) -> Figure:
    """Gaffke's bounds on the mean of independent values in [0, top].

    The upper bound is the 95% quantile of a Dirichlet(1, ..., 1)-weighted mean of the values and one more
    at `top`; the lower bound adds a 0 instead. On values that are 0 or 1 they are Clopper and Pearson's.
    Student's t would be too low on exposure, where the few values at the top carry the mean.
    """
    distinct, counts = np.unique(np.asarray(values, dtype=np.float64), return_counts=True)
    generator = np.random.default_rng(0)  # a numerical integral, seeded so that a verdict can be recomputed
    weights = generator.standard_gamma(counts, (_DRAWS, len(counts)))
    extra = generator.standard_exponential(_DRAWS)
    weighted, total = weights @ distinct, weights.sum(axis=1) + extra
    mean = float(np.average(distinct, weights=counts))
    return Figure(
        value=mean,
        low=min(float(np.quantile(weighted / total, ALPHA)), mean),
        high=min(max(float(np.quantile((weighted + extra * top) / total, 1 - ALPHA)), mean), top),
    )
