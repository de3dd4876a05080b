"""Refuses, before any training, an audit whose bounds would miss the limits even with no leakage at all."""

from collections.abc import Iterator, Sequence

from reticent.audit.attack import Needs
from reticent.audit.attacks import ATTACKS
from reticent.audit.probes import Probes
from reticent.audit.samples import MIN_EXTRACTABLE_CHARACTERS, count_subjects
from reticent.audit.stats.bounds import ALPHA
from reticent.errors import PolicyError
from reticent.settings.audit import AuditPolicy


def check_auditable(probes: Probes, policy: AuditPolicy, looks: int = 1) -> None:
    """`looks` is the number of the job's audits that share the error rate.

    The message goes to the consortium, so each number in it follows from the policy and the job alone.
    """
    if not policy.enforce:
        return
    if unmet := list(_unmet(probes, [attack.needs(probes, policy, ALPHA / looks) for attack in ATTACKS])):
        shared = f", whose error rate {looks} rounds share" if looks > 1 else ""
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
