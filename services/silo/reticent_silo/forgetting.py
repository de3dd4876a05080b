"""Deletes from a silo's state what it keeps of the people on its list of the forgotten."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from reticent.federation.terms import JOB_ID
from reticent.records import Prepared
from reticent.site.forgetting import delete_names, delete_probes, record_subjects, without_names
from reticent.site.job_folder import JobFolder
from reticent.site.plan import Plan
from reticent.storage.database import Fact
from reticent.storage.state_folder import locked
from reticent_silo.later_audit import Reaudit
from reticent_silo.stores import SiloStores


def jobs_with_records(stores: SiloStores) -> list[str]:
    """Those that hold records of the forgotten, or that have yet to list whom they read."""
    subjects = stores.site.subjects
    if not subjects.forgotten.read():
        return []
    jobs = sorted(path.parent.name for path in stores.config.state.glob("jobs/*/records"))
    return [
        job for job in jobs if not subjects.is_recorded(job, stores.name) or subjects.holds_forgotten(job)
    ]


def delete_records(stores: SiloStores, *, silo_is_idle: bool) -> None:
    """A job that the silo is working on is left to the silo, which looks at the list every second."""
    active = None if silo_is_idle else stores.jobs.unfinished()
    for job in jobs_with_records(stores):
        if active is None or job != active.id:
            folder = JobFolder(stores.config.state, job)
            if (plan := Plan.read(folder.plan)) is not None:
                record_subjects(stores.site, job, Prepared.open(folder.records), plan)
            if plan is None or stores.site.subjects.holds_forgotten(job):
                folder.clear(keep_probes=(stores.runs / job / "model").exists())


def delete_kept(stores: SiloStores, only: str = "*") -> int:
    """The probes and the names in reports, of finished jobs. Returns how many probes that was."""
    site, probes = stores.site, 0
    if not site.subjects.forgotten.read():
        return 0
    for plan in stores.config.state.glob(f"jobs/{only}/plan.json"):
        if not (plan.parent / "records").exists():
            probes += delete_probes(site, plan.parent.name, plan)
    for run in stores.runs.glob(only):
        if JOB_ID.fullmatch(run.name):
            is_theirs = _forgotten_names(stores, run.name)
            delete_names(run, is_theirs)
            _delete_later_names(run, is_theirs)
    return probes


def _forgotten_names(stores: SiloStores, job: str) -> Callable[[str], bool]:
    """Nothing tells whose the names are in a withheld report of an earlier version, so all of them go."""
    subjects = stores.site.subjects
    if subjects.is_recorded(job, stores.name) or JobFolder(stores.config.state, job).plan.exists():
        return subjects.forgotten_names(job)
    return lambda _: True


def _delete_later_names(run: Path, is_theirs: Callable[[str], bool]) -> None:
    for path in run.glob("audits/[0-9]*.json"):
        with locked(run):
            if (later := Reaudit.read(path)) and (
                audit := without_names(later.audit, is_theirs)
            ) != later.audit:
                later.model_copy(update={"audit": audit}).write(path)


class WitnessedForgetting:
    """The list of the forgotten, as facts for the auditor to keep. Adopting them deletes again."""

    def __init__(self, stores: SiloStores) -> None:
        self._stores, self._list = stores, stores.site.subjects.forgotten

    def facts(self) -> Iterator[Fact]:
        return self._list.facts()

    def adopt(self, facts: Sequence[Fact]) -> None:
        self._list.adopt(facts)
        delete_records(self._stores, silo_is_idle=not self._stores.is_running())
        delete_kept(self._stores)
