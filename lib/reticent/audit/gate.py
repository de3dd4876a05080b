"""The release gate: the verdict on an audit, and the refusal of an audit that no model could pass."""

from collections.abc import Iterator, Sequence

from reticent.audit.attack import Needs
from reticent.audit.attacks import ATTACKS, BOUNDED, METRICS
from reticent.audit.probes import Probes
from reticent.audit.result import Audit, Figure, Verdict
from reticent.audit.samples import MIN_EXTRACTABLE_CHARACTERS, count_subjects
from reticent.audit.stats.bounds import ALPHA, highest
from reticent.errors import PolicyError
from reticent.settings.audit import AuditPolicy


def judge_metrics(audit: Audit) -> dict[str, Verdict]:
    """The verdict on each metric that the gate judges. One that is left out can fail, and cannot pass."""
    verdicts = {name: metric.verdict(audit) for name, metric in METRICS.items()}
    verdicts |= {name: "inconclusive" for name in audit.left_out if verdicts.get(name) != "fail"}
    return {name: verdict for name, verdict in verdicts.items() if verdict is not None}


def decide(audit: Audit) -> Verdict:
    """A pass needs every metric measured and within its limit, so it errs no more often than one does."""
    verdicts = judge_metrics(audit)
    if "fail" in verdicts.values():
        return "fail"
    complete = not audit.counts.cut_canaries and not verdicts.keys().isdisjoint(BOUNDED)
    return "pass" if set(verdicts.values()) == {"pass"} and complete else "inconclusive"


def metrics_under(limit: str) -> list[str]:
    """The metrics that one of the site's limits applies to."""
    return [name for name, metric in BOUNDED.items() if metric.limit == limit]


def worst(audit: Audit, limit: str) -> Figure | None:
    """The worst figure of the judged metrics under one limit."""
    judged = judge_metrics(audit)
    measured = (BOUNDED[part].figure(audit) for part in metrics_under(limit) if part in judged)
    return highest([part for part in measured if part is not None])


def check_auditable(probes: Probes, policy: AuditPolicy, audits: int = 1) -> None:
    """Refuses, before any training, an audit whose bounds would miss the limits even with no leakage at all.

    The error rate is divided among the given number of the job's audits. The message goes to the consortium,
    so each number in it follows from the policy and the job alone.
    """
    if not policy.enforce:
        return
    attacks = [attack for attack in ATTACKS if attack.name not in probes.not_applicable]
    if unmet := list(_unmet(probes, [attack.needs(probes, policy, ALPHA / audits) for attack in attacks])):
        shared = f", whose error rate {audits} rounds share" if audits > 1 else ""
        raise PolicyError(
            f"no model could be expected to pass this site's audit{shared}; it needs {'; '.join(unmet)}"
        )


def _unmet(probes: Probes, needs: Sequence[Needs]) -> Iterator[str]:
    canaries = max(need.canaries for need in needs)
    subjects = max(need.subjects for need in needs)
    extractable = max(need.extractable_subjects for need in needs)
    if min(len(probes.canaries), len(probes.controls)) < canaries:
        yield f"at least {canaries} canaries (raise `audit.canaries`)"
    if probes.cut_canaries:
        yield "canaries that fit in a training sequence whole (raise `training.max_length`)"
    if count_subjects(probes.held_out) < subjects:
        yield f"held-out records of at least {subjects} subjects (add data, or raise `audit.holdout`)"
    if count_subjects(probes.members) < max(subjects, extractable):
        yield (
            f"training records of at least {max(subjects, extractable)} subjects, besides those held out "
            "(add data, or lower `audit.holdout`)"
        )
    elif count_subjects(record for record in probes.members if record.extractable) < extractable:
        yield (
            f"at least {extractable} subjects in its sample whose training records have "
            f"{MIN_EXTRACTABLE_CHARACTERS} characters or more (add longer records, raise "
            "`training.max_length`, or raise `audit.canaries`, which widens the sample)"
        )
    for need in needs:
        yield from need.others
