"""What a silo must not forget in a crash: its model, its trained update, and the sums it helped disclose."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reticent.errors import PolicyError, ProtocolError
from reticent.storage.blobs import Blobs
from reticent.storage.database import Database
from reticent.v1.statement_pb2 import ModelState

Weights = NDArray[np.float32]

MIGRATIONS = (
    (
        """CREATE TABLE rounds (job TEXT, round INTEGER, digest BLOB NOT NULL, contributors TEXT NOT NULL,
           roster TEXT NOT NULL, attempt INTEGER NOT NULL, PRIMARY KEY (job, round))""",
        "CREATE TABLE updates (job TEXT PRIMARY KEY, id BLOB NOT NULL, digest BLOB NOT NULL)",
        """CREATE TABLE disclosures (start BLOB, job TEXT, round INTEGER, updates TEXT NOT NULL,
           PRIMARY KEY (start, job, round))""",
    ),
)


@dataclass(frozen=True)
class Checkpoint:
    """The shared model after `round` rounds."""

    round: int
    digest: bytes
    contributors: tuple[str, ...] = ()  # to any round so far
    roster: tuple[str, ...] = ()  # to the last one
    attempt: int = 0  # in which this silo decrypted it; 0 if it did not

    @property
    def state(self) -> ModelState:
        return ModelState(digest=self.digest, contributors=self.contributors)


@dataclass(frozen=True)
class Disclosure:
    """A sum that a silo is about to help decrypt."""

    start: bytes
    round: int
    updates: dict[str, str]  # each contributor's update id and weight


class Journal:
    """One job's part of a silo's database. Weights reach the disk before the row that names them."""

    def __init__(self, database: Database, job: str, folder: Path) -> None:
        self._database = database
        self._job = job
        self._blobs = Blobs(folder)

    def checkpoint(self) -> Checkpoint | None:
        for number, digest, contributors, roster, attempt in self._database.read(
            "SELECT round, digest, contributors, roster, attempt FROM rounds WHERE job = ?", self._job
        ):
            return Checkpoint(number, digest, tuple(contributors.split()), tuple(roster.split()), attempt)
        return None

    def weights(self, checkpoint: Checkpoint) -> Weights:
        return np.frombuffer(self._blobs.get(checkpoint.digest), np.float32)

    def advance(
        self,
        weights: Weights,
        number: int,
        contributors: tuple[str, ...] = (),
        roster: tuple[str, ...] = (),
        attempt: int = 0,
    ) -> Checkpoint:
        """Replaces the model, and drops the update that was trained from the old one."""
        digest = self._blobs.put(weights.data)
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM rounds WHERE job = ? AND round < ?", (self._job, number))
            connection.execute(
                "INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?)",
                (self._job, number, digest, " ".join(contributors), " ".join(roster), attempt),
            )
            connection.execute("DELETE FROM updates WHERE job = ?", (self._job,))
        self._blobs.keep_only([digest])
        return Checkpoint(number, digest, contributors, roster, attempt)

    def update_id(self) -> bytes | None:
        rows = self._database.read("SELECT id FROM updates WHERE job = ?", self._job)
        return bytes(rows[0][0]) if rows else None

    def update(self) -> Weights:
        ((digest,),) = self._database.read("SELECT digest FROM updates WHERE job = ?", self._job)
        return np.frombuffer(self._blobs.get(digest), np.float32)

    def keep_update(self, update: Weights) -> None:
        """The primary key makes a second update for one round an error."""
        digest = self._blobs.put(update.data)
        self._database.write(
            "INSERT INTO updates VALUES (?, ?, ?)", self._job, secrets.token_bytes(16), digest
        )

    def check_new_job(self, start: bytes, invited: frozenset[str]) -> None:
        """Refuses at the invitation what `disclose` would refuse after a round of training."""
        if not self._database.read("SELECT 1 FROM disclosures WHERE job = ?", self._job):
            self._check_contributors(start, invited)

    def _check_contributors(self, start: bytes, contributors: frozenset[str]) -> None:
        """Two sums from one start that differ by a silo reveal that silo, in one job or across two."""
        for (updates,) in self._database.read("SELECT updates FROM disclosures WHERE start = ?", start):
            if contributors != set(earlier := json.loads(updates)):
                raise PolicyError(
                    f"a sum of {', '.join(earlier)} was already decrypted from this starting model, and "
                    "a sum of other silos would reveal the difference; submit the job with another seed"
                )

    def disclose(self, disclosure: Disclosure) -> None:
        key = (disclosure.start, self._job, disclosure.round)
        updates = json.dumps(disclosure.updates, sort_keys=True)
        with self._database.transaction() as connection:
            self._check_contributors(disclosure.start, frozenset(disclosure.updates))
            connection.execute("INSERT OR IGNORE INTO disclosures VALUES (?, ?, ?, ?)", (*key, updates))
            (earlier,) = connection.execute(
                "SELECT updates FROM disclosures WHERE start = ? AND job = ? AND round = ?", key
            ).fetchone()
            if earlier != updates:
                raise ProtocolError("a sum of other updates was already decrypted in this round")

    def close(self) -> None:
        """Forgets the job's weights. Its disclosures last."""
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM rounds WHERE job = ?", (self._job,))
            connection.execute("DELETE FROM updates WHERE job = ?", (self._job,))
        self._blobs.keep_only([])
