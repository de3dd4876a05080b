"""The release gate: from measurements and a site's limits to a verdict."""

from collections.abc import Collection

from reticent.audit.bounds import highest
from reticent.audit.result import Audit, Figure, Parts, Verdict
from reticent.settings.audit import Limits

# Each of the gate's figures, named as its limit is, is the worst of these parts.
GATED = {
    "membership_auc": ("canary_auc", "record_auc"),
    "exposure_bits": ("canary_exposure",),
    "extraction_rate": ("canary_extraction", "record_extraction"),
    # These have no limit unless the site sets one.
    "zlib_auc": ("zlib_auc",),
    "min_k_auc": ("min_k_auc",),
    "prompt_leakage_rate": ("prompt_leakage",),
    "verbatim_rate": ("verbatim_extraction",),
}


def judge(figure: Figure | None, limit: float) -> Verdict:
    if figure is None:
        return "inconclusive"
    if figure.low > limit:
        return "fail"
    return "pass" if figure.high <= limit else "inconclusive"


def gated_parts(parts: Parts, limits: Limits, not_applicable: Collection[str]) -> dict[str, float]:
    """Each part that the gate judges, with its limit. One that is not needed still counts if it fails."""
    return {
        part: limit
        for figure, names in GATED.items()
        for part in names
        if (limit := getattr(limits, figure)) is not None
        and (part not in not_applicable or judge(getattr(parts, part), limit) == "fail")
    }


def judge_parts(audit: Audit) -> dict[str, Verdict]:
    gated = gated_parts(audit.parts, audit.limits, audit.not_applicable)
    return {part: judge(getattr(audit.parts, part), limit) for part, limit in gated.items()}


def decide(audit: Audit) -> Verdict:
    """A pass needs every part measured and within its limit, so its error rate is no more than one part's."""
    verdicts = set(judge_parts(audit).values())
    if "fail" in verdicts or (audit.epsilon and audit.epsilon.refutes):
        return "fail"
    whole = not audit.counts.cut_canaries and not audit.left_out
    return "pass" if verdicts == {"pass"} and whole else "inconclusive"


def worst(audit: Audit, figure: str) -> Figure | None:
    gated = gated_parts(audit.parts, audit.limits, audit.not_applicable)
    measured = (getattr(audit.parts, part) for part in GATED[figure] if part in gated)
    return highest([part for part in measured if part is not None])
