"""The jobs that a silo was invited to, what each waits for, and what the site's officers decided."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from reticent.errors import NotFoundError
from reticent.report.model import OfficerDecision
from reticent.storage.database import Database
from reticent.v1.aggregator_pb2 import JobStatus

Awaited = Literal["approval", "sign-off"]

_MIGRATIONS = (
    ("CREATE TABLE jobs (id TEXT PRIMARY KEY, invitation BLOB NOT NULL, finished INTEGER NOT NULL)",),
    (
        "ALTER TABLE jobs ADD COLUMN received TEXT",
        "ALTER TABLE jobs ADD COLUMN status BLOB NOT NULL DEFAULT x''",
        "ALTER TABLE jobs ADD COLUMN awaits TEXT",
        "ALTER TABLE jobs ADD COLUMN model TEXT",
        "CREATE TABLE decisions (job TEXT NOT NULL, decision TEXT NOT NULL)",
        "CREATE INDEX by_job ON decisions (job)",
    ),
)


@dataclass(frozen=True)
class StoredJob:
    """One job, as the silo last knew it."""

    invitation: JobStatus  # as the silo first saw it. Later views cannot change its terms
    finished: bool
    received: datetime | None
    status: JobStatus  # the aggregator's latest word
    awaits: Awaited | None
    model: str | None  # the digest of the model that awaits a sign-off

    @property
    def id(self) -> str:
        return self.invitation.id


class JobStore:
    """jobs.sqlite. The silo and its officers' commands share it."""

    def __init__(self, state: Path) -> None:
        self._database = Database(state / "jobs.sqlite", _MIGRATIONS)

    def add(self, invitation: JobStatus) -> None:
        self._database.write(
            "INSERT INTO jobs (id, invitation, finished, received) VALUES (?, ?, 0, ?)",
            invitation.id,
            invitation.SerializeToString(),
            datetime.now(UTC).isoformat(),
        )

    def find(self, job: str) -> StoredJob | None:
        return next(iter(self._jobs("WHERE id = ?", job)), None)

    def get(self, job: str) -> StoredJob:
        if (found := self.find(job)) is None:
            raise NotFoundError(
                "this silo has not been invited to such a job; it learns of a queued one when its turn comes"
            )
        return found

    def unfinished(self) -> StoredJob | None:
        return next(iter(self._jobs("WHERE NOT finished")), None)

    def latest(self, count: int) -> list[StoredJob]:
        return self._jobs("ORDER BY rowid DESC LIMIT ?", count)

    def replace_invitation(self, invitation: JobStatus) -> None:
        self._set(invitation.id, "invitation", invitation.SerializeToString())

    def note_status(self, job: str, status: JobStatus) -> None:
        self._set(job, "status", status.SerializeToString())

    def note_awaited(self, job: str, awaits: Awaited | None, model: str | None = None) -> None:
        self._database.write(
            "UPDATE jobs SET awaits = ?1, model = ?2 WHERE id = ?3 AND (awaits IS NOT ?1 OR model IS NOT ?2)",
            awaits,
            model,
            job,
        )

    def finish(self, job: str) -> None:
        self._database.write("UPDATE jobs SET finished = 1, awaits = NULL, model = NULL WHERE id = ?", job)

    def decide(self, job: str, decision: OfficerDecision) -> None:
        self._database.write("INSERT INTO decisions VALUES (?, ?)", job, decision.model_dump_json())

    def decisions(self, job: str) -> list[OfficerDecision]:
        rows = self._database.read("SELECT decision FROM decisions WHERE job = ? ORDER BY rowid", job)
        return [OfficerDecision.model_validate_json(one) for (one,) in rows]

    def has_decided(self, job: str, decision: str, digest: str) -> bool:
        return any((one.decision, one.digest) == (decision, digest) for one in self.decisions(job))

    def refusal(self, job: str) -> OfficerDecision | None:
        """A rejection, or a decision to leave. It is final, whatever else was decided."""
        return next((one for one in self.decisions(job) if one.decision in ("rejected", "left")), None)

    def _set(self, job: str, column: Literal["invitation", "status"], value: bytes) -> None:
        self._database.write(f"UPDATE jobs SET {column} = ? WHERE id = ?", value, job)

    def _jobs(self, clause: str, *values: object) -> list[StoredJob]:
        query = f"SELECT invitation, finished, received, status, awaits, model FROM jobs {clause}"
        return [
            StoredJob(
                JobStatus.FromString(invitation),
                bool(finished),
                datetime.fromisoformat(received) if received else None,
                JobStatus.FromString(status),
                *awaited,
            )
            for invitation, finished, received, status, *awaited in self._database.read(query, *values)
        ]
