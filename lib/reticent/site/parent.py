"""The release that a job goes on from, and what its audit and its hold-out take over from that one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from reticent.audit.probes import Probes
from reticent.errors import InputError, PolicyError
from reticent.identity import TrustStore
from reticent.records import Prepared, Record
from reticent.records.preparation import fixed_holdout, holdout_hash, threshold_of
from reticent.records.record import LazyRecords
from reticent.release.evidence import Release, check_release, model_digest
from reticent.release.lineage import as_ancestor, withdrawn_ancestors
from reticent.release.run_folder import RunFolder
from reticent.report import read_report
from reticent.report.model import Ancestor
from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy
from reticent.site.plan import Inheritance, Plan
from reticent.site.plan_upgrade import from_dataset
from reticent.site.state import SiteState
from reticent.training.trainer import Trainer

_EQUAL_BY_CHANCE = 5  # people
_NO_PROBES = (
    "a release that this model goes on from kept no probes, so its people were not attacked again, and "
    "some of them may be among the held-out records"
)
_NO_RECORD = (
    "a release that this model goes on from kept no list of its people, so some of them may be among the "
    "held-out records, and it may have been trained on someone who has since been forgotten"
)


@dataclass(frozen=True)
class Parent:
    """A release whose evidence has just been checked."""

    release: Release
    job: Job
    lineage: tuple[Ancestor, ...] = field(repr=False)  # the oldest first, and itself last

    @property
    def contributors(self) -> tuple[str, ...]:
        return tuple(self.release.candidate.contributors)


def open_parent(run: Path, trust: TrustStore | None, *, allow_unenforced: bool) -> Parent:
    run = RunFolder.resolve(run).path
    release, report = check_release(run, trust, allow_unenforced=allow_unenforced), read_report(run)
    if withdrawn := withdrawn_ancestors(run):
        raise PolicyError(f"{run}: it goes on from the withdrawn release {withdrawn[0]}; start from another")
    return Parent(release, report.settings(), (*report.lineage, as_ancestor(release, report)))


def admit_parent(parent: Parent, job: Job, site: SiteState, silos: Collection[str]) -> None:
    """A refusal goes to the consortium."""
    if absent := sorted(set(parent.contributors) - set(silos)):
        raise PolicyError(
            f"{', '.join(absent)} contributed to the release that this job goes on from, so each must "
            "take part, and audit the new model"
        )
    if parent.job.task != job.task:
        raise PolicyError(f"the release that this job goes on from has the task {parent.job.task}")
    if site.subjects.holds_forgotten(parent.release.job, trained=True):
        raise PolicyError(
            "the release that this job goes on from was trained on records that the site may no longer use; "
            "leave out `from`, and train again"
        )


def go_on_from(parent: Parent, trainer: Trainer[Any]) -> None:
    signed, base = parent.release.candidate, trainer.identity
    if (signed.base_digest, signed.tokenizer_digest) != (base.weights_digest, base.tokenizer_digest):
        raise PolicyError(
            "the job must have the same `model` and `revision`, or `schema`, as the release that it goes "
            "on from"
        )
    trainer.go_on_from(parent.release.folder)
    if model_digest(parent.release.folder) != signed.model_digest:
        raise PolicyError("the release that this job goes on from changed while it was loaded; restore it")


def inherit(parent: Parent, kept: Path | None, policy: SitePolicy, site: SiteState) -> Inheritance:
    """`kept` is where this site's plan for the parent would be."""
    plan = Plan.read(kept) if kept else None
    job, recorded = parent.release.job, site.subjects.is_recorded(parent.release.job, site.name)
    earlier, threshold = {}, site.subjects.threshold(job)
    warnings: list[str] = []
    if plan is not None:
        own = plan.probes if plan.probes.people else from_dataset(plan.probes, parent.job, policy)
        everyone = own.without(site.subjects.forgotten.read())
        earlier = {**everyone.earlier, job: everyone.model_copy(update={"earlier": {}})}
        threshold = max(threshold, plan.threshold or _threshold_before(plan, policy, site))
        warnings = [one for one in own.warnings if one in (_NO_PROBES, _NO_RECORD)] + [_NO_RECORD] * (
            not recorded
        )
    elif site.name in parent.contributors:
        # A run from before probes were kept is known to the ledger alone, which shows that this is its key.
        if recorded or site.ledger.entry(job, site.name) is None or parent.release.decision != "released":
            raise InputError(
                "the probes of the release that this job goes on from are not in this site's state, so its "
                "people could not be protected; give the --state that it was trained with, or restore that"
            )
        warnings = [_NO_PROBES]

    def controls(prepared: Prepared) -> Sequence[Record]:
        if job in earlier:
            _require_same_subjects(earlier[job], prepared)
        return unseen(prepared.held_out, job, earlier, site)

    return Inheritance(parent.lineage, earlier, threshold, tuple(warnings), controls)


def _require_same_subjects(parent: Probes, prepared: Prepared) -> None:
    """The hold-out follows the subjects' ids. Under new ids, each job would train on the other's controls."""
    probed = [
        Record(one.id, one.subject, one.text, one.prompt) for one in (*parent.members, *parent.held_out)
    ]
    # Rows of a table may be equal by chance, and so may a few texts.
    owners = {} if parent.spec.is_tabular else {one.content: one.subject for one in probed}
    met, kept, has_subjects = set(), set(), False
    for record in chain(prepared.train, prepared.held_out, prepared.validation):
        has_subjects |= record.has_subject
        if owner := owners.get(record.content):
            met.add(owner)
            kept |= {owner} & {record.subject}
    renamed = len(met) - len(kept) > max(len(kept), _EQUAL_BY_CHANCE)
    if renamed or (probed and has_subjects != any(one.has_subject for one in probed)):
        raise PolicyError(
            "the site's records name their subjects otherwise than for the release that this job goes on "
            "from, so its audit would have no controls; use the same `subject`, or leave out `from`"
        )


def unseen(
    held_out: Sequence[Record], parent: str, earlier: Mapping[str, Probes], site: SiteState
) -> Sequence[Record]:
    """Whom an ancestor was trained on is no control, though this job holds them out."""
    probed = {one.subject for probes in earlier.values() for one in probes.members}
    kept = [
        position
        for position, record in enumerate(held_out)
        if record.subject not in probed and not site.subjects.jobs_of(record.subject).get(parent)
    ]
    return LazyRecords(len(kept), lambda at: held_out[kept[at]])


def _threshold_before(plan: Plan, policy: SitePolicy, site: SiteState) -> bytes:
    """Of a plan that did not record it: high enough to hold out again all whom its probes hold out."""
    hashes = [holdout_hash(site.holdout_key(), one.subject.encode()) + b"\0" for one in plan.probes.held_out]
    if plan.mechanism:  # it then followed from public settings, and should again
        hashes.append(threshold_of(policy.audit.holdout or fixed_holdout(plan.declared_size)))
    return max(hashes, default=b"")
