"""An audit's outcome in plain words: what leaked, and what is in doubt."""

from reticent.audit.attacks import METRICS
from reticent.audit.gate import judge_parts
from reticent.audit.result import Audit

_MANY_NAMED = 0.1


def explain(audit: Audit) -> tuple[str, ...]:
    """One sentence for each reason that the audit did not pass, leaks first."""
    leaks, doubts = [], []
    for name, verdict in judge_parts(audit).items():
        metric = METRICS[name]
        if verdict == "fail":
            leaks.append(metric.finding(audit))
        elif name in audit.left_out:
            doubts.append(f"The {metric.label} was not measured: {audit.left_out[name]}.")
        elif verdict == "inconclusive":
            doubts.append(metric.finding(audit))
    if audit.counts.cut_canaries:
        doubts.append("Canaries were cut short or masked in training, so their figures understate leakage.")
    return (*leaks, *doubts)


def caution(audit: Audit) -> tuple[str, ...]:
    """An AUC is an average, and can be within its limit while some members are named with certainty."""
    rates = [
        attack.tpr_at_1_percent_fpr
        for table in (audit.canary_membership, audit.record_membership)
        for score, attack in table.items()
        if score != "base" and attack.tpr_at_1_percent_fpr.low > _MANY_NAMED
    ]
    if audit.verdict == "fail" or not rates:
        return ()
    return (
        f"an attacker can name {max(rate.value for rate in rates):.0%} of the probes that were trained on, "
        "while wrongly naming 1% of the others. The gate's averages do not judge this",
    )
