"""What `train` and `simulate` share around a release: its parent, its kept probes, and its sign-off.

Under `approval.releases: manual`, the whole run waits in a folder of its own, and the report says withheld.
"""

import shutil
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

from reticent.errors import InputError, PolicyError
from reticent.monitoring.actions import ActionLog, local_user
from reticent.release.evidence import UNSIGNED
from reticent.report import Report, read_report
from reticent.report.files import write_report
from reticent.report.model import OfficerDecision
from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy
from reticent.site.forgetting import delete_probes
from reticent.site.parent import Parent, admit_parent, open_parent
from reticent.site.state import SiteState
from reticent.storage.files import private_folder, write_atomic
from reticent.storage.state_folder import locked


def with_absolute_parent(job: Job) -> Job:
    return job.model_copy(update={"parent": job.parent and str(Path(job.parent).expanduser().absolute())})


def local_parent(
    job: Job, site: SiteState, silos: Collection[str], *, allow_unenforced: bool
) -> Parent | None:
    """It is checked against the roots that it records, since every local run has new ones."""
    if job.parent is None:
        return None
    parent = open_parent(Path(job.parent), None, allow_unenforced=allow_unenforced)
    admit_parent(parent, job, site, silos)
    return parent


def keep_probes(site: SiteState, job: str, plan: Path) -> None:
    kept = site.kept_plan(job)
    for folder in (kept.parent.parent, kept.parent):
        private_folder(folder)
    write_atomic(kept, plan.read_bytes())
    delete_probes(site, job, kept)


def destination(out: Path, policy: SitePolicy) -> Path:
    """Where the finished run is written."""
    return private_folder(out / UNSIGNED) if policy.approval.releases == "manual" else out


def finish(report: Report, out: Path, policy: SitePolicy) -> Report:
    """After the run has been written to its `destination`."""
    if policy.approval.releases != "manual":
        return report
    if report.verdict == "withheld":
        return _move_up(report, out)
    silos = {name: silo.model_copy(update={"held": "sign_off"}) for name, silo in report.silos.items()}
    held = report.model_copy(update={"verdict": "withheld", "silos": silos})
    write_report(held, out)
    return held


def awaits_sign_off(out: Path) -> bool:
    return (out / UNSIGNED / "report.json").exists() and (out / "report.json").exists()


def sign_off(out: Path, shown: str | None, actions: ActionLog) -> Report:
    """One user stands for every site of a local run."""
    if not awaits_sign_off(out):
        raise InputError(f"{out} holds no run that waits for a sign-off")
    with locked(out):
        report = read_report(out / UNSIGNED)
        if shown not in (None, report.model_digest):
            raise PolicyError("another model than that one awaits the sign-off; read its report")
        actions.record(local_user(), "signed off", job=str(report.job["id"]), digest=report.model_digest)
        decision = OfficerDecision(
            decision="signed off", author=local_user(), time=datetime.now(UTC), digest=report.model_digest
        )
        silos = {
            name: silo.model_copy(update={"decisions": [*silo.decisions, decision]})
            for name, silo in report.silos.items()
        }
        return _move_up(report.model_copy(update={"silos": silos}), out)


def _move_up(report: Report, out: Path) -> Report:
    """Safe to repeat. The model cannot be opened until the verdicts have moved."""
    for name in ("model", "verdicts.json"):
        if (out / UNSIGNED / name).exists():
            (out / UNSIGNED / name).replace(out / name)
    write_report(report, out)
    shutil.rmtree(out / UNSIGNED)
    return report
