"""The end of a job at a site: check every verdict, then write the report and any released model."""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reticent.audit import Audit
from reticent.audit.interim import InterimAudit
from reticent.errors import RunError
from reticent.evaluation.result import Utility
from reticent.identity import Credential, TrustStore
from reticent.identity.pem import PEM
from reticent.identity.statements import sign, verdict_name
from reticent.release.decision import as_audited, awaits_sign_off, decide, held_back, signed_off, verdicts_on
from reticent.release.evidence import Evidence, model_digest
from reticent.report import Report
from reticent.report.files import write_report
from reticent.report.model import (
    Ancestor,
    DataReport,
    Held,
    OfficerDecision,
    PeerAudit,
    PrivacyReport,
    RoundAudit,
    RoundReport,
    SiloReport,
)
from reticent.runtime import installed_version
from reticent.settings.audit import Limits
from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy
from reticent.site.job_folder import JobFolder
from reticent.site.state import SiteState
from reticent.site.usefulness import shortfalls
from reticent.storage.documents import VersionedJson
from reticent.storage.files import full_disk_errors, sync
from reticent.v1.statement_pb2 import Candidate, Finding, HoldReason, Signed, Statement, Verdict

_HOLD_REASONS = {"sign_off": HoldReason.HOLD_REASON_SIGN_OFF, "floor": HoldReason.HOLD_REASON_FLOOR}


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
    interim: InterimAudit | None = None
    lineage: tuple[Ancestor, ...] = ()

    @property
    def signed(self) -> Signed:
        return Signed.FromString(self.verdict)

    @property
    def statement(self) -> Statement:
        return Statement.FromString(self.signed.body)

    def held(self, policy: SitePolicy, *, signed_off: bool) -> Held | None:
        """Why the site must hold its auditor's verdict back. One that releases nothing is never held."""
        verdict = self.statement.verdict
        if verdict.finding != Finding.FINDING_PASS and not verdict.waived:
            return None
        if shortfalls(policy.floor, self.utility, self.audit.task):
            return "floor"
        return "sign_off" if policy.approval.releases == "manual" and not signed_off else None

    def to_send(self, held: Held | None, silo: Credential) -> Signed:
        if held is None:
            return self.signed
        said = self.statement
        verdict = held_back(said.verdict, _HOLD_REASONS[held])
        return sign(silo, Statement(job=said.job, round=said.round, verdict=verdict))


@dataclass(frozen=True)
class Ending:
    """All that a site's report is made from."""

    outcome: Outcome
    site: SiteState
    trust: TrustStore
    policy: SitePolicy
    job: Job
    folder: JobFolder
    verdicts: Sequence[Signed]  # the site's own first, as it was sent
    rounds: list[RoundReport]
    declined: Mapping[str, str]
    submitter: str
    decisions: Sequence[OfficerDecision]


def make_report(ending: Ending, *, as_signed_off: bool = False) -> Report:
    """`as_signed_off` gives the draft that an officer reads: the report if every site were to sign off."""
    outcome, job, folder = ending.outcome, ending.job, ending.folder
    candidate = Candidate.FromString(outcome.candidate)
    verdicts = verdicts_on(ending.trust, folder.job, candidate, ending.verdicts)
    if as_signed_off:
        verdicts = signed_off(verdicts)
    silos = {name: _peer_entry(verdicts.get(name)) for name in candidate.contributors}
    held = _peer_entry(verdicts.get(ending.site.name)).held
    audited = filter(None, (Outcome.read(folder.outcome(number + 1)) for number in range(job.rounds)))
    silos[ending.site.name] = SiloReport(
        privacy=outcome.privacy,
        audit=outcome.audit,
        utility=outcome.utility,
        data=outcome.data,
        history=[RoundAudit.of(one.round, one.audit, one.utility) for one in audited],
        earlier_withheld=outcome.earlier_withheld,
        held=held,
        under_floor=shortfalls(ending.policy.floor, outcome.utility, job.task) * (held == "floor"),
        decisions=list(ending.decisions),
    )
    missing = {name: "no valid verdict came" for name in candidate.contributors if name not in verdicts}
    decision = decide(candidate.contributors, verdicts)
    job = job.with_training(max_length=job.training.max_length or outcome.max_length)
    return Report(
        verdict=decision,
        model_digest=candidate.model_digest,
        job={"id": folder.job, **job.model_dump(mode="json")},
        base_model=outcome.base_model,
        utility=outcome.utility,
        rounds=ending.rounds,
        released_round=outcome.round if outcome.round < job.rounds and decision != "withheld" else None,
        silos=silos,
        declined={**missing, **ending.declined},
        date=datetime.now(UTC),
        version=installed_version(),
        submitter=ending.submitter,
        parent=outcome.lineage[-1].model_digest if outcome.lineage else None,
        lineage=list(outcome.lineage),
    )


def conclude(ending: Ending, out: Path) -> Report:
    """Safe to repeat after a crash: report.json is written last."""
    report, site, folder = make_report(ending), ending.site, ending.folder
    candidate = Candidate.FromString(ending.outcome.candidate)
    signers = verdicts_on(ending.trust, folder.job, candidate, ending.verdicts)
    roots = {name: ending.trust.root(name).public_bytes(PEM).decode() for name in signers}
    evidence = Evidence(
        job=folder.job, verdicts=[one.SerializeToString() for one in ending.verdicts], roots=roots
    )
    with full_disk_errors(out):
        out.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(out / "model", ignore_errors=True)
        if report.verdict != "withheld":
            site.subjects.note_release(folder.job, ending.job.name, report.model_digest)
            copy_model(folder.candidate(ending.outcome.round), out / "model", report.model_digest)
        if report.verdict == "released":
            site.attempts.released(folder.job)
        evidence.write(out / "verdicts.json", mode=0o644)
        write_report(report, out)
        sync(out)
    return report


def _peer_entry(verdict: Verdict | None) -> SiloReport:
    if verdict is None:
        return SiloReport(audit=PeerAudit(verdict="inconclusive", enforced=True))
    found, stated = as_audited(verdict), verdict.limits
    limits = {
        name: stated[name] for name in Limits.model_fields if name in stated and math.isfinite(stated[name])
    }
    audit = PeerAudit(verdict=verdict_name(found.finding), enforced=not found.waived, limits=limits or None)
    if verdict.finding != Finding.FINDING_HELD:
        return SiloReport(audit=audit)
    return SiloReport(audit=audit, held="sign_off" if awaits_sign_off(verdict) else "floor")


def copy_model(source: Path, target: Path, digest: str) -> None:
    if model_digest(source) != digest:
        raise RunError(f"{source} is no longer the model that was audited, so it is not released")
    shutil.copytree(source, target, dirs_exist_ok=True)
    for path in (*target.iterdir(), target):
        sync(path)
