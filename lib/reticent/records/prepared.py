"""Prepared records, read from disk as they are asked for."""

import sqlite3
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from operator import index as as_index
from pathlib import Path
from typing import Any, Self, overload

from reticent.errors import InputError
from reticent.records.record import Record, from_columns

FORMAT = 2
FILE = "records.sqlite"
_SPLIT_COLUMNS = (
    "position INTEGER PRIMARY KEY, id TEXT, subject TEXT, text TEXT, prompt TEXT, identifiers TEXT"
)
SCHEMA = f"""
CREATE TABLE train ({_SPLIT_COLUMNS});
CREATE TABLE held_out ({_SPLIT_COLUMNS});
CREATE TABLE validation ({_SPLIT_COLUMNS});
CREATE TABLE counts (duplicates INTEGER, train_subjects INTEGER, held_out_subjects INTEGER);
"""


class _Store:
    """One connection for all threads: it keeps the file it opened, even if the folder is prepared anew."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        try:
            address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
            self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        except sqlite3.Error:
            raise InputError(f"{path.parent}: it holds no prepared records; prepare them first") from None
        weakref.finalize(self, self._database.close)

    def fetch_one(self, query: str, *parameters: int) -> Any:
        try:
            with self._lock:
                found = self._database.execute(query, parameters).fetchone()
        except sqlite3.Error:  # its message may quote a damaged text
            found = None
        if found is None:
            raise InputError(f"{self._path}: the prepared records are damaged; delete them and run again")
        return found


class _Split(Sequence[Record]):
    def __init__(self, store: _Store, table: str, version: int) -> None:
        self._store = store
        identifiers = "identifiers" if version >= 2 else "'[]'"
        self._query = f"SELECT id, subject, text, prompt, {identifiers} FROM {table} WHERE position = ?"
        self._positions = range(store.fetch_one(f"SELECT coalesce(max(position) + 1, 0) FROM {table}")[0])

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        if isinstance(index, slice):
            return [self[position] for position in self._positions[index]]
        return from_columns(self._store.fetch_one(self._query, self._positions[as_index(index)]))


@dataclass(frozen=True)
class Prepared:
    """No subject and no text is on two sides. Each side is ordered by a hash of its texts."""

    train: Sequence[Record]
    held_out: Sequence[Record]
    validation: Sequence[Record]  # for early stopping, which must not look at the audit's records
    duplicates: int
    train_subjects: int
    held_out_subjects: int

    @classmethod
    def open(cls, folder: Path) -> Self:
        store = _Store(folder / FILE)
        (version,) = store.fetch_one("PRAGMA user_version")
        if version > FORMAT:
            raise InputError(
                f"{folder}: a newer Reticent prepared these records (format {version}; this one reads "
                f"{FORMAT}); upgrade Reticent"
            )
        splits = ("train", "held_out", "validation")
        train, held_out, validation = (_Split(store, split, version) for split in splits)
        return cls(train, held_out, validation, *store.fetch_one("SELECT * FROM counts"))
