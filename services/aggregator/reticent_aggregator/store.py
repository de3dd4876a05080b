"""Jobs on disk, in the order of their submission."""

from collections.abc import Iterator
from pathlib import Path

from reticent.errors import InputError
from reticent.federation.phases import UNFINISHED
from reticent.monitoring.actions import ActionLog
from reticent.storage.database import Database
from reticent.v1.aggregator_pb2 import JobRecord

_MIGRATIONS = (
    (
        """CREATE TABLE jobs (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,
           finished INTEGER NOT NULL, record BLOB NOT NULL)""",
    ),
)


class JobStore:
    def __init__(self, folder: Path) -> None:
        self.actions = ActionLog(folder)
        self._database = Database(folder / "aggregator.sqlite", _MIGRATIONS)

    def save(self, record: JobRecord) -> None:
        self._database.write(
            """INSERT INTO jobs (id, finished, record) VALUES (?, ?, ?)
               ON CONFLICT (id) DO UPDATE SET finished = excluded.finished, record = excluded.record""",
            record.status.id,
            record.status.stage not in UNFINISHED,
            record.SerializeToString(),
        )

    def find(self, job: str) -> JobRecord | None:
        return next(iter(self._records("WHERE id = ?", job)), None)

    def get(self, job: str) -> JobRecord:
        record = self.find(job)
        if record is None:
            raise InputError("the aggregator knows no such job; see `reticent job list`")
        return record

    def unfinished(self) -> list[JobRecord]:
        return self._records("WHERE NOT finished ORDER BY position")

    def count_unfinished(self) -> int:
        return int(self._database.read("SELECT count(*) FROM jobs WHERE NOT finished")[0][0])

    def newest_first(self) -> Iterator[JobRecord]:
        """Each is read only when it is wanted."""
        for (job,) in self._database.read("SELECT id FROM jobs ORDER BY position DESC"):
            yield self.get(job)

    def close(self) -> None:
        self._database.close()

    def _records(self, clause: str, *values: object) -> list[JobRecord]:
        rows = self._database.read(f"SELECT record FROM jobs {clause}", *values)
        return [JobRecord.FromString(record) for (record,) in rows]
