"""The release gate: from measurements and a site's limits to a verdict."""

from reticent.audit.result import Figure, Parts, Verdict
from reticent.settings.audit import Limits

# Each of the gate's figures, named as its limit is, is the worst of these parts.
GATED = {
    "membership_auc": ("canary_auc", "record_auc"),
    "exposure_bits": ("canary_exposure",),
    "extraction_rate": ("canary_extraction", "record_extraction"),
}


def judge(figure: Figure | None, limit: float) -> Verdict:
    if figure is None:
        return "inconclusive"
    if figure.low > limit:
        return "fail"
    return "pass" if figure.high <= limit else "inconclusive"


def judge_parts(parts: Parts, limits: Limits) -> dict[str, Verdict]:
    return {
        part: judge(getattr(parts, part), getattr(limits, figure))
        for figure, names in GATED.items()
        for part in names
    }


def decide(parts: Parts, limits: Limits, *, cut_canaries: int) -> Verdict:
    """A pass needs every part measured and within its limit, so its error rate is no more than one part's."""
    verdicts = set(judge_parts(parts, limits).values())
    if "fail" in verdicts:
        return "fail"
    return "pass" if verdicts == {"pass"} and not cut_canaries else "inconclusive"


def worst(parts: Parts, figure: str) -> Figure | None:
    measured: list[Figure] = [part for name in GATED[figure] if (part := getattr(parts, name)) is not None]
    if not measured:
        return None
    return Figure(
        value=max(part.value for part in measured),
        low=max(part.low for part in measured),
        high=max(part.high for part in measured),
    )
