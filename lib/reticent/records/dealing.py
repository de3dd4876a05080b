"""Deals one file's subjects among the silos of a simulation."""

import hashlib
import heapq
import json
import logging
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path

from reticent.errors import InputError
from reticent.records.record import Record
from reticent.records.staging import count, fetch, staged, workspace

log = logging.getLogger(__name__)


def deal(records: Iterable[Record], paths: Sequence[Path], *, deduplicate: bool) -> list[int]:
    """Writes whole subjects to JSON Lines files of near-equal length, and returns the lengths."""
    if not paths or len(set(paths)) < len(paths):
        raise InputError("records are dealt to one or more silos, each with a file of its own")
    with (
        workspace(paths[0].parent) as scratch,
        staged(
            records, scratch, lambda name: hashlib.sha256(name).digest(), deduplicate=deduplicate
        ) as database,
    ):
        counts = _assign(database, len(paths))
        for silo, path in enumerate(paths):
            _write(database, silo, path)
        if duplicates := count(database, "SELECT count(*) FROM keys") - sum(counts):
            log.warning("dropped %d duplicate record(s)", duplicates)
    return counts


def _assign(database: sqlite3.Connection, silos: int) -> list[int]:
    """Largest subject first, each to the silo that has least."""
    database.execute("BEGIN")
    database.execute("CREATE TABLE hands (person BLOB PRIMARY KEY, silo INTEGER) WITHOUT ROWID")
    loads = [(0, silo) for silo in range(silos)]
    for person, size in database.execute("SELECT person, count(*) FROM kept GROUP BY 1 ORDER BY 2 DESC, 1"):
        load, silo = loads[0]
        heapq.heapreplace(loads, (load + size, silo))
        database.execute("INSERT INTO hands VALUES (?, ?)", (person, silo))
    database.execute("COMMIT")
    if (subjects := count(database, "SELECT count(*) FROM hands")) < silos:
        raise InputError(
            f"{subjects} subject(s) cannot be dealt to {silos} silos; check --subject, or use fewer"
        )
    return [load for load, _ in sorted(loads, key=lambda pair: pair[1])]


def _write(database: sqlite3.Connection, silo: int, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    partial.touch(mode=0o600)
    try:
        with partial.open("w", encoding="utf-8") as file:
            query = "SELECT row FROM kept JOIN hands USING (person) WHERE silo = ? ORDER BY kept.rowid"
            for (row,) in database.execute(query, (silo,)):
                fields = dict(zip(("id", "subject", "text"), fetch(database, row), strict=True))
                file.write(json.dumps(fields, ensure_ascii=False) + "\n")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
