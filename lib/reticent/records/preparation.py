"""Drops duplicates, holds out whole subjects by a keyed hash, and reads the resulting splits from disk.

A subject is held out if HMAC-SHA256(key, subject), read as a fraction of 2^256, is below a threshold.
"""

import hmac
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, Self

from reticent.errors import InputError
from reticent.records.record import SQL_COLUMNS, LazyRecords, Record, from_columns, to_columns
from reticent.records.staging import DuplicateKey, count, fetch, staged, warn_of_duplicates, workspace
from reticent.settings.job import Unit
from reticent.storage.files import sync

FORMAT = 3
FILE = "records.sqlite"
SCHEMA = f"""
CREATE TABLE train (position INTEGER PRIMARY KEY, {SQL_COLUMNS});
CREATE TABLE held_out (position INTEGER PRIMARY KEY, {SQL_COLUMNS});
CREATE TABLE validation (position INTEGER PRIMARY KEY, {SQL_COLUMNS});
CREATE TABLE dropped (position INTEGER PRIMARY KEY, {SQL_COLUMNS});
CREATE TABLE counts (duplicates INTEGER, train_subjects INTEGER, held_out_subjects INTEGER);
"""

_DEFAULT_SHARE = 0.1
_MIN_HELD_OUT = 100
_EXPECTED_HELD_OUT = 125  # where the count is left to chance: 100 is 2.2 deviations below
_VALIDATION_SHARE = 0.1  # of what the hold-out leaves
_DUPLICATE_KEYS = {
    None: DuplicateKey.ALL,
    "subject": DuplicateKey.OF_A_SUBJECT,
    "record": DuplicateKey.IDENTICAL_OF_A_SUBJECT,
}

# A text is held out only if all who have it are. Were one of them trained on, it would be a member.
_LAST_OWNERS = """
CREATE TABLE texts (fingerprint BLOB PRIMARY KEY, first_owner BLOB, last_owner BLOB) WITHOUT ROWID;
INSERT INTO texts SELECT fingerprint, min(person), max(person) FROM kept GROUP BY fingerprint;
"""
_KEPT = "kept JOIN texts USING (fingerprint)"
_SPLIT_CONDITIONS = {
    "train": "person >= :trained",
    "held_out": "last_owner < :held",
    "validation": "first_owner >= :held AND last_owner < :trained",
}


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


def _split(store: _Store, table: str, version: int) -> LazyRecords:
    identifiers = "identifiers" if version >= 2 else "'[]'"
    query = f"SELECT id, subject, text, prompt, {identifiers} FROM {table} WHERE position = ?"
    (count,) = store.fetch_one(f"SELECT coalesce(max(position) + 1, 0) FROM {table}")
    return LazyRecords(count, lambda position: from_columns(store.fetch_one(query, position)))


@dataclass(frozen=True)
class Prepared:
    """The training, held-out and validation splits, which are read from disk on demand.

    No subject and no text is in two splits. Each split is ordered by a hash of its texts.
    """

    train: Sequence[Record]
    held_out: Sequence[Record]
    validation: Sequence[Record]  # for early stopping, which must not look at the audit's records
    duplicates: int
    train_subjects: int
    held_out_subjects: int
    threshold: bytes = b""  # below which a subject's hash is held out; only `prepare` sets it
    dropped: Sequence[Record] = ()  # one record of each subject who is in no split, as a copy of another's

    @classmethod
    def open(cls, folder: Path) -> Self:
        store = _Store(folder / FILE)
        (version,) = store.fetch_one("PRAGMA user_version")
        if version > FORMAT:
            raise InputError(
                f"{folder}: a newer Reticent prepared these records (format {version}; this one reads "
                f"{FORMAT}); upgrade Reticent"
            )
        train, held_out, validation = (_split(store, split, version) for split in _SPLIT_CONDITIONS)
        prepared = cls(train, held_out, validation, *store.fetch_one("SELECT * FROM counts"))
        return replace(prepared, dropped=_split(store, "dropped", version)) if version >= 3 else prepared


