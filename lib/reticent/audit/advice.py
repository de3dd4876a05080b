"""An audit's outcome in plain words: what leaked, what is in doubt, and the one step to take next."""

from reticent.audit.attack import BoundedMetric
from reticent.audit.attacks import BOUNDED, METRICS
from reticent.audit.gate import judge_metrics
from reticent.audit.probes import Probes, TrainingSummary
from reticent.audit.result import Audit

# A figure at this fraction of the distance from chance to its limit passes with the least sample.
_TARGET_FRACTION = 0.4
_MAX_FACTOR, _MIN_FACTOR = 0.7, 0.1  # by which the advice multiplies the learning rate
_WARNING_TPR = 0.1


def advise(audit: Audit, probes: Probes) -> tuple[str, ...]:
    """The one step to take after an audit that did not pass.

    An exposed person comes first: less training stops the canaries from leaking before it stops such a leak.
    """
    if audit.verdict == "pass":
        return ()
    if audit.epsilon and audit.epsilon.refutes:
        return ("Do not rely on this run's ε. Unless this is chance, the mechanism has a fault: report it.",)
    if audit.people.exposed and (step := _advice_for_people(audit, probes.trained)):
        return (step,)
    if audit.verdict != "fail" and audit.counts.cut_canaries:
        return (
            "Raise `training.max_length` in the job to 64 or more, so that canaries are trained on whole.",
        )
    if audit.verdict != "fail" and audit.left_out:
        return ("Put right what kept a measurement from being made, and audit again.",)
    metric = _worst_metric(audit)
    fraction = _fraction_of_limit(audit, metric) if metric else 1
    count = audit.needed.get(metric.name) if metric and audit.verdict != "fail" and fraction < 1 else None
    if probes.trained.elsewhere:
        if count:
            return (f"Audit again with records of {count} subjects on each side, and `--sample {count}`.",)
        return ("Train it again with half of its learning rate or epochs, and without repeated text.",)
    if metric and count and fraction <= _TARGET_FRACTION:
        return (f"The estimate is low, and the sample too small: {metric.remedy.format(count=count)}.",)
    factor = min(max(_TARGET_FRACTION / max(fraction, _TARGET_FRACTION), _MIN_FACTOR), _MAX_FACTOR)
    if (rate := probes.trained.learning_rate) is None:
        return (f"Lower `training.learning_rate` to {factor:.0%} of what it is.",)
    return (f"Lower `training.learning_rate` from {rate:.2g} to {rate * factor:.1g}.",)


def urgency(audit: Audit) -> tuple[bool, bool, bool, float]:
    """A sort key. Of several sites' advice on one job, follow that of the most urgent audit."""
    metric = _worst_metric(audit)
    refuted = bool(audit.epsilon and audit.epsilon.refutes)
    fraction = _fraction_of_limit(audit, metric) if metric else 0
    return refuted, audit.people.exposed > 0, audit.verdict == "fail", fraction


def _advice_for_people(audit: Audit, trained: TrainingSummary) -> str | None:
    copies = f"An exposed secret occurs {audit.exposed_copies} time(s) in the training data. "
    if trained.elsewhere:
        return f"{copies}Train again without repeated text, and with identifiers replaced."
    if not trained.capped:
        return (
            f"{copies}Set `data.cap_repeats: true`, so that it counts at most {audit.counts.repeats} times."
        )
    if not trained.subjects:
        return (
            f"{copies}Name the column of each record's person with `--subject`, so that repeats are capped."
        )
    if trained.private_by_record:
        return f"{copies}Set `privacy.unit: subject`, since ε for one record does not cover a person."
    if not trained.deidentified and _worst_metric(audit) is None and "passage" not in audit.exposed_secrets:
        return f"{copies}Set `data.deidentify: true`, so that no real identifier is trained on."
    return None


def _worst_metric(audit: Audit) -> BoundedMetric | None:
    """Of the metrics that did not pass, the one that is furthest from chance."""
    unpassed = [BOUNDED.get(name) for name, verdict in judge_metrics(audit).items() if verdict != "pass"]
    measured = [metric for metric in unpassed if metric and metric.figure(audit)]
    return max(measured, key=lambda metric: _fraction_of_limit(audit, metric), default=None)


def _fraction_of_limit(audit: Audit, metric: BoundedMetric) -> float:
    """0 at chance, and 1 at the limit."""
    figure = metric.figure(audit)
    assert figure is not None
    return (figure.value - metric.chance) / max(metric.limit_of(audit) - metric.chance, 1e-9)


def explain(audit: Audit) -> tuple[str, ...]:
    """One sentence for each reason that the audit did not pass, leaks first."""
    leaks, doubts = [], []
    for name, verdict in judge_metrics(audit).items():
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
    """Warns if some members can be identified almost surely, which an AUC within its limit can hide."""
    rates = [
        attack.tpr_at_1_percent_fpr
        for table in (audit.canary_membership, audit.record_membership)
        for score, attack in table.items()
        if score != "base" and attack.tpr_at_1_percent_fpr.low > _WARNING_TPR
    ]
    if audit.verdict == "fail" or not rates:
        return ()
    return (
        f"an attacker can name {max(rate.value for rate in rates):.0%} of the probes that were trained on, "
        "while wrongly naming 1% of the others. The gate's averages do not judge this",
    )
