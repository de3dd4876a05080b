"""Audits each round of a job at most once, and keeps the verdict, so that asking again cannot change it."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from reticent.audit import Audit
from reticent.audit.interim import SINGLE_AUDIT, InterimAudit
from reticent.audit.probes import Probes
from reticent.audit.runner import run_audit
from reticent.audit.target_model import BaseScores
from reticent.errors import PolicyError
from reticent.identity import Credential
from reticent.identity.statements import FINDINGS, sign
from reticent.inference import Inference
from reticent.progress import Progress
from reticent.settings.audit import AuditPolicy
from reticent.storage.database import Database
from reticent.v1.statement_pb2 import Candidate, Signed, Statement, Verdict

log = logging.getLogger(__name__)

_MIGRATIONS = (
    ("CREATE TABLE audits (job TEXT PRIMARY KEY, verdict BLOB NOT NULL, audit TEXT NOT NULL)",),
    (
        """CREATE TABLE looks (job TEXT, round INTEGER, look TEXT NOT NULL, verdict BLOB NOT NULL,
        audit TEXT NOT NULL, PRIMARY KEY (job, round))""",
        "INSERT INTO looks SELECT job, 1, '{}', verdict, audit FROM audits",
        "DROP TABLE audits",
    ),
    ("UPDATE looks SET audit = json_remove(audit, '$.leaked_records', '$.exposed_subjects')",),
)
_OUT_OF_ORDER = (
    "Another round of this job did not pass, so this one cannot: each try would be another chance."
)


@dataclass(frozen=True)
class _StoredAudit:
    interim: InterimAudit
    verdict: Verdict
    audit: Audit


class Auditor:
    """Runs the attacks and signs the verdict. `observe` is called with each new audit and its round."""

    def __init__(
        self, credential: Credential, folder: Path, observe: Callable[[Audit, int], None] = lambda *_: None
    ) -> None:
        self._credential, self._observe = credential, observe
        self._database = Database(folder / "auditor.sqlite", _MIGRATIONS)
        self._lock = threading.Lock()
        self._base: tuple[tuple[str, ...], BaseScores] = (), {}  # the rounds of one job share these answers

    def latest(self) -> tuple[Audit, int] | None:
        """The last audit that was kept, and its round."""
        rows = self._database.read("SELECT audit, round FROM looks ORDER BY rowid DESC LIMIT 1")
        return (Audit.model_validate_json(rows[0][0]), rows[0][1]) if rows else None

    def audit(
        self,
        job: str,
        candidate: Candidate,
        probes: Probes,
        inference: Inference,
        policy: AuditPolicy,
        progress: Progress,
        interim: InterimAudit = SINGLE_AUDIT,
    ) -> tuple[Signed, Audit]:
        """An interim audit that cannot release the model is signed as inconclusive, whatever it found."""
        with self._lock:
            earlier = self._stored(job)
            if any(_error_rate_terms(one.interim) != _error_rate_terms(interim) for one in earlier):
                raise PolicyError("this job's error rate was shared among other audits than these")
            stored = next((one for one in earlier if one.interim.round == interim.round), None)
            if stored is None:
                if self._base[0] != (base := (job, candidate.base_digest, candidate.tokenizer_digest)):
                    self._base = base, {}
                audit = run_audit(inference, probes, policy, progress, interim, base_scores=self._base[1])
                if (
                    interim.in_order
                    and audit.verdict == "pass"
                    and any(o.audit.verdict != "pass" for o in earlier)
                ):
                    audit = audit.model_copy(update={"verdict": "inconclusive", "findings": (_OUT_OF_ORDER,)})
                verdict = Verdict(
                    candidate=candidate,
                    finding=FINDINGS[audit.verdict if interim.can_release else "inconclusive"],
                    waived=interim.can_release and not policy.enforce,
                    limits=policy.limits.model_dump(exclude_none=True),
                )
                # No id is stored, so the auditor has nothing to delete when a person is forgotten.
                row = (
                    interim.model_dump_json(),
                    verdict.SerializeToString(),
                    audit.anonymous().model_dump_json(),
                )
                self._database.write("INSERT INTO looks VALUES (?, ?, ?, ?, ?)", job, interim.round, *row)
                log.info("job %s, round %d: verdict %s", job, interim.round, audit.verdict)
                self._observe(audit, interim.round)
                stored = _StoredAudit(interim, verdict, audit)
        if stored.verdict.candidate != candidate:
            raise PolicyError("another candidate of this job has been audited already")
        return self._sign(job, interim, stored.verdict), stored.audit

    def audit_again(
        self,
        job: str,
        candidate: Candidate,
        probes: Probes,
        inference: Inference,
        policy: AuditPolicy,
        progress: Progress,
    ) -> tuple[Signed, Audit]:
        """Audits a served model under the present policy. It can revoke a pass, and never grant one."""
        with self._lock:
            for first in self._stored(job):
                passed = first.verdict.finding == FINDINGS["pass"]
                if first.verdict.candidate == candidate and (passed or first.verdict.waived):
                    break
            else:
                raise PolicyError("only a model that this auditor let through can be probed again")
            audit = run_audit(inference, probes, policy, progress, first.interim)
            log.info("job %s, probed again: verdict %s", job, audit.verdict)
            self._observe(audit, first.interim.round)
        finding = first.verdict.finding if audit.verdict == "pass" else FINDINGS[audit.verdict]
        verdict = Verdict(candidate=candidate, finding=finding, waived=not policy.enforce)
        return self._sign(job, first.interim, verdict), audit

    def _stored(self, job: str) -> list[_StoredAudit]:
        rows = self._database.read("SELECT look, verdict, audit FROM looks WHERE job = ? ORDER BY round", job)
        return [
            _StoredAudit(
                InterimAudit.model_validate_json(interim),
                Verdict.FromString(verdict),
                Audit.model_validate_json(audit),
            )
            for interim, verdict, audit in rows
        ]

    def _sign(self, job: str, interim: InterimAudit, verdict: Verdict) -> Signed:
        return sign(self._credential, Statement(job=job, round=interim.round, verdict=verdict))


def _error_rate_terms(interim: InterimAudit) -> tuple[int, bool, bool]:
    """What all of a job's audits must agree on, since it decides their error rates."""
    return interim.rounds, interim.may_stop, interim.in_order
