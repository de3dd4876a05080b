"""What the ways of searching share. All of it is in memory, and is rebuilt from passages.bin."""

from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from reticent.retrieval.binding import Vectors
from reticent.retrieval.documents import Passage
from reticent.retrieval.store.extents import Extent

Rows = NDArray[np.int64]

Scored = tuple[Rows, NDArray[np.float64]]


class Found(NamedTuple):
    """A passage that was ranked."""

    passage: Passage
    score: float
    start: int  # of its extent


def in_order(found: Iterable[Found]) -> list[Found]:
    """Ties go by id, since the order of rows depends on what else the index has held."""
    return sorted(found, key=lambda one: (-one.score, one.passage.id, one.passage.part))


class Postings:
    """An inverted index: the rows that have each key, which is a group, a word or a value of the metadata."""

    def __init__(self) -> None:
        self._rows: dict[Hashable, array[int]] = {}

    def add(self, row: int, keys: Iterable[Hashable]) -> None:
        """A key that repeats lists the row as many times."""
        for key in keys:
            if (rows := self._rows.get(key)) is None:
                rows = self._rows[key] = array("i")
            rows.append(row)

    def remove(self, rows: Rows, keys: Iterable[Hashable]) -> None:
        """A key that no other row has is forgotten."""
        for key in set(keys):
            listed = self.of(key)
            if (kept := listed[~np.isin(listed, rows)]).size:
                self._rows[key] = array("i", kept.tobytes())
            else:
                del self._rows[key]

    def of(self, key: Hashable) -> NDArray[np.intc]:
        return np.array(self._rows.get(key, ()), np.intc)


@dataclass(frozen=True)
class Scope:
    """The rows that one caller may read."""

    bitmap: NDArray[np.uint8]  # as FAISS takes it: row 0 is the lowest bit
    rows: int  # of the whole index
    count: int

    @classmethod
    def of(cls, mask: NDArray[np.bool_]) -> "Scope":
        return cls(np.packbits(mask, bitorder="little"), len(mask), int(np.count_nonzero(mask)))

    def mask(self) -> NDArray[np.bool_]:
        return np.unpackbits(self.bitmap, count=self.rows, bitorder="little").view(np.bool_)


class Ranker(Protocol):
    """One way to score the rows of a `PassageTable` against queries."""

    def put(self, rows: Rows, extents: Sequence[Extent]) -> None: ...

    def drop(self, rows: Rows, extents: Sequence[Extent]) -> None:
        """Forgets these rows. Their extents have not been zeroed yet."""

    def rank(self, queries: Sequence[str], vectors: Vectors, scope: Scope, k: int) -> Iterator[Scored]:
        """For each query, its best k rows in scope and all that tie with the last, among any others.

        The best k, and their scores, must depend neither on rows out of scope nor on the rows' order.
        """


def grow(table: NDArray[Any], rows: Rows) -> None:
    """Grows in place, with zeros, so that no second copy of a large table is held or left behind."""
    if (needed := int(rows.max()) + 1) > len(table):
        table.resize((needed + needed // 32, *table.shape[1:]), refcheck=False)


def inner_products(vectors: Vectors, query: Vectors) -> NDArray[np.float64]:
    """Row by row, because the rounding of a matrix product depends on where a row lies."""
    return np.multiply(vectors, query, dtype=np.float64).sum(axis=1)  # type: ignore[no-any-return]
