"""Drops duplicates, and holds out whole subjects by a keyed hash.

A subject is held out if HMAC-SHA256(key, subject), read as a fraction of 2^256, is below a threshold.
"""

import hmac
import logging
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from fractions import Fraction
from pathlib import Path

from reticent.errors import InputError
from reticent.records.prepared import FILE, FORMAT, SCHEMA, Prepared
from reticent.records.record import Record
from reticent.records.staging import count, fetch, staged, workspace
from reticent.storage.files import sync

log = logging.getLogger(__name__)

_DEFAULT_SHARE = 0.1
_LEAST_HELD_OUT = 100

# A text is held out only if all who have it are. Were one of them trained on, it would be a member.
_LAST_OWNERS = """
CREATE TABLE texts (fingerprint BLOB PRIMARY KEY, last_owner BLOB) WITHOUT ROWID;
INSERT INTO texts SELECT fingerprint, max(person) FROM kept GROUP BY fingerprint;
"""
_KEPT = "kept JOIN texts USING (fingerprint)"
_SIDES = {"train": "person >= ?", "held_out": "last_owner < ?"}


def prepare(
    records: Iterable[Record], folder: Path, *, key: bytes, deduplicate: bool, holdout: float | None
) -> Prepared:
    """Writes the two sides into `folder`, replacing an earlier preparation in one step.

    `holdout` is each subject's chance of being held out. None means a tenth, raised until 100 records are
    held out, but never past half of the records; a subject's side then depends on the other subjects.
    """
    if len(key) < 16:
        raise ValueError("the hold-out key must be a secret of at least 16 bytes")
    if holdout is not None and not 0 <= holdout < 1:
        raise InputError("holdout must be at least 0 and below 1")

    def person(subject: bytes) -> bytes:
        return hmac.digest(key, subject, "sha256")

    with workspace(folder) as scratch, staged(records, scratch, person, deduplicate=deduplicate) as database:
        folder.chmod(0o700)
        database.executescript(_LAST_OWNERS)
        threshold = _default_threshold(database) if holdout is None else _threshold(holdout)
        _write(database, threshold, scratch / FILE)
        sync(scratch / FILE)
        (scratch / FILE).replace(folder / FILE)
        sync(folder)
        prepared = Prepared.open(folder)
    if prepared.duplicates:
        log.warning("dropped %d duplicate record(s)", prepared.duplicates)
    return prepared


def declared_size(count: int) -> int:
    """The count to two figures, which is what a site makes public unless it declares a size."""
    step: int = 10 ** max(len(str(count)) - 2, 0)
    return (count + step // 2) // step * step


def _threshold(share: float) -> bytes:
    return int(Fraction(share) * 2**256).to_bytes(32)


def _default_threshold(database: sqlite3.Connection) -> bytes:
    def nth(column: str, index: int) -> bytes:
        query = f"SELECT {column} FROM {_KEPT} ORDER BY {column} LIMIT 1 OFFSET ?"
        found = database.execute(query, (index,)).fetchone()
        return bytes(found[0]) if found else b"\xff" * 32

    just_enough = nth("last_owner", _LEAST_HELD_OUT - 1) + b"\0"  # the least value above that hash
    half = nth("person", count(database, "SELECT count(*) FROM kept") // 2)
    return min(max(_threshold(_DEFAULT_SHARE), just_enough), half)


def _write(database: sqlite3.Connection, threshold: bytes, path: Path) -> None:
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as output:
        output.executescript(f"PRAGMA journal_mode = OFF; PRAGMA user_version = {FORMAT}; {SCHEMA}")
        duplicates = count(database, "SELECT count(*) FROM keys")
        subjects = []
        for side, condition in _SIDES.items():
            chosen = f"FROM {_KEPT} WHERE {condition}"
            rows = database.execute(f"SELECT row {chosen} ORDER BY kept.rowid", (threshold,))
            values = ((position, *fetch(database, row)) for position, (row,) in enumerate(rows))
            duplicates -= output.executemany(f"INSERT INTO {side} VALUES (?, ?, ?, ?)", values).rowcount
            subjects.append(count(database, f"SELECT count(DISTINCT person) {chosen}", threshold))
        output.execute("INSERT INTO counts VALUES (?, ?, ?)", (duplicates, *subjects))
        output.commit()
