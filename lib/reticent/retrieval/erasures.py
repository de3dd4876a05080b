"""The erasure log. It lives outside the index's folder, so that restoring that folder cannot roll it back."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from reticent.storage.database import Database

_MIGRATIONS = (
    ("CREATE TABLE erasures (number INTEGER PRIMARY KEY, id, place, erasure NOT NULL, UNIQUE (id, place))",),
)


class Erasure(BaseModel):
    """It names documents and subjects by their tags."""

    model_config = ConfigDict(frozen=True)

    id: str
    time: datetime
    documents: tuple[str, ...]
    subject: str | None


class ErasureLog:
    """One for an index and all its copies. Each entry says at which folder it was asked for."""

    def __init__(self, path: Path, place: Path) -> None:
        self._database = Database(path, _MIGRATIONS)
        self._place = bytes(place)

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
