"""Exact search. FAISS finds candidates in float32, and those few are scored again in float64."""

from collections.abc import Iterator, Sequence
from typing import Any

import faiss
import numpy as np

from reticent.retrieval.binding import Vectors
from reticent.retrieval.search.ranker import Rows, Scope, Scored, grow, inner_products
from reticent.retrieval.store.extents import Extent, ExtentFile

_native: Any = faiss  # its stubs leave out selectors

_EXTRA = 16  # candidates beyond k
_MATMUL_QUERIES = 8  # queries, from which one matrix product beats a scan for each
_BLOCK = 4096  # rows in that product


class ExactRanker:
    """Ranks by inner product, with every vector in memory."""

    def __init__(self, file: ExtentFile) -> None:
        self._file = file
        self._vectors = np.zeros((0, file.dimensions), np.float32)
        self._max_norm = 0.0

    def put(self, rows: Rows, extents: Sequence[Extent]) -> None:
        vectors = self._file.vectors([start for start, _ in extents])
        grow(self._vectors, rows)
        self._vectors[rows] = vectors
        self._max_norm = max(self._max_norm, float(np.linalg.norm(vectors, axis=1).max()))

    def drop(self, rows: Rows, extents: Sequence[Extent]) -> None:
        self._vectors[rows] = 0

    def rank(self, queries: Sequence[str], vectors: Vectors, scope: Scope, k: int) -> Iterator[Scored]:
        first = min(k + _EXTRA, scope.count)
        candidates = self._multiply(vectors, scope, first) if len(vectors) >= _MATMUL_QUERIES else None
        for number, query in enumerate(vectors):
            rows = self._scan(query, scope, first) if candidates is None else candidates[number]
            # A float32 sum of d products is off by at most about d · 2^-24 · |q| · |p|. A row that was left
            # out can beat a candidate by twice that; twice again covers the "about".
            rounding = 4 * len(query) * 2.0**-24 * float(np.linalg.norm(query)) * self._max_norm
            while True:
                scores = inner_products(self._vectors[rows], query)
                if len(rows) == scope.count or np.sort(scores)[-k] > scores.min() + rounding:
                    break
                rows = self._scan(query, scope, min(4 * len(rows), scope.count))
            yield rows, scores

    def _scan(self, query: Vectors, scope: Scope, count: int) -> Rows:
        scores, rows = np.empty(count, np.float32), np.empty(count, np.int64)
        pointer = _native.swig_ptr
        selector = _native.IDSelectorBitmap(len(scope.bitmap), pointer(scope.bitmap))
        sizes = len(query), 1, scope.rows, count
        _native.knn_inner_product(
            pointer(query), pointer(self._vectors), *sizes, pointer(scores), pointer(rows), selector
        )
        return rows

    def _multiply(self, queries: Vectors, scope: Scope, count: int) -> Rows:
        """With a selector, FAISS would give up its matrix product. So it is handed only rows in scope."""
        allowed = np.flatnonzero(scope.mask())
        best = _native.ResultHeap(len(queries), count, keep_max=True)
        for start in range(0, len(allowed), _BLOCK):
            rows = allowed[start : start + _BLOCK]
            contiguous = rows[-1] - rows[0] < len(rows)
            block = self._vectors[rows[0] : rows[-1] + 1] if contiguous else self._vectors.take(rows, axis=0)
            scores = queries @ block.T
            best.add_result_subset(np.arange(len(queries)), scores, rows)
        best.finalize()
        return np.asarray(best.I)
