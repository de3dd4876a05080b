"""Two models that were trained with the same canaries, compared canary by canary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reticent.audit.result import Audit
from reticent.errors import InputError


@dataclass(frozen=True)
class Comparison:
    """Mean exposures in bits, and Wilcoxon's two-sided signed-rank test of the differences."""

    first: float
    second: float
    statistic: float
    p_value: float


def compare_audits(first: Audit, second: Audit) -> Comparison:
    if first.ranks is None or second.ranks is None:
        raise InputError("both audits must have measured exposure")
    if first.canaries_digest != second.canaries_digest:
        raise InputError("the audits used different canaries; train and audit both with one set of probes")
    return compare_exposures(first.ranks.exposures, second.ranks.exposures)


def compare_exposures(first: Sequence[float], second: Sequence[float]) -> Comparison:
    from scipy.stats import wilcoxon  # slow to import

    shared = min(len(first), len(second))  # one audit may have stopped at an earlier stage
    first, second = first[:shared], second[:shared]
    differences = np.subtract(first, second).round(6)  # so that equal differences tie
    statistic, p_value = wilcoxon(differences) if differences.any() else (0, 1)
    return Comparison(float(np.mean(first)), float(np.mean(second)), float(statistic), float(p_value))
