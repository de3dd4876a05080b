"""The erasure log. It lives outside the index's folder, so that restoring that folder cannot roll it back."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from reticent.storage.database import Database

_FILE = "erasures.sqlite"

_MIGRATIONS = (
    ("CREATE TABLE erasures (number INTEGER PRIMARY KEY, id, place, erasure NOT NULL, UNIQUE (id, place))",),
    ("CREATE TABLE moves (place PRIMARY KEY, state NOT NULL)",),
)


def logs_in(state: Path, index: str) -> Path:
    return state / "indexes" / index


def has_log(state: Path, index: str) -> bool:
    return (logs_in(state, index) / _FILE).is_file()


class Erasure(BaseModel):
    """It names documents and subjects by their tags."""

    model_config = ConfigDict(frozen=True)

    id: str
    time: datetime
    documents: tuple[str, ...]
    subject: str | None


class ErasureLog:
    """One for an index and all its copies. Each entry says at which folder it was asked for."""

    def __init__(self, state: Path, index: str, place: Path) -> None:
        self._database = Database(logs_in(state, index) / _FILE, _MIGRATIONS)
        self._place = bytes(place)

    def absorb(self, other: "ErasureLog") -> None:
        rows = other._database.read("SELECT id, place, erasure FROM erasures ORDER BY number")
        with self._database.transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO erasures VALUES (NULL, ?, ?, ?)", rows)

    def moved_to(self) -> Path | None:
        """The state folder in which this folder's later erasures were logged."""
        rows = self._database.read("SELECT state FROM moves WHERE place = ?", self._place)
        return Path(rows[0][0]) if rows else None

    def move_to(self, state: Path | None) -> None:
        if state is not None:
            self._database.write("REPLACE INTO moves VALUES (?, ?)", self._place, str(state))
        elif self.moved_to():
            self._database.write("DELETE FROM moves WHERE place = ?", self._place)

    def record(self, erasures: Iterable[Erasure]) -> None:
        rows = [(erasure.id, self._place, erasure.model_dump_json()) for erasure in erasures]
        if rows:
            with self._database.transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO erasures VALUES (NULL, ?, ?, ?)", rows)

    def since(self, number: int) -> list[tuple[int, Erasure, bool]]:
        """Later entries: the number of each, the erasure, and whether it was asked for at this folder."""
        query = "SELECT number, erasure, place FROM erasures WHERE number > ? ORDER BY number"
        return [
            (later, Erasure.model_validate_json(erasure), place == self._place)
            for later, erasure, place in self._database.read(query, number)
        ]

    def close(self) -> None:
        self._database.close()
