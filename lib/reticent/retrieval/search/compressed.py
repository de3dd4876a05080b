"""The compressed index: one bit a dimension in memory, and the nearest codes scored exactly from disk.

A code is the signs of a vector after a fixed rotation, so the share of bits in which two codes differ
estimates their angle (Charikar, 2002). Nothing is trained: no passage shapes another's code.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from reticent.retrieval.binding import Vectors
from reticent.retrieval.search.ranker import Rows, Scope, Scored, grow, inner_products
from reticent.retrieval.store.extents import Extent, ExtentFile

_native: Any = faiss  # its stubs leave out the functions on pointers

Codes = NDArray[np.uint64]

_MIN_BITS = 512
_SHORTLIST = 400  # and _EACH more for each of the k
_PER_HIT = 10
_SAMPLE_STRIDE = 64
_COARSE = 8  # times as many pass the scan, which reads only the first half of each code


class CompressedRanker:
    """Shortlists by Hamming distance, on half of each code and then on all, and scores those exactly."""

    def __init__(self, file: ExtentFile) -> None:
        self._file = file
        self._rotation = _rotation(file.dimensions)
        self._first, self._second = (
            np.zeros((0, self._rotation.shape[1] // 128), np.uint64) for _ in range(2)
        )
        self._starts = np.zeros(0, np.int64)
        self._distances = np.zeros(0, np.int32)  # kept, since fresh pages for each query are slow

    def put(self, rows: Rows, extents: Sequence[Extent]) -> None:
        starts = [start for start, _ in extents]
        for table in (self._first, self._second, self._starts, self._distances):
            grow(table, rows)
        codes = self._encode(self._file.vectors(starts))
        self._first[rows], self._second[rows], self._starts[rows] = codes[:, 0], codes[:, 1], starts

    def drop(self, rows: Rows, extents: Sequence[Extent]) -> None:
        self._first[rows] = self._second[rows] = self._distances[rows] = 0

    def rank(self, queries: Sequence[str], vectors: Vectors, scope: Scope, k: int) -> Iterator[Scored]:
        count = _SHORTLIST + _PER_HIT * k
        for query, (first, second) in zip(vectors, self._encode(vectors), strict=True):
            rows = self._coarse(first, scope, _COARSE * count)
            if len(rows) > count:
                halves = (
                    np.bitwise_count(self._first.take(rows, axis=0) ^ first),
                    np.bitwise_count(self._second.take(rows, axis=0) ^ second),
                )
                distances = np.add(*halves).sum(axis=1)
                rows = rows[distances <= np.partition(distances, count)[count]]
            yield rows, inner_products(self._file.vectors(self._starts[rows].tolist()), query)

    def _coarse(self, code: Codes, scope: Scope, count: int) -> Rows:
        """The rows in scope within the least radius that holds `count`. All ties pass, in any order."""
        allowed = scope.mask()
        if scope.count <= count:
            return np.flatnonzero(allowed)
        pointer, distances = _native.swig_ptr, self._distances[: scope.rows]
        codes = pointer(code.view(np.uint8)), pointer(self._first.view(np.uint8))
        _native.hammings(*codes, 1, scope.rows, code.nbytes, pointer(distances))
        # A sample gives a radius that is likely too wide. It decides the work, and not the result.
        radius = int(np.quantile(distances[::_SAMPLE_STRIDE], min(1, 1.5 * count / scope.count)))
        while len(rows := np.flatnonzero((distances <= radius) & allowed)) < count:
            radius += 4
        near = distances[rows]
        return rows.compress(near <= np.partition(near, count - 1)[count - 1])

    def _encode(self, vectors: Vectors) -> Codes:
        """[vectors, 2 halves, words]. In whole numbers, which float32 adds exactly in any batch."""
        largest = np.abs(vectors).max(axis=1, keepdims=True).clip(min=1e-30)
        levels = np.rint(vectors / largest * np.float32(2**23 // vectors.shape[1]))
        return np.packbits(levels @ self._rotation > 0, axis=1).view(np.uint64).reshape(len(vectors), 2, -1)


def _rotation(dimensions: int) -> Vectors:
    """[dimensions, bits] of ±1: rows of a Hadamard matrix, picked and signed by a fixed draw."""
    bits = max(_MIN_BITS, 1 << (dimensions - 1).bit_length())
    draws = np.frombuffer(hashlib.shake_256(b"reticent rotation").digest(8 * bits), "<i8")
    rows = np.argsort(draws)[:dimensions, None]  # the first rows would repeat their columns
    return np.where((np.bitwise_count(rows & np.arange(bits)) ^ draws[rows]) & 1, -1, 1).astype(np.float32)
