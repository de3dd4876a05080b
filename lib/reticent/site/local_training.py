"""One institution alone: the silo's work and the auditor's, in this process, with nothing to aggregate."""

import shutil
import time
from functools import partial
from pathlib import Path

from reticent.audit.auditor import Auditor
from reticent.errors import DivergenceError, InputError, ReticentError
from reticent.federation.journal import MIGRATIONS, Journal
from reticent.identity import Authority, Credential, Role
from reticent.progress import Progress
from reticent.records import partition, read_records
from reticent.release.decision import LOCAL, conclusion, decide, ends_training
from reticent.report import Report, RoundReport
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.site.admission import admit_job
from reticent.site.job_folder import JobFolder
from reticent.site.local_policy import local_policy
from reticent.site.local_run import LocalRun
from reticent.site.outcome import Outcome, conclude
from reticent.site.state import SiteState
from reticent.storage.database import Database
from reticent.storage.documents import VersionedJson
from reticent.v1.statement_pb2 import Finding, Signed, Statement, Verdict
from reticent_cli.terminal import Bars, bars


class Timings(VersionedJson):
    seconds: dict[int, float]


def train_local(job: Job, policy: SitePolicy, dataset: Dataset, out: Path, state: Path) -> Report:
    run = LocalRun(out)
    own = local_policy(policy, job, run.records(LOCAL), [LOCAL], dataset.index)
    admit_job(own, job)
    with run.opened():
        if partition(read_records(dataset, job), [run.incoming(LOCAL)], deduplicate=False) == [0]:
            raise InputError(f"{dataset.path} holds no records")
        job_id, job = run.claim("train", job, policy, (state, dataset.index), [LOCAL])
        if (report := run.finished()) is not None:
            return report
        site, folder = SiteState(state, LOCAL), JobFolder(run.work / "site", job_id)
        journal = Journal(Database(folder.root / "journal.sqlite", MIGRATIONS), job_id, folder.weights)
        try:
            with bars() as shown:
                return _run(job, own, site, folder, journal, run.out, shown)
        except ReticentError as error:
            # Finished rounds are kept, unless the same job would only meet the same error again.
            held = journal.checkpoint()
            if held is None or held.round == 0 or isinstance(error, DivergenceError):
                site.ledger.close(job_id)
                run.abandon()
            raise


def _run(
    job: Job, policy: SitePolicy, site: SiteState, folder: JobFolder, journal: Journal, out: Path, shown: Bars
) -> Report:
    progress: Progress = partial(shown.show, LOCAL)
    progress("preparing", 0, 1)
    from reticent.site.job import SiteJob

    work = SiteJob(job, policy, site, folder, journal)
    timings_path = folder.root / "timings.json"
    seconds = (Timings.read(timings_path) or Timings(seconds={})).seconds
    credential = _auditor_credential(folder.root / "pki")
    ask = partial(Auditor(credential, folder.root).audit, folder.job, policy=policy.audit, progress=progress)
    held = journal.checkpoint()
    assert held is not None
    while True:
        if held.round == job.rounds or (held.round and (work.audits_every_round or job.fall_back)):
            shown.show("job", "auditing", held.round, job.rounds + 1)
            passed = _last_passed(job, folder, held.round - 1)
            outcome = work.audit(held, ask, progress, passed)
            if held.round == job.rounds or ends_training(job, [_verdict(outcome)]):
                break
        number, began = held.round + 1, time.monotonic()
        shown.show("job", f"round {number} of {job.rounds}", held.round, job.rounds + 1)
        weights = journal.weights(held) + work.train(held, progress)
        seconds[number] = time.monotonic() - began
        Timings(seconds=seconds).write(timings_path)
        held = journal.advance(weights, number, (LOCAL,), (LOCAL,))
    site.ledger.close(folder.job)
    number, _ = conclusion(held.round, decide([LOCAL], {LOCAL: _verdict(outcome)}), passed)
    decided = Outcome.read(folder.outcome(number))
    assert decided is not None
    return conclude(
        decided,
        site=site,
        trust=credential.trust,
        job=job,
        folder=folder,
        peer_verdicts=(),
        rounds=[
            RoundReport(round=n, silos=[LOCAL], seconds=took, bytes_sent=0) for n, took in seconds.items()
        ],
        declined={},
        out=out,
    )


def _verdict(outcome: Outcome) -> Verdict:
    return Statement.FromString(Signed.FromString(outcome.verdict).body).verdict


def _last_passed(job: Job, folder: JobFolder, latest: int) -> int:
    outcomes = (Outcome.read(folder.outcome(n)) for n in range(latest if job.audits_each_round else 0, 0, -1))
    return next((one.round for one in outcomes if one and _verdict(one).finding == Finding.FINDING_PASS), 0)


def _auditor_credential(pki: Path) -> Credential:
    shutil.rmtree(pki, ignore_errors=True)
    Authority.create(pki, LOCAL).issue(Role.AUDITOR)
    return Credential(pki, Role.AUDITOR)
