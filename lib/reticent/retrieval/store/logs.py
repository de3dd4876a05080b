"""An index's erasure log and access log.

They lie in a state folder outside the index's own, so that restoring the index cannot roll them back. They
hold no query and no text, and name a document or a subject only by its tag, a keyed hash.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from reticent.errors import InputError
from reticent.privacy.forgotten import ForgottenStore
from reticent.storage.database import Database
from reticent.storage.files import full_disk_errors

_ERASURES_FILE = "erasures.sqlite"

_MIGRATIONS = (
    ("CREATE TABLE erasures (number INTEGER PRIMARY KEY, id, place, erasure NOT NULL, UNIQUE (id, place))",),
    ("CREATE TABLE moves (place PRIMARY KEY, state NOT NULL)",),
    ("CREATE TABLE places (place PRIMARY KEY)", "INSERT INTO places SELECT DISTINCT place FROM erasures"),
)

_ACCESS_FORMAT = 1

INDEX_ID = re.compile("[0-9a-f]{32}")


def log_folder(state: Path, index: str) -> Path:
    return state / "indexes" / index


def forgotten_in(state: Path) -> ForgottenStore:
    """The people whom every index that logs in this folder leaves out."""
    return ForgottenStore(state / "indexes")


def logged_indexes(state: Path) -> list[str]:
    """The ids of the indexes that log in this folder."""
    names = sorted(folder.name for folder in state.glob("indexes/*"))
    return [name for name in names if INDEX_ID.fullmatch(name) and has_log(state, name)]


def places_of(state: Path, index: str) -> list[Path]:
    """The folders in which an index, or a copy of it, has been opened."""
    with closing(Database(log_folder(state, index) / _ERASURES_FILE, _MIGRATIONS)) as database:
        return [Path(os.fsdecode(place)) for (place,) in database.read("SELECT place FROM places")]


def has_log(state: Path, index: str) -> bool:
    return (log_folder(state, index) / _ERASURES_FILE).is_file()


class Erasure(BaseModel):
    """One request to erase. `documents` and `subject` are tags, in hex."""

    model_config = ConfigDict(frozen=True)

    id: str
    time: datetime
    documents: tuple[str, ...]
    subject: str | None


class ErasureLog:
    """The erasures of an index and of all its copies. Each entry names the folder where it was made."""

    def __init__(self, state: Path, index: str, folder: Path) -> None:
        self._database = Database(log_folder(state, index) / _ERASURES_FILE, _MIGRATIONS)
        self._folder = bytes(folder)

    def note_place(self) -> None:
        if not self._database.read("SELECT 1 FROM places WHERE place = ?", self._folder):
            self._database.write("INSERT OR IGNORE INTO places VALUES (?)", self._folder)

    def merge(self, other: "ErasureLog") -> None:
        self._insert(other._database.read("SELECT id, place, erasure FROM erasures ORDER BY number"))

    def moved_to(self) -> Path | None:
        """The state folder in which this folder's later erasures were logged."""
        rows = self._database.read("SELECT state FROM moves WHERE place = ?", self._folder)
        return Path(rows[0][0]) if rows else None

    def move_to(self, state: Path | None) -> None:
        if state is not None:
            self._database.write("REPLACE INTO moves VALUES (?, ?)", self._folder, str(state))
        elif self.moved_to():
            self._database.write("DELETE FROM moves WHERE place = ?", self._folder)

    def record(self, erasures: Iterable[Erasure]) -> None:
        self._insert([(erasure.id, self._folder, erasure.model_dump_json()) for erasure in erasures])

    def since(self, number: int) -> list[tuple[int, Erasure, bool]]:
        """Later entries: the number of each, the erasure, and whether it was asked for at this folder."""
        query = "SELECT number, erasure, place FROM erasures WHERE number > ? ORDER BY number"
        return [
            (later, Erasure.model_validate_json(erasure), folder == self._folder)
            for later, erasure, folder in self._database.read(query, number)
        ]

    def close(self) -> None:
        self._database.close()

    def _insert(self, rows: list[tuple[str, bytes, str]]) -> None:
        if rows:
            with self._database.transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO erasures VALUES (NULL, ?, ?, ?)", rows)


class AccessLog:
    """Who added, read or erased which documents, as one JSON object a line.

    The file is opened for each write, so it may be rotated at any time.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, who: str, action: str, documents: Iterable[bytes], groups: Iterable[str] = ()) -> None:
        entry = {
            "format": _ACCESS_FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "who": who,
            "groups": sorted(groups),
            "action": action,
            "documents": [tag.hex() for tag in dict.fromkeys(documents)],
        }
        with full_disk_errors(self.path):
            descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            with os.fdopen(descriptor, "ab") as file:
                size = os.fstat(descriptor).st_size
                torn = size and os.pread(descriptor, 1, size - 1) != b"\n"
                file.write(b"\n" * torn + json.dumps(entry).encode() + b"\n")

    def entries(self, document: bytes | None = None) -> Iterator[dict[str, Any]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for line in file:
                try:
                    entry = json.loads(line)
                except ValueError:  # a full disk cut it short, and the call that it records failed
                    continue
                if entry["format"] > _ACCESS_FORMAT:
                    raise InputError(f"{self.path} has format {entry['format']}; upgrade Reticent")
                if document is None or document.hex() in entry["documents"]:
                    yield entry
