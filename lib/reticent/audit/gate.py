"""The release gate: from measurements and a site's limits to a verdict."""

from reticent.audit.attacks import BOUNDED, METRICS
from reticent.audit.result import Audit, Figure, Verdict
from reticent.audit.stats.bounds import highest


def judge_parts(audit: Audit) -> dict[str, Verdict]:
    """The verdict on each metric that the gate judges. One that is left out can fail, and cannot pass."""
    verdicts = {name: metric.verdict(audit) for name, metric in METRICS.items()}
    verdicts |= {name: "inconclusive" for name in audit.left_out if verdicts.get(name) != "fail"}
    return {name: verdict for name, verdict in verdicts.items() if verdict is not None}


def decide(audit: Audit) -> Verdict:
    """A pass needs every part measured and within its limit, so its error rate is no more than one part's."""
    verdicts = judge_parts(audit)
    if "fail" in verdicts.values():
        return "fail"
    whole = not audit.counts.cut_canaries and not verdicts.keys().isdisjoint(BOUNDED)
    return "pass" if set(verdicts.values()) == {"pass"} and whole else "inconclusive"


def parts_of(limit: str) -> list[str]:
    """The parts that one of the site's limits applies to."""
    return [name for name, metric in BOUNDED.items() if metric.limit == limit]


def worst(audit: Audit, limit: str) -> Figure | None:
    judged = judge_parts(audit)
    measured = (BOUNDED[part].figure(audit) for part in parts_of(limit) if part in judged)
    return highest([part for part in measured if part is not None])