def prepare(
    records: Iterable[Record],
    folder: Path,
    *,
    key: bytes,
    deduplicate: bool,
    holdout: float | Callable[[], float] | None,
    unit: Unit | None = None,
    near_duplicates: float | None = None,
    validation: bool = False,
    equal_by_chance: bool = False,
    least_threshold: bytes = b"",
) -> Prepared:
    """Writes the splits into `folder`, replacing an earlier preparation in one step.

    `holdout` is each subject's chance of being held out. None means a tenth, raised until 100 subjects are
    held out, but never past half of them; a subject's split then depends on the other subjects. A
    function gives that chance once the records have been read.
    With the `unit` of differential privacy, what is trained on of one unit depends on no other unit.
    `near_duplicates` is the similarity from which a record is dropped for an earlier one. Where records are
    `equal_by_chance`, as a table's rows are, none is a copy of another. Whoever was held out under an
    earlier `threshold` is held out again if that is given as `least_threshold`.
    """
    if unit and (holdout is None or (near_duplicates and unit == "record")):
        raise ValueError("under differential privacy, no unit's fate may depend on another unit")
    if len(key) < 16:
        raise ValueError("the hold-out key must be a secret of at least 16 bytes")
    if isinstance(holdout, float | int) and not 0 <= holdout < 1:
        raise InputError("holdout must be at least 0 and below 1")

    duplicate_key = _DUPLICATE_KEYS[unit] if deduplicate and not equal_by_chance else DuplicateKey.NONE
    with (
        workspace(folder) as scratch,
        staged(records, scratch, partial(holdout_hash, key), duplicate_key) as database,
    ):
        folder.chmod(0o700)
        if near_duplicates:
            from reticent.records.near_duplicates import drop_near_duplicates

            drop_near_duplicates(database, near_duplicates, within_subjects=unit is not None)
        if equal_by_chance:
            database.execute("UPDATE kept SET fingerprint = row")
        database.executescript(_LAST_OWNERS)
        holdout = holdout() if callable(holdout) else holdout
        held = max(
            least_threshold, _default_threshold(database) if holdout is None else threshold_of(holdout)
        )
        share = int.from_bytes(held[:8]) / 2**64
        trained = threshold_of(share + _VALIDATION_SHARE * (1 - share)) if validation else held
        _write(database, {"held": held, "trained": trained}, scratch / FILE)
        sync(scratch / FILE)
        (scratch / FILE).replace(folder / FILE)
        sync(folder)
        prepared = replace(Prepared.open(folder), threshold=held)
    if prepared.duplicates:
        kept = len(prepared.train) + len(prepared.held_out) + len(prepared.validation)
        warn_of_duplicates(prepared.duplicates, kept)
    return prepared


def holdout_hash(key: bytes, subject: bytes) -> bytes:
    return hmac.digest(key, subject, "sha256")


def declared_size(count: int) -> int:
    """The count to two figures, which is what a site makes public unless it declares a size."""
    step: int = 10 ** max(len(str(count)) - 2, 0)
    return (count + step // 2) // step * step


def fixed_holdout(size: int) -> float:
    """The default hold-out, from the declared size alone."""
    return min(max(_DEFAULT_SHARE, _EXPECTED_HELD_OUT / size), 0.5)


def threshold_of(share: float) -> bytes:
    return min(int(Fraction(share) * 2**256), 2**256 - 1).to_bytes(32)


def _default_threshold(database: sqlite3.Connection) -> bytes:
    """Counted in subjects, as the audit's bounds are."""

    def nth(column: str, index: int) -> bytes:
        query = f"SELECT min({column}) FROM {_KEPT} GROUP BY person ORDER BY 1 LIMIT 1 OFFSET ?"
        found = database.execute(query, (index,)).fetchone()
        return bytes(found[0]) if found else b"\xff" * 32

    just_enough = nth("last_owner", _MIN_HELD_OUT - 1) + b"\0"  # the least value above that hash
    half = nth("person", count(database, "SELECT count(DISTINCT person) FROM kept") // 2)
    return min(max(threshold_of(_DEFAULT_SHARE), just_enough), half)


def _write(database: sqlite3.Connection, thresholds: dict[str, bytes], path: Path) -> None:
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as output:
        output.executescript(f"PRAGMA journal_mode = OFF; PRAGMA user_version = {FORMAT}; {SCHEMA}")
        duplicates = count(database, "SELECT count(*) FROM keys")
        subjects: list[int] = []
        for split, condition in _SPLIT_CONDITIONS.items():
            chosen = f"FROM {_KEPT} WHERE {condition}"
            rows = database.execute(f"SELECT row {chosen} ORDER BY kept.rowid", thresholds)
            duplicates -= _copy(database, rows, output, split)
            subjects += database.execute(f"SELECT count(DISTINCT person) {chosen}", thresholds).fetchone()
        if duplicates:
            in_a_split = f"SELECT person FROM {_KEPT} WHERE {' OR '.join(_SPLIT_CONDITIONS.values())}"
            query = f"SELECT min(row) FROM keys WHERE person NOT IN ({in_a_split}) GROUP BY person"
            _copy(database, database.execute(query, thresholds), output, "dropped")
        output.execute("INSERT INTO counts VALUES (?, ?, ?)", (duplicates, *subjects[:2]))
        output.commit()


def _copy(database: sqlite3.Connection, rows: sqlite3.Cursor, output: sqlite3.Connection, table: str) -> int:
    values = ((position, *to_columns(fetch(database, row))) for position, (row,) in enumerate(rows))
    return output.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?)", values).rowcount
