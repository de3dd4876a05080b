"""How well a table model labels held-out rows."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from reticent.evaluation.result import Utility

MIN_ROWS = 5  # of at least two labels; a rarer one still counts, or the figures would flatter the model


def table_utility(logprobs: NDArray[np.float64], labels: NDArray[np.int64]) -> Utility:
    """`logprobs` is [rows, labels]. The baseline always answers with the commonest label."""
    right, counts = logprobs.argmax(axis=1) == labels, np.bincount(labels)
    auc = balanced = None
    if (counts >= MIN_ROWS).sum() >= 2:
        present = np.flatnonzero(counts)
        auc = float(np.mean([roc_auc_score(labels == one, logprobs[:, one]) for one in present]))
        balanced = float(np.mean([right[labels == one].mean() for one in present]))
    return Utility(
        metric="accuracy",
        base=float(counts.max() / len(labels)),
        tuned=float(right.mean()),
        tokens=len(labels),
        auc=auc,
        balanced_accuracy=balanced,
    )
