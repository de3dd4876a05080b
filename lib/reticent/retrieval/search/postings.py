"""The rows that have each key: a group's passages, or a word's."""

from array import array
from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


class Postings:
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
