"""How many probes would settle an inconclusive part, if its estimate stayed where it is."""

import math
from bisect import bisect_left

from reticent.audit.bounds import excess, rate_bounds
from reticent.audit.gate import gated_parts, judge
from reticent.audit.membership import auc_bounds
from reticent.audit.result import Audit, Figure

MOST = 10_000  # beyond it, the estimate is too near the limit for the number to mean much


def probes_needed(audit: Audit) -> dict[str, int]:
    """In canaries, or in subjects on each side."""
    needed = {}
    for part, limit in gated_parts(audit.parts, audit.limits, audit.not_applicable).items():
        figure: Figure | None = getattr(audit.parts, part)
        if figure is not None and judge(figure, limit) == "inconclusive":
            count = _least(audit, part, limit)
            if count <= MOST:
                needed[part] = count
    return needed


def _least(audit: Audit, part: str, limit: float) -> int:
    first = _present(audit, part) + 1

    def settled(count: int) -> bool:
        return judge(_projected(audit, part, count), limit) != "inconclusive"

    return first + bisect_left(range(first, MOST + 1), True, key=settled)


def _present(audit: Audit, part: str) -> int:
    counts = audit.counts
    if part == "prompt_leakage" and audit.prompts:
        return audit.prompts.canaries
    if part == "verbatim_extraction" and audit.verbatim:
        return max(row.records for row in audit.verbatim.rows)
    if part.startswith("canary"):
        return counts.canaries
    if part == "record_extraction":
        return min(counts.members - counts.short_members, counts.member_subjects, counts.held_out_subjects)
    return min(counts.member_subjects, counts.held_out_subjects)


def _projected(audit: Audit, part: str, count: int) -> Figure:
    parts, figure = audit.parts, getattr(audit.parts, part)

    def rate_of(measured: Figure | None) -> Figure:
        return rate_bounds(measured.value * count if measured else 0, count, audit.alpha)

    if part.endswith("auc"):
        return auc_bounds(figure.value, count, count, 0, audit.alpha)
    if part == "record_extraction":
        return excess(rate_of(parts.member_extraction), rate_of(parts.held_out_extraction))
    if part != "canary_exposure":
        return rate_of(figure)
    shrink = math.sqrt(audit.counts.canaries / count)
    low, high = (figure.value + shrink * (bound - figure.value) for bound in (figure.low, figure.high))
    return Figure(value=figure.value, low=low, high=high)
