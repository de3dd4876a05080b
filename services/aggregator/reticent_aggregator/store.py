"""Jobs on disk, in the order of their submission."""

from collections import defaultdict, deque
from functools import partial
from pathlib import Path

from reticent.errors import InputError
from reticent.federation.phases import UNFINISHED, stage_name
from reticent.identity import Principal, Role
from reticent.monitoring.actions import ActionLog
from reticent.release.decision import verdict_label
from reticent.storage.database import Database
from reticent.v1.aggregator_pb2 import JobRecord, JobStatus
from reticent.v1.statement_pb2 import Statement

_MIGRATIONS = (
    (
        """CREATE TABLE jobs (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,
           finished INTEGER NOT NULL, record BLOB NOT NULL)""",
    ),
)

MAX_LISTED = 200


class JobStore:
    """The aggregator's job records in SQLite, and its action log."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._actions = ActionLog(folder)
        self._database = Database(folder / "aggregator.sqlite", _MIGRATIONS)
        # The latest jobs of each member, and under None of all, so that no call has to read every job.
        self._latest: defaultdict[str | None, deque[str]] = defaultdict(lambda: deque(maxlen=MAX_LISTED))
        for (job,) in self._database.read("SELECT id FROM jobs ORDER BY position"):
            self._list(self.get(job).status)

    def add(self, status: JobStatus) -> None:
        self.save(JobRecord(status=status))
        self._list(status)

    def save(self, record: JobRecord) -> None:
        self._database.write(
            """INSERT INTO jobs (id, finished, record) VALUES (?, ?, ?)
               ON CONFLICT (id) DO UPDATE SET finished = excluded.finished, record = excluded.record""",
            record.status.id,
            record.status.stage not in UNFINISHED,
            record.SerializeToString(),
        )

    def log_changes(self, host: str, before: JobRecord, after: JobRecord) -> None:
        """Writes to the action log what happened between two saved states of a job."""
        old, new, aggregator = before.status, after.status, Principal(host, Role.AGGREGATOR)
        log = partial(self._actions.try_record, job=new.id)
        for silo in sorted(after.accepted.keys() - before.accepted.keys()):
            log(Principal(silo, Role.SILO), "accepted")
        for silo in sorted(new.left.keys() - old.left.keys()):
            log(Principal(silo, Role.SILO), "left")
        for summary in new.rounds[len(old.rounds) :]:
            log(aggregator, "summed", round=summary.round, silos=",".join(summary.silos))
        for name, signed in sorted(new.verdicts.items()):
            if name not in old.verdicts or (old.sign_off_round and signed != old.verdicts[name]):
                said = Statement.FromString(signed.body)
                log(
                    Principal(name, Role.AUDITOR),
                    "judged",
                    round=said.round,
                    verdict=verdict_label(said.verdict),
                )
        if new.stage != old.stage:
            log(aggregator, "entered", stage=stage_name(new.stage))

    def find(self, job: str) -> JobRecord | None:
        return next(iter(self._records("WHERE id = ?", job)), None)

    def get(self, job: str) -> JobRecord:
        record = self.find(job)
        if record is None:
            raise InputError("the aggregator knows no such job; see `reticent job list`")
        return record

    def unfinished(self) -> list[JobRecord]:
        return self._records("WHERE NOT finished ORDER BY position")

    def latest(self, member: str | None) -> list[str]:
        """The ids of the latest jobs that a member has a part in, or of all; the oldest first."""
        return list(self._latest.get(member, ()))

    def close(self) -> None:
        self._database.close()

    def _list(self, status: JobStatus) -> None:
        for member in {None, status.submitter, *status.invited}:
            self._latest[member].append(status.id)

    def _records(self, clause: str, *values: object) -> list[JobRecord]:
        rows = self._database.read(f"SELECT record FROM jobs {clause}", *values)
        return [JobRecord.FromString(record) for (record,) in rows]
