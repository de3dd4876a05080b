"""One institution alone: the silo's and the auditor's parts run in this process, with no aggregation."""

import shutil
import time
from functools import partial
from pathlib import Path

from reticent.audit.auditor import Auditor
from reticent.errors import DivergenceError, InputError, ReticentError
from reticent.federation.journal import MIGRATIONS, Journal
from reticent.identity import CertificateAuthority, Credential, Role
from reticent.monitoring.actions import local_user
from reticent.privacy.forgotten import ForgottenStore
from reticent.progress import JobProgress, Progress, silent_job
from reticent.records import read_records
from reticent.records.partition import partition
from reticent.release.decision import rule_on
from reticent.report import Report
from reticent.report.model import RoundReport
from reticent.settings.base import LOCAL
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.site.admission import admit_job
from reticent.site.job import SiteJob
from reticent.site.job_folder import JobFolder
from reticent.site.local_policy import local_policy
from reticent.site.local_release import destination, finish, keep_probes, local_parent, with_absolute_parent
from reticent.site.local_run import LocalRun
from reticent.site.outcome import Ending, Outcome, conclude
from reticent.site.parent import Parent
from reticent.site.plan import without_forgotten
from reticent.site.state import SiteState
from reticent.storage.database import Database
from reticent.storage.documents import VersionedJson
from reticent.v1.statement_pb2 import Signed, Statement


class Timings(VersionedJson):
    """timings.json: how long each round took, kept for the report of a run that is resumed."""

    seconds: dict[int, float]


def train_local(
    job: Job,
    policy: SitePolicy,
    dataset: Dataset,
    out: Path,
    state: Path,
    show: JobProgress = silent_job,
    *,
    allow_unenforced: bool = False,
) -> Report:
    run, job = LocalRun(out), with_absolute_parent(job)
    own = local_policy(policy, job, run.records(LOCAL), [LOCAL], dataset.index)
    admit_job(own, job)
    with run.opened():
        copy_records(run, job, dataset, state)
        job_id, job = run.claim("train", job, policy, (state, dataset.index), [LOCAL])
        if (report := run.finished()) is not None:
            return report
        site, folder = SiteState(state, LOCAL), JobFolder(run.work / "site", job_id)
        site.subjects.note_local_run(job_id, run.out)
        journal = Journal(Database(folder.root / "journal.sqlite", MIGRATIONS), job_id, folder.weights)
        try:
            parent = local_parent(job, site, [LOCAL], allow_unenforced=allow_unenforced)
            ending = _run(job, own, site, folder, journal, parent, show)
            return finish(conclude(ending, destination(run.out, policy)), run.out, policy)
        except ReticentError as error:
            # Finished work is kept, unless the same job would only meet the same error again.
            held = journal.checkpoint()
            has_work = (held is not None and held.round > 0) or any(folder.checkpoints.rglob("*.json"))
            if not has_work or isinstance(error, DivergenceError):
                site.ledger.close(job_id)
                run.abandon()
            raise


def copy_records(run: LocalRun, job: Job, dataset: Dataset, state: Path) -> int:
    """Writes the records into the run, without those of forgotten people, and returns their number."""
    records = without_forgotten(read_records(dataset, job), ForgottenStore(state).read())
    (count,) = partition(records, [run.incoming(LOCAL)], deduplicate=False)
    if not count:
        raise InputError(f"{dataset.source} holds no records")
    return count


def _run(
    job: Job,
    policy: SitePolicy,
    site: SiteState,
    folder: JobFolder,
    journal: Journal,
    parent: Parent | None,
    show: JobProgress,
) -> Ending:
    progress: Progress = partial(show, LOCAL)
    progress("preparing", 0, 1)
    kept = site.kept_plan(parent.release.job) if parent else None
    site_job = SiteJob(job, policy, site, folder, journal, progress=progress, parent=parent, parent_plan=kept)
    timings_path = folder.root / "timings.json"
    seconds = (Timings.read(timings_path) or Timings(seconds={})).seconds
    auditor, silo = _credentials(folder.root / "pki")
    ask = partial(Auditor(auditor, folder.root).audit, folder.job, policy=policy.audit, progress=progress)

    def verdict_of(outcome: Outcome) -> Signed:
        return outcome.to_send(outcome.held(policy, signed_off=True), silo)

    held, passed = journal.checkpoint(), 0
    assert held is not None
    for number in range(1, job.rounds + 1):  # a resumed run passes over its finished rounds
        if held.round < number:
            show("job", f"round {number} of {job.rounds}", held.round, job.rounds + 1)
            began = time.monotonic()
            weights = journal.weights(held) + site_job.train(held, progress)
            seconds[number] = time.monotonic() - began
            Timings(seconds=seconds).write(timings_path)
            held = journal.advance(weights, number, (LOCAL,), (LOCAL,))
        if held.round == number and site_job.audits(number):
            show("job", "auditing", number, job.rounds + 1)
            site_job.audit(held, ask, progress, passed)
        if (outcome := Outcome.read(folder.outcome(number))) is not None:
            verdict = Statement.FromString(verdict_of(outcome).body).verdict
            ruling = rule_on(job, number, [LOCAL], {LOCAL: verdict}, passed)
            passed = ruling.passed
            if ruling.final:
                break
    site.ledger.close(folder.job)
    decided = Outcome.read(folder.outcome(ruling.round))
    assert decided is not None
    if ruling.decision != "withheld":
        keep_probes(site, folder.job, folder.plan)
    return Ending(
        outcome=decided,
        site=site,
        trust=auditor.trust,
        policy=policy,
        job=job,
        folder=folder,
        verdicts=[verdict_of(decided)],
        rounds=[
            RoundReport(round=n, silos=[LOCAL], seconds=took, bytes_sent=0) for n, took in seconds.items()
        ],
        declined={},
        submitter=local_user(),
        decisions=(),
    )


def _credentials(pki: Path) -> tuple[Credential, Credential]:
    """The auditor's and the silo's. A resumed run keeps its root, which its earlier verdicts chain to."""
    if not (pki / "root.key").exists():
        shutil.rmtree(pki, ignore_errors=True)
        CertificateAuthority.create(pki, LOCAL)
    for role in (Role.AUDITOR, Role.SILO):
        CertificateAuthority(pki).issue(role)
    return Credential(pki, Role.AUDITOR), Credential(pki, Role.SILO)
