"""Finding and forgetting a person in the state of local runs, and in the folders that it knows of."""

import secrets
import shutil
from pathlib import Path

from reticent.errors import InputError, UnavailableError
from reticent.identity import Role
from reticent.monitoring.actions import ActionLog, local_user
from reticent.privacy.forgotten import check_subject
from reticent.release.evidence import UNSIGNED
from reticent.retrieval.receipts import local_signer
from reticent.retrieval.store.logs import forgotten_in
from reticent.settings.base import LOCAL
from reticent.site import consent
from reticent.site.consent import ForgettingReceipt, Holdings, Unknown, Uses
from reticent.site.forgetting import delete_local_probes, delete_names
from reticent.site.local_run import LocalRun
from reticent.site.state import SiteState
from reticent.storage.state_folder import exclusive_lock, refuse_unreconciled


def find(state: Path, subject: str) -> Uses:
    site = _open(state, subject)
    return consent.find_uses(site, subject, _holdings(site))


def forget(state: Path, subject: str) -> ForgettingReceipt:
    site, author, id = _open(state, subject), local_user(), secrets.token_hex(16)
    ActionLog(state).record(author, "forgot a person", receipt=id)
    site.subjects.forget(subject)
    with consent.until_finished():
        forgotten_in(state).add(subject)
        holdings = _holdings(site)
        indexes = consent.erase_passages(subject, author, holdings.indexes)
        probes = delete_local_probes(site)
        for job, run in holdings.runs.items():
            for folder in (run, run / UNSIGNED):
                delete_names(folder, site.subjects.forgotten_names(job))
        ended = [job for job in holdings.unfinished if _end(site, job, LocalRun(holdings.runs[job]))]
        uses, signer = consent.find_uses(site, subject, holdings), local_signer(state, Role.SILO)
    return consent.receipt_for(
        signer,
        uses,
        id=id,
        subject=subject,
        author=author,
        probes=probes,
        indexes=indexes,
        ended=ended,
        copied=False,
    )


def _open(state: Path, subject: str) -> SiteState:
    check_subject(subject)
    refuse_unreconciled(state)
    return SiteState(state, LOCAL)


def _holdings(site: SiteState) -> Holdings:
    indexes, unknown = consent.indexes_logged_in(site.folder)
    runs, unfinished = {}, []
    still_open = {entry.job for entry in site.ledger.entries() if entry.open}
    for job, folder in site.subjects.local_runs().items():
        if (run := LocalRun(folder)).job_id() == job:
            runs[job] = folder
            unfinished += [job] * run.work.exists()
        elif job in still_open:
            why = "it did not finish, and its folder is gone; if that was moved, delete the `.reticent` in it"
            unknown.append(Unknown(job=job, name=str(folder), why=why))
    return Holdings(runs, unfinished, indexes, unknown)


def _end(site: SiteState, job: str, run: LocalRun) -> bool:
    """Deletes an unfinished run's copies of the records, unless they are known not to hold the forgotten."""
    sites = [path.stem for path in run.work.glob("records/*.jsonl")]
    listed = bool(sites) and all(site.subjects.is_recorded(job, name) for name in sites)
    if listed and not site.subjects.holds_forgotten(job):
        return False
    try:
        with exclusive_lock(run.work):
            site.ledger.close(job)
            shutil.rmtree(run.work)
            if run.finished() is None:
                shutil.rmtree(run.out / UNSIGNED, ignore_errors=True)
                run.abandon()
    except InputError:
        raise UnavailableError(
            f"the run in {run.out} is under way, and may hold their records; stop it"
        ) from None
    return True
