"""A released model is audited again: on request, and when the site's policy or the attacks change.

    runs/ID/audits/N.json       each later audit, for the site alone
    runs/ID/audits/*.request    a request, until it is met
    runs/ID/audits/*.refusal    why it could not be
    runs/ID/audits/unsaved      an objection that is not in verdicts.json yet; it withholds the model

The signed verdict joins verdicts.json, so whatever checks the evidence follows it.
"""

import logging
import secrets
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from reticent.audit import Audit
from reticent.errors import InputError, ReticentError, RunError, UnavailableError
from reticent.identity import Credential
from reticent.inference import Inference
from reticent.models.manifest import MANIFEST
from reticent.monitoring.logs import log_fault
from reticent.progress import silent
from reticent.recovery.witness import Witness
from reticent.release import withdrawal
from reticent.release.evidence import UNSAVED, Evidence, Release, check_release
from reticent.release.loading import load_expert, load_model
from reticent.release.run_folder import RunFolder, finished_runs
from reticent.report import read_report
from reticent.site.forgetting import note_names
from reticent.site.job_folder import JobFolder
from reticent.site.plan import Plan
from reticent.site.plan_upgrade import from_dataset
from reticent.storage.files import private_folder, sync, write_atomic
from reticent.tables.expert import CARD
from reticent.v1.statement_pb2 import Signed
from reticent_silo.auditor_client import AuditorClient
from reticent_silo.forgetting import delete_kept
from reticent_silo.later_audit import Reaudit, latest_audit
from reticent_silo.metrics import AUDITS
from reticent_silo.stores import SiloStores

log = logging.getLogger(__name__)

REQUEST_SECONDS = 1.0  # between looks for requests
STANDARD_SECONDS = 30.0  # between questions to the auditor, and between tries that failed


def await_audit(run: Path) -> Audit:
    """Asks the silo that keeps this run, from another process."""
    state = RunFolder(run).silo_state
    if state is None or run.resolve() not in finished_runs(state):
        raise InputError(f"{run} is no run of a silo, which alone keeps the probes; see `reticent audit`")
    request = private_folder(run / "audits") / f"{secrets.token_hex(8)}.request"
    write_atomic(request, b"")
    while request.exists():
        with suppress(Timeout), FileLock(state / "lock", timeout=0):
            raise UnavailableError("the silo is not running; it will make the audit when it starts")
        time.sleep(REQUEST_SECONDS / 4)
    if (refusal := request.with_suffix(".refusal")).exists():
        cause = refusal.read_text()
        refusal.unlink()
        raise RunError(f"the model was not audited: {cause}")
    audit = latest_audit(run)
    assert audit is not None
    return audit


def _can_be_audited(model: Path) -> bool:
    return (model / MANIFEST).exists() or (model / CARD).exists()


def _open(release: Release) -> Inference:
    """A copy of the audit's own, so that no reader can keep it waiting."""
    if not _can_be_audited(release.folder):
        raise InputError("a retrieval_qa model trains on public passages, and is not audited again")
    return load_expert(release) if (release.folder / CARD).exists() else load_model(release)


class ReauditScheduler:
    """Has released models audited again when asked, or when their last audit is out of date."""

    def __init__(
        self,
        stores: SiloStores,
        credential: Credential,
        auditor: AuditorClient,
        witness: Witness,
        stop: threading.Event,
    ) -> None:
        self._witness, self._stores, self._state = witness, stores, stores.config.state
        self._credential, self._auditor, self._stop = credential, auditor, stop
        self._complaints: dict[Path, str] = {}

    def run(self) -> None:
        due = 0.0
        while not self._stop.wait(REQUEST_SECONDS):
            try:
                self._witness.require()
                for run in sorted({path.parents[1] for path in self._state.glob("runs/*/audits/*.request")}):
                    self._meet_requests(run)
                if time.monotonic() >= due:
                    due = time.monotonic() + STANDARD_SECONDS
                    self.follow_standard()
            except Exception as error:
                self._complain(self._state, error)

    def follow_standard(self) -> None:
        runs = [run for run in finished_runs(self._state) if _can_be_audited(run / "model")]
        standard = self._auditor.standard() if runs else ""
        for run in runs:
            try:
                last = (
                    latest_audit(run) or read_report(run).silos[self._credential.principal.institution].audit
                )
                withdrawn = (last.verdict == "fail" and last.enforced) or (run / withdrawal.FILE).exists()
                outdated = isinstance(last, Audit) and last.standard != standard
                if (outdated and not withdrawn) or (run / UNSAVED).exists():
                    self.audit(run)
            except Exception as error:
                self._complain(run, error)

    def audit(self, run: Path) -> None:
        trust = self._credential.trust
        release = check_release(run, trust, allow_unenforced=True, as_released=True)
        if (plan := Plan.read(JobFolder(self._state, release.job).plan)) is None:
            raise InputError(f"the probes of job {release.job} are gone; restore jobs/ID/plan.json")
        if (probes := plan.probes).people is None:
            probes = from_dataset(probes, read_report(run).settings(), self._stores.policy())
        probes = probes.without(self._stores.site.subjects.forgotten.read())
        # Made beforehand, since a full disk still allows a file to be renamed.
        write_atomic(marker := private_folder(run / "audits") / "running", b"")
        try:
            verdict, audit = self._auditor.ask(
                release.job, silent, release.candidate, probes, _open(release), again=True
            )
            if audit.verdict != "pass":
                marker.replace(run / UNSAVED)
                sync(marker.parent)
        finally:
            marker.unlink(missing_ok=True)
        number = self._keep(run, verdict)
        note_names(self._stores.site, release.job, audit, probes)
        Reaudit(time=datetime.now(UTC), audit=audit).write(run / "audits" / f"{number:06}.json")
        delete_kept(self._stores, release.job)  # of anyone who was forgotten meanwhile
        AUDITS.labels(audit.verdict).inc()
        self._stores.actions.try_record(
            self._credential.principal, "audited again", job=release.job, verdict=audit.verdict
        )
        level = logging.INFO if audit.verdict == "pass" else logging.ERROR
        log.log(level, "job %s: audited again: %s", release.job, audit.verdict)
        self._complaints.pop(run, None)
        with suppress(UnavailableError):  # it is then copied when the auditor is back
            self._witness.confirm()

    def _keep(self, run: Path, verdict: Signed) -> int:
        """Waits for room on the disk. Returns how many later verdicts there now are."""
        evidence = Evidence.read(run / "verdicts.json")
        assert evidence is not None
        later = (*evidence.later, verdict.SerializeToString())
        while True:
            try:
                evidence.model_copy(update={"later": later}).write(run / "verdicts.json", mode=0o644)
                break
            except UnavailableError as error:
                self._complain(run, error)
                if self._stop.wait(REQUEST_SECONDS):
                    raise
        (run / UNSAVED).unlink(missing_ok=True)
        return len(later)

    def _meet_requests(self, run: Path) -> None:
        requests = list(run.glob("audits/*.request"))  # one that comes during the audit waits for the next
        try:
            self.audit(run)
        except Exception as error:
            cause = self._complain(run, error)
            for request in requests:
                write_atomic(request.with_suffix(".refusal"), cause.encode(errors="replace"))
        for request in requests:
            request.unlink(missing_ok=True)

    def _complain(self, about: Path, error: Exception) -> str:
        cause = str(error) if isinstance(error, ReticentError) else log_fault(log, error)
        if self._complaints.get(about) != cause:
            log.warning("%s: no later audit for now: %s", about.name, cause)
        self._complaints[about] = cause
        return cause
