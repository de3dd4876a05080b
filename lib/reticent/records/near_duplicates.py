"""Drops records that nearly repeat another, by the Jaccard similarity of their five-word shingles."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from datasketch import MinHash, MinHashLSH

from reticent.normalization import fold
from reticent.records.staging import fetch

_SHINGLE_WORDS = 5
_HASHES = 128
_MAX_MISS_RATE = 0.02  # the chance, at most, that a pair exactly at the threshold is never compared


def drop_near_duplicates(database: sqlite3.Connection, threshold: float, *, within_subjects: bool) -> None:
    """Of each set of near-copies in the table `kept`, the first stays. Memory grows with the records."""
    scope = "person" if within_subjects else "NULL"
    rows = database.execute(f"SELECT {scope}, row, rowid FROM kept ORDER BY 1, rowid").fetchall()
    for _, group in groupby(rows, itemgetter(0)):
        if len(places := {row: place for _, row, place in group}) > 1:
            for row in _near_duplicates(database, places, threshold):
                database.execute("DELETE FROM kept WHERE rowid = ?", (places[row],))


def _near_duplicates(database: sqlite3.Connection, rows: Iterable[int], threshold: float) -> Iterator[int]:
    def shingles(row: int) -> set[bytes]:
        words = fold(fetch(database, row).content).encode().split()
        return {
            b" ".join(words[at : at + _SHINGLE_WORDS])
            for at in range(max(len(words) - _SHINGLE_WORDS, 0) + 1)
        }

    # Hashes only propose pairs, so bands are as wide as still finds nearly all of them.
    width = max(n for n in range(1, 65) if (1 - threshold**n) ** (_HASHES // n) <= _MAX_MISS_RATE)
    index, blank = MinHashLSH(num_perm=_HASHES, params=(_HASHES // width, width)), MinHash(_HASHES)
    for row in rows:
        own, sketch = shingles(row), blank.copy()
        sketch.update_batch(own)
        others = map(shingles, index.query(sketch))
        if any(len(own & other) >= threshold * len(own | other) for other in others):
            yield row
        else:
            index.insert(row, sketch)
