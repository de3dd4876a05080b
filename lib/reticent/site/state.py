"""What a site keeps across its jobs: the hold-out key, the ledger, whom they used, and the withheld."""

import heapq
import hmac
import secrets
from collections.abc import Iterable
from pathlib import Path

from reticent.privacy.ledger import Ledger
from reticent.records.record import Record, fingerprint
from reticent.site.subjects import SubjectLog
from reticent.storage.database import Database

Sketch = frozenset[bytes]

_KEPT = 256
_BYTES = 8
_SAME = 0.25  # of the smaller data set's records, found in the larger


def sketch(records: Iterable[Record], key: bytes) -> Sketch:
    """The least keyed hashes: a random sample that two sets draw alike, and that holds no text."""
    hashes = (hmac.digest(key, b"sketch\n" + fingerprint(one.content), "sha256")[:_BYTES] for one in records)
    return frozenset(heapq.nsmallest(_KEPT, hashes))


class WithheldJobs:
    """A site's jobs that were audited and not released, each with a sketch of its records."""

    def __init__(self, database: Database, site: str) -> None:
        self._database = database
        self._site = site

    def begin(self, job: str, records: Sketch) -> int:
        """Counts the earlier ones. This job counts too from now on, so cancelling it hides nothing."""
        packed = b"".join(sorted(records))
        self._database.write("INSERT OR IGNORE INTO unreleased VALUES (?, ?, ?)", job, self._site, packed)
        others = self._database.read("SELECT job, sketch FROM unreleased WHERE job != ?", job)
        return len({other for other, theirs in others if _overlap(records, _unpack(theirs)) >= _SAME})

    def released(self, job: str) -> None:
        self._database.write("DELETE FROM unreleased WHERE job = ?", job)


def _unpack(packed: bytes) -> Sketch:
    return frozenset(packed[at : at + _BYTES] for at in range(0, len(packed), _BYTES))


def _overlap(first: Sketch, second: Sketch) -> float:
    """Only hashes below both sketches' greatest are known to be in or out of each."""
    known = min(max(first), max(second))
    return len(first & second) / max(1, min(sum(one <= known for one in side) for side in (first, second)))


_MIGRATIONS = (
    (
        "CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
        "CREATE TABLE unreleased (job TEXT, site TEXT, sketch BLOB NOT NULL, PRIMARY KEY (job, site))",
    ),
)


class SiteState:
    """A site's lasting state, shared by all of its jobs."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name, self.folder = name, folder
        self.ledger = Ledger(folder)
        self._database = Database(folder / "site.sqlite", _MIGRATIONS)
        self.attempts = WithheldJobs(self._database, name)
        self._database.write("INSERT OR IGNORE INTO secrets VALUES ('holdout', ?)", secrets.token_bytes(32))
        self.subjects = SubjectLog(folder, self.holdout_key())

    def kept_plan(self, job: str) -> Path:
        """Where a local run's probes are kept for jobs that go on from it. Its own folder may be shared."""
        return self.folder / "probes" / job / f"{self.name}.json"

    def holdout_key(self) -> bytes:
        return bytes(self._database.read("SELECT value FROM secrets WHERE name = 'holdout'")[0][0])
