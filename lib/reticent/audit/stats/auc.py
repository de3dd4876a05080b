"""How well a score tells members from non-members. Every subject weighs the same."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import stdtrit

from reticent.audit.result import Controlled, Figure
from reticent.audit.stats.bounds import ALPHA, number_subjects, subject_means

ROC_POINTS = 21

_DRAWS = 200
_FALSE_RATE = 0.01

Weights = NDArray[np.float64]  # [draws, subjects]: members' subjects, then the others'


@dataclass(frozen=True)
class ScoreSample:
    """The scores of members, or of non-members. A higher score says "member"."""

    scores: NDArray[np.float64]
    subjects: NDArray[np.intp]

    @classmethod
    def of(cls, scores: ArrayLike, subjects: Sequence[Hashable] | None = None) -> "ScoreSample":
        values = np.asarray(scores, dtype=np.float64)
        if not np.isfinite(values).all():
            raise ValueError("membership scores must be finite")
        return cls(values, number_subjects(range(len(values)) if subjects is None else subjects))

    def share_below(self, thresholds: NDArray[np.float64], *, ties: float = 0.5) -> NDArray[np.float64]:
        order = np.argsort(self.scores)
        weights = 1 / np.bincount(self.subjects)[self.subjects]
        shares = np.concatenate([[0], np.cumsum(weights[order])])
        below = shares[np.searchsorted(self.scores[order], thresholds, "left")]
        up_to = shares[np.searchsorted(self.scores[order], thresholds, "right")]
        return np.asarray((below + ties * (up_to - below)) / shares[-1])


def auc(members: ScoreSample, others: ScoreSample, alpha: float = ALPHA) -> Figure:
    """The chance that a random member outscores a random non-member, with a tie as a half."""
    wins = subject_means(others.share_below(members.scores), members.subjects)
    losses = subject_means(members.share_below(others.scores), others.subjects)
    m, n = len(wins), len(losses)
    # DeLong's variance, over subjects.
    observed = wins.var(ddof=1) / m + losses.var(ddof=1) / n if min(m, n) > 1 else 0
    return auc_bounds(float(wins.mean()), m, n, float(observed), alpha)


def auc_bounds(value: float, m: int, n: int, observed_variance: float = 0, alpha: float = ALPHA) -> Figure:
    """Newcombe's score bounds for `m` subjects against `n`: the θ with |θ − value| = t · √variance(θ).

    The variance is taken at the bound, not at the estimate, so the bounds keep a width at 0 and 1. It
    assumes a shape for the scores, and is scaled up wherever the data vary more than that shape allows.
    """
    if min(m, n) < 2:
        return Figure(value=value, low=0, high=1)

    def variance(theta: float) -> float:
        overlap = (1 - theta) / (2 - theta) + theta / (1 + theta)
        return theta * (1 - theta) * (1 + ((m + n) / 2 - 1) * overlap) / (m * n)

    edge = 1e-9
    inner = min(max(value, edge), 1 - edge)
    scale = stdtrit(min(m, n) - 1, 1 - alpha) ** 2 * max(1, observed_variance / variance(inner))

    def outside(theta: float) -> float:
        return float((theta - inner) ** 2 - scale * variance(theta))

    return Figure(
        value=value,
        low=brentq(outside, 0, inner) if value > edge else 0,
        high=brentq(outside, inner, 1) if value < 1 - edge else 1,
    )


def subjects_for_auc(limit: float, alpha: float) -> int:
    """The fewest subjects a side at which an AUC of one half has its upper bound within the limit."""
    return 1 + bisect_left(range(1, 10**9), True, key=lambda n: auc_bounds(0.5, n, n, 0, alpha).high <= limit)


def roc(members: ScoreSample, others: ScoreSample) -> tuple[float, ...]:
    """True-positive rates on a grid that is too coarse to show any one record."""
    thresholds = np.unique(np.concatenate([members.scores, others.scores]))[::-1]
    false_rates, true_rates = (
        np.concatenate([[0], 1 - side.share_below(thresholds, ties=0)]) for side in (others, members)
    )
    curve = np.interp(np.linspace(0, 1, ROC_POINTS), false_rates, true_rates)
    return tuple(round(float(point), 2) for point in curve)


def threshold_figures(members: ScoreSample, others: ScoreSample, alpha: float) -> dict[str, Controlled]:
    """What a score achieves at a threshold. These figures are reported, and never gated.

    Bounds are by the bootstrap over subjects. The control is the mean with the two sides shuffled.

    The threshold is the one with the best balanced accuracy on these very scores. That flatters the
    attacker, and the control shows by how much.
    """
    m, n = members.subjects.max() + 1, others.subjects.max() + 1
    scores = np.concatenate([members.scores, others.scores])
    order = np.argsort(-scores)
    subjects = np.concatenate([members.subjects, m + others.subjects])[order]
    last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))

    def measure(of_members: Weights, of_others: Weights) -> dict[str, NDArray[np.float64]]:
        hits, misses = (
            (side / np.bincount(subjects))[:, subjects].cumsum(axis=1)[:, last_of_ties]
            for side in (of_members, of_others)
        )
        return _figures(hits, misses)

    random = np.random.default_rng(0)
    is_member = (np.arange(m + n) < m).astype(np.float64)[None]
    counts = np.hstack([random.multinomial(size, np.full(size, 1 / size), _DRAWS) for size in (m, n)])
    shuffled = random.permuted(is_member.repeat(_DRAWS, axis=0), axis=1)
    resampled = measure(counts * is_member, counts * (1 - is_member))
    chance = measure(shuffled, 1 - shuffled)
    return {
        name: Controlled(
            value=round(value, 4),
            low=round(min(value, np.quantile(resampled[name], alpha)), 4),
            high=round(max(value, np.quantile(resampled[name], 1 - alpha)), 4),
            control=round(chance[name].mean(), 4),
        )
        for name, (value,) in measure(is_member, 1 - is_member).items()
    }


def _figures(hits: NDArray[np.float64], misses: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """From the true and false positives [draws, thresholds], highest threshold first."""
    positives, negatives = hits[:, -1:], misses[:, -1:]
    recall, false_rate = hits / positives, misses / negatives
    precision = hits / np.maximum(hits + misses, 1e-12)
    balanced = (recall + 1 - false_rate) / 2
    at_threshold = {
        "accuracy": (hits + negatives - misses) / (positives + negatives),
        "balanced_accuracy": balanced,
        "precision": precision,
        "recall": recall,
        "specificity": 1 - false_rate,
        "f1": 2 * hits / (hits + misses + positives),
    }
    best = np.arange(len(hits)), balanced.round(12).argmax(axis=1)
    return {
        "pr_auc": (np.diff(recall, axis=1, prepend=0) * precision).sum(axis=1),
        "tpr_at_1_percent_fpr": np.where(false_rate <= _FALSE_RATE + 1e-12, recall, 0).max(axis=1),
        **{name: values[best] for name, values in at_threshold.items()},
    }
