"""The end of a job at a site: check every verdict, then write the report and any released model."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from reticent.audit import Audit
from reticent.errors import RunError
from reticent.evaluation.result import Utility
from reticent.identity import TrustStore
from reticent.identity.pem import PEM
from reticent.identity.statements import verdict_name
from reticent.release.decision import decide, verdicts_on
from reticent.release.evidence import Evidence, model_digest
from reticent.report import Report
from reticent.report.files import write_report
from reticent.report.model import DataReport, PeerAudit, PrivacyReport, RoundAudit, RoundReport, SiloReport
from reticent.settings.job import Job
from reticent.site.job_folder import JobFolder
from reticent.site.state import SiteState
from reticent.storage.documents import VersionedJson
from reticent.storage.files import full_disk_errors, sync
from reticent.v1.statement_pb2 import Candidate, Signed


class Outcome(VersionedJson):
    """What the site's own audit left behind."""

    round: int
    candidate: bytes  # a serialized Candidate
    verdict: bytes  # a serialized Signed
    audit: Audit
    base_model: dict[str, Any]
    utility: Utility | None
    data: DataReport
    privacy: PrivacyReport | None
    earlier_withheld: int
    max_length: int | None = None  # the one that was used, where the job names none


def conclude(
    outcome: Outcome,
    *,
    site: SiteState,
    trust: TrustStore,
    job: Job,
    folder: JobFolder,
    peer_verdicts: Iterable[Signed],
    rounds: list[RoundReport],
    declined: Mapping[str, str],
    out: Path,
) -> Report:
    """Safe to repeat after a crash: report.json is written last."""
    candidate = Candidate.FromString(outcome.candidate)
    signed = [Signed.FromString(outcome.verdict), *peer_verdicts]
    verdicts = verdicts_on(trust, folder.job, candidate, signed)
    silos = {
        name: SiloReport(
            audit=PeerAudit(verdict=verdict_name(verdicts[name].finding), enforced=not verdicts[name].waived)
            if name in verdicts
            else PeerAudit(verdict="inconclusive", enforced=True)
        )
        for name in candidate.contributors
    }
    audited = filter(None, (Outcome.read(folder.outcome(number + 1)) for number in range(job.rounds)))
    silos[site.name] = SiloReport(
        privacy=outcome.privacy,
        audit=outcome.audit,
        utility=outcome.utility,
        data=outcome.data,
        history=[RoundAudit.of(one.round, one.audit, one.utility) for one in audited],
        earlier_withheld=outcome.earlier_withheld,
    )
    missing = {name: "no valid verdict came" for name in candidate.contributors if name not in verdicts}
    decision = decide(candidate.contributors, verdicts)
    job = job.with_training(max_length=job.training.max_length or outcome.max_length)
    report = Report(
        verdict=decision,
        model_digest=candidate.model_digest,
        job={"id": folder.job, **job.model_dump(mode="json")},
        base_model=outcome.base_model,
        utility=outcome.utility,
        rounds=rounds,
        released_round=outcome.round if outcome.round < job.rounds and decision != "withheld" else None,
        silos=silos,
        declined={**missing, **declined},
    )
    roots = {name: trust.root(name).public_bytes(PEM).decode() for name in verdicts}
    evidence = Evidence(job=folder.job, verdicts=[one.SerializeToString() for one in signed], roots=roots)
    with full_disk_errors(out):
        out.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(out / "model", ignore_errors=True)
        if report.verdict != "withheld":
            copy_model(folder.candidate(outcome.round), out / "model", candidate.model_digest)
        if report.verdict == "released":
            site.attempts.released(folder.job)
        evidence.write(out / "verdicts.json", mode=0o644)
        write_report(report, out)
        sync(out)
    return report


def copy_model(source: Path, target: Path, digest: str) -> None:
    if model_digest(source) != digest:
        raise RunError(f"{source} is no longer the model that was audited, so it is not released")
    shutil.copytree(source, target, dirs_exist_ok=True)
    for path in (*target.iterdir(), target):
        sync(path)
