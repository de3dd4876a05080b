"""The end of a job at a site: check every verdict, then write the report and any released model."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from reticent.audit import Audit
from reticent.errors import RunError
from reticent.identity import Trust
from reticent.identity.pem import PEM
from reticent.release import Evidence, decide, model_digest, verdicts_on, word_for
from reticent.report import DataReport, PeerAudit, Report, RoundReport, SiloReport, Utility, write_report
from reticent.report.model import PrivacyReport
from reticent.settings.job import Job
from reticent.storage.documents import Document
from reticent.storage.files import needing_space, sync
from reticent.v1.statement_pb2 import Candidate, Signed
from reticent_silo.job_folder import JobFolder


class Outcome(Document):
    """What the site's own audit left behind."""

    candidate: bytes  # a serialized Candidate
    verdict: bytes  # a serialized Signed
    audit: Audit
    base_model: dict[str, Any]
    utility: Utility | None
    data: DataReport
    privacy: PrivacyReport | None


def conclude(
    outcome: Outcome,
    *,
    site: str,
    trust: Trust,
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
            audit=PeerAudit(verdict=word_for(verdicts[name].finding), enforced=not verdicts[name].waived)
            if name in verdicts
            else PeerAudit(verdict="inconclusive", enforced=True)
        )
        for name in candidate.contributors
    }
    silos[site] = SiloReport(
        privacy=outcome.privacy, audit=outcome.audit, utility=outcome.utility, data=outcome.data
    )
    missing = {name: "no valid verdict came" for name in candidate.contributors if name not in verdicts}
    report = Report(
        verdict=decide(candidate.contributors, verdicts),
        model_digest=candidate.model_digest,
        job={"id": folder.job, **job.model_dump(mode="json")},
        base_model=outcome.base_model,
        utility=outcome.utility,
        rounds=rounds,
        silos=silos,
        declined={**missing, **declined},
    )
    roots = {name: trust.root(name).public_bytes(PEM).decode() for name in verdicts}
    evidence = Evidence(job=folder.job, verdicts=[one.SerializeToString() for one in signed], roots=roots)
    with needing_space(out):
        out.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(out / "model", ignore_errors=True)
        if report.verdict != "withheld":
            copy_model(folder.candidate, out / "model", candidate.model_digest)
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
