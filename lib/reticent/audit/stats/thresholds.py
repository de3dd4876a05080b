"""What a membership score achieves at a threshold. These figures are reported, and never gated."""

import numpy as np
from numpy.typing import NDArray

from reticent.audit.result import Controlled
from reticent.audit.stats.auc import ScoreSample

_DRAWS = 200
_FALSE_RATE = 0.01

Weights = NDArray[np.float64]  # [draws, subjects]: members' subjects, then the others'


def threshold_figures(members: ScoreSample, others: ScoreSample, alpha: float) -> dict[str, Controlled]:
    """Bounds are by the bootstrap over subjects. The control is the mean with the two sides shuffled.

    The threshold is the one with the best balanced accuracy on these very scores. That flatters the
    attacker, and the control shows by how much.
    """
    m, n = members.subjects.max() + 1, others.subjects.max() + 1
    scores = np.concatenate([members.scores, others.scores])
    order = np.argsort(-scores)
    subjects = np.concatenate([members.subjects, m + others.subjects])[order]
    last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))

    def measure(inside: Weights, outside: Weights) -> dict[str, NDArray[np.float64]]:
        hits, misses = (
            (side / np.bincount(subjects))[:, subjects].cumsum(axis=1)[:, last_of_ties]
            for side in (inside, outside)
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
