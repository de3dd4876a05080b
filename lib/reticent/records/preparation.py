"""Drops duplicates, and holds out whole subjects by a keyed hash.

A subject is held out if HMAC-SHA256(key, subject), read as a fraction of 2^256, is below a threshold.
"""

import hmac
import logging
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from fractions import Fraction
from pathlib import Path

from reticent.errors import InputError
from reticent.records.external_sort import DuplicateKey, count, fetch, staged, workspace
from reticent.records.prepared import FILE, FORMAT, SCHEMA, Prepared
from reticent.records.record import Record, to_columns
from reticent.settings.job import Unit
from reticent.storage.files import sync

log = logging.getLogger(__name__)

_DEFAULT_SHARE = 0.1
_MIN_HELD_OUT = 100
_EXPECTED_HELD_OUT = 125  # where the count is left to chance: 100 is 2.2 deviations below
_VALIDATION_SHARE = 0.1  # of what the hold-out leaves

# A text is held out only if all who have it are. Were one of them trained on, it would be a member.
_LAST_OWNERS = """
CREATE TABLE texts (fingerprint BLOB PRIMARY KEY, first_owner BLOB, last_owner BLOB) WITHOUT ROWID;
INSERT INTO texts SELECT fingerprint, min(person), max(person) FROM kept GROUP BY fingerprint;
"""
_KEPT = "kept JOIN texts USING (fingerprint)"
_SPLITS = {
    "train": "person >= :trained",
    "held_out": "last_owner < :held",
    "validation": "first_owner >= :held AND last_owner < :trained",
}
_DUPLICATE_KEYS = {
    None: DuplicateKey.ALL,
    "subject": DuplicateKey.OF_A_SUBJECT,
    "record": DuplicateKey.IDENTICAL_OF_A_SUBJECT,
}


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
) -> Prepared:
    """Writes the sides into `folder`, replacing an earlier preparation in one step.

    `holdout` is each subject's chance of being held out. None means a tenth, raised until 100 subjects are
    held out, but never past half of them; a subject's side then depends on the other subjects. A
    function gives that chance once the records have been read.
    With the `unit` of differential privacy, what is trained on of one unit depends on no other unit.
    `near_duplicates` is the similarity from which a record is dropped for an earlier one. Where records are
    `equal_by_chance`, as a table's rows are, none is a copy of another.
    """
    if unit and (holdout is None or (near_duplicates and unit == "record")):
        raise ValueError("under differential privacy, no unit's fate may depend on another unit")
    if len(key) < 16:
        raise ValueError("the hold-out key must be a secret of at least 16 bytes")
    if isinstance(holdout, float | int) and not 0 <= holdout < 1:
        raise InputError("holdout must be at least 0 and below 1")

    def subject_hash(subject: bytes) -> bytes:
        return hmac.digest(key, subject, "sha256")

    duplicate_key = _DUPLICATE_KEYS[unit] if deduplicate and not equal_by_chance else DuplicateKey.NONE
    with workspace(folder) as scratch, staged(records, scratch, subject_hash, duplicate_key) as database:
        folder.chmod(0o700)
        if near_duplicates:
            from reticent.records.near_duplicates import drop_near_duplicates

            drop_near_duplicates(database, near_duplicates, within_subjects=unit is not None)
        if equal_by_chance:
            database.execute("UPDATE kept SET fingerprint = row")
        database.executescript(_LAST_OWNERS)
        holdout = holdout() if callable(holdout) else holdout
        held = _default_threshold(database) if holdout is None else _threshold(holdout)
        share = int.from_bytes(held[:8]) / 2**64
        trained = _threshold(share + _VALIDATION_SHARE * (1 - share)) if validation else held
        _write(database, {"held": held, "trained": trained}, scratch / FILE)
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


def fixed_holdout(size: int) -> float:
    """The default hold-out, from the declared size alone."""
    return min(max(_DEFAULT_SHARE, _EXPECTED_HELD_OUT / size), 0.5)


def _threshold(share: float) -> bytes:
    return min(int(Fraction(share) * 2**256), 2**256 - 1).to_bytes(32)


def _default_threshold(database: sqlite3.Connection) -> bytes:
    """Counted in subjects, as the audit's bounds are."""

    def nth(column: str, index: int) -> bytes:
        query = f"SELECT min({column}) FROM {_KEPT} GROUP BY person ORDER BY 1 LIMIT 1 OFFSET ?"
        found = database.execute(query, (index,)).fetchone()
        return bytes(found[0]) if found else b"\xff" * 32

    just_enough = nth("last_owner", _MIN_HELD_OUT - 1) + b"\0"  # the least value above that hash
    half = nth("person", count(database, "SELECT count(DISTINCT person) FROM kept") // 2)
    return min(max(_threshold(_DEFAULT_SHARE), just_enough), half)


def _write(database: sqlite3.Connection, thresholds: dict[str, bytes], path: Path) -> None:
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as output:
        output.executescript(f"PRAGMA journal_mode = OFF; PRAGMA user_version = {FORMAT}; {SCHEMA}")
        duplicates = count(database, "SELECT count(*) FROM keys")
        subjects: list[int] = []
        for split, condition in _SPLITS.items():
            chosen = f"FROM {_KEPT} WHERE {condition}"
            rows = database.execute(f"SELECT row {chosen} ORDER BY kept.rowid", thresholds)
            values = ((position, *to_columns(fetch(database, row))) for position, (row,) in enumerate(rows))
            duplicates -= output.executemany(
                f"INSERT INTO {split} VALUES (?, ?, ?, ?, ?, ?)", values
            ).rowcount
            subjects += database.execute(f"SELECT count(DISTINCT person) {chosen}", thresholds).fetchone()
        output.execute("INSERT INTO counts VALUES (?, ?, ?)", (duplicates, *subjects[:2]))
        output.commit()
