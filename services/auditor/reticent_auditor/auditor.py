"""Audits a job's candidate once, and keeps the verdict, so that asking again cannot change it."""

import logging
import threading
from pathlib import Path

from prometheus_client import Counter, Gauge

from reticent.audit import Audit, Probes, run_audit
from reticent.errors import PolicyError
from reticent.identity import Credential
from reticent.identity.statements import sign
from reticent.inference import Inference
from reticent.progress import Progress
from reticent.release import FINDINGS
from reticent.settings.audit import AuditPolicy
from reticent.storage.database import Database
from reticent.v1.statement_pb2 import Candidate, Signed, Statement, Verdict

log = logging.getLogger(__name__)
VERDICTS = Counter("reticent_verdicts", "Verdicts signed", ["verdict"])
LEAKAGE = Gauge("reticent_leakage", "The gate's figures in the latest audit", ["figure", "bound"])

_MIGRATIONS = (("CREATE TABLE audits (job TEXT PRIMARY KEY, verdict BLOB NOT NULL, audit TEXT NOT NULL)",),)


class Auditor:
    def __init__(self, credential: Credential, folder: Path) -> None:
        self._credential = credential
        self._database = Database(folder / "auditor.sqlite", _MIGRATIONS)
        self._lock = threading.Lock()

    def audit(
        self,
        job: str,
        candidate: Candidate,
        probes: Probes,
        inference: Inference,
        policy: AuditPolicy,
        progress: Progress,
    ) -> tuple[Signed, Audit]:
        with self._lock:
            if not self._database.read("SELECT 1 FROM audits WHERE job = ?", job):
                audit = run_audit(inference, probes, policy, progress)
                verdict = Verdict(
                    candidate=candidate, finding=FINDINGS[audit.verdict], waived=not policy.enforce
                )
                self._database.write(
                    "INSERT INTO audits VALUES (?, ?, ?)",
                    job,
                    verdict.SerializeToString(),
                    audit.model_dump_json(),
                )
                _observe(job, audit)
            ((stored, figures),) = self._database.read("SELECT verdict, audit FROM audits WHERE job = ?", job)
        verdict = Verdict.FromString(stored)
        if verdict.candidate != candidate:
            raise PolicyError("another candidate of this job has been audited already")
        return sign(self._credential, Statement(job=job, verdict=verdict)), Audit.model_validate_json(figures)


def _observe(job: str, audit: Audit) -> None:
    log.info("job %s: verdict %s", job, audit.verdict)
    VERDICTS.labels(audit.verdict).inc()
    LEAKAGE.clear()
    for name in ("membership_auc", "exposure_bits", "extraction_rate"):
        if (figure := getattr(audit, name)) is not None:
            for bound in ("value", "low", "high"):
                LEAKAGE.labels(name, bound).set(getattr(figure, bound))
