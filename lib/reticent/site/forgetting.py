"""What a site keeps of a person beside its indexes: how it is noted, and how it is deleted.

Deleting needs only the list of the forgotten, and not their ids, so it can be done again after a restore.
"""

from collections.abc import Callable
from itertools import chain
from pathlib import Path

from reticent.audit import Audit
from reticent.audit.probes import Probes
from reticent.records import Prepared
from reticent.report import Report
from reticent.report.files import amend_report
from reticent.site.plan import Plan
from reticent.site.state import SiteState
from reticent.site.subjects import Reading
from reticent.storage.files import PARTIAL
from reticent.storage.state_folder import locked

# It goes to the consortium.
NO_CONSENT = "the site may no longer use some of this job's records; submit the job again"

_NO_SUBJECTS = "some of its records name no subject"
_PASSAGES = "it also trained on an index's public passages, whose subjects are not listed"
_UNKNOWN_PARENT = "it goes on from a release that kept no list of its people"


def record_subjects(site: SiteState, job: str, prepared: Prepared, plan: Plan) -> None:
    if site.subjects.is_recorded(job, site.name):
        return
    parent, earlier = plan.lineage[-1] if plan.lineage else None, plan.probes.earlier.values()
    gap = ""
    if parent and site.name in parent.audits and not site.subjects.is_recorded(parent.job, site.name):
        gap = _UNKNOWN_PARENT
    elif not all(one.has_subject for one in chain(prepared.train, prepared.held_out)):
        gap = _NO_SUBJECTS
    elif plan.probes.task == "retrieval_qa":
        gap = _PASSAGES
    # The validation records chose where training stopped, and a duplicate's text is trained on as another's.
    trained = (one.subject for one in chain(prepared.train, prepared.validation, prepared.dropped))
    reading = Reading(
        chain(trained, (one.subject for probes in earlier for one in probes.members)),
        chain((one.subject for one in prepared.held_out), (subject for _, subject in plan.probes.names())),
        plan.threshold,
        gap,
    )
    site.subjects.record(job, site.name, reading, parent.job if parent else None)


def note_names(site: SiteState, job: str, audit: Audit, probes: Probes) -> None:
    """Call it before the audit is written anywhere."""
    if named := {*audit.leaked_records, *audit.exposed_subjects}:
        site.subjects.note_names(job, (pair for pair in probes.names() if pair[0] in named))


def delete_probes(site: SiteState, job: str, path: Path) -> int:
    """Rewrites a kept plan without the forgotten. Returns how many of their records and names it held."""
    if not (forgotten := site.subjects.forgotten.read()) or not path.exists():
        return 0
    with locked(path.parent):
        for partial in path.parent.glob(f"{PARTIAL}*"):
            partial.unlink()
        plan = Plan.read(path)
        assert plan is not None
        if theirs := [pair for pair in plan.probes.names() if pair[1] in forgotten]:
            # For a job of an earlier version, these probes are all that tells whom it used.
            site.subjects.note_names(job, theirs)
            site.subjects.note_trained(
                job, (name for name in plan.probes.trained_subjects() if name in forgotten)
            )
            plan.model_copy(update={"probes": plan.probes.without(forgotten)}).write(path)
    return len(theirs)


def delete_local_probes(site: SiteState) -> int:
    """Likewise, of the plans that local runs have kept."""
    return sum(delete_probes(site, plan.parent.name, plan) for plan in site.folder.glob("probes/*/*.json"))


def without_names(audit: Audit, is_theirs: Callable[[str], bool]) -> Audit:
    lists = ("leaked_records", "exposed_subjects")
    return audit.model_copy(
        update={key: tuple(name for name in getattr(audit, key) if not is_theirs(name)) for key in lists}
    )


def delete_names(run: Path, is_theirs: Callable[[str], bool]) -> None:
    """From a report that lists records and people, as `audit.name_records` has it do."""

    def amended(report: Report) -> Report:
        silos = {
            name: silo.model_copy(update={"audit": without_names(silo.audit, is_theirs)})
            if isinstance(silo.audit, Audit)
            else silo
            for name, silo in report.silos.items()
        }
        return report.model_copy(update={"silos": silos})

    if (run / "report.json").exists():
        amend_report(run, amended)
