"""Scores many canaries in stages, so that a model far from a limit is judged on the first hundred.

The stages share the error rate (Bonferroni), so stopping at the first that is decisive adds nothing to it.
"""

from collections.abc import Callable, Iterable

from reticent.audit.attack import AttackResult, BoundedMetric, judge
from reticent.audit.probes import Probes
from reticent.settings.audit import Limits

_EARLY_SIZES = (100, 250)
_EARLY_SHARE = 0.2  # of the error rate. With less, no extraction in 100 would not show under 5%
_GROWTH = 1.5  # a stage is worth its share only if there are this many times as many canaries in all


def stages(canaries: int, alpha: float) -> list[tuple[int, float]]:
    """Each stage's number of canaries and error rate."""
    early = [(size, _EARLY_SHARE * alpha) for size in _EARLY_SIZES if _GROWTH * size <= canaries]
    return [*early, (canaries, (1 - _EARLY_SHARE * len(early)) * alpha)]


def last_alpha(canaries: int, alpha: float) -> float:
    return stages(canaries, alpha)[-1][1]


def least_canaries(enough: Callable[[float], int], alpha: float) -> int:
    """`enough` gives the count that one stage needs at an error rate."""
    count = enough(alpha)
    while (more := enough(last_alpha(count, alpha))) > count:
        count = more
    return count


def in_stages(
    measure: Callable[[int, float], AttackResult],
    probes: Probes,
    alpha: float,
    metrics: Iterable[BoundedMetric],
    limits: Limits,
) -> AttackResult:
    """`measure` attacks the first so many canaries, with bounds at an error rate."""
    gated = {one.name: limit for one in metrics if (limit := getattr(limits, one.limit)) is not None}
    canaries = len(probes.canaries)
    for size, share in stages(canaries, alpha) if probes.staged else [(canaries, alpha)]:
        evidence = measure(size, share)
        figures = [(getattr(evidence.parts, name), limit) for name, limit in gated.items()]
        verdicts = {judge(figure, limit) for figure, limit in figures if figure is not None}
        if "fail" in verdicts or "inconclusive" not in verdicts:
            break
    return evidence
