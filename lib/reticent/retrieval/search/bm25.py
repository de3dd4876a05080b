"""Okapi BM25, with Lucene's idf. Every statistic is taken over the caller's passages alone.

Over the whole index, a score would tell how many passages that the caller may not read hold a word.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from reticent.retrieval.binding import Vectors
from reticent.retrieval.search.ranker import Postings, Rows, Scope, Scored, grow
from reticent.retrieval.store.extents import Extent, ExtentFile
from reticent.retrieval.words import terms

K1, B = 1.2, 0.75


class Bm25Ranker:
    """Ranks by shared words. It needs no encoder."""

    def __init__(self, file: ExtentFile, language: str) -> None:
        self._file, self._terms = file, partial(terms, language=language)
        self._postings = Postings()
        self._lengths = np.zeros(0, np.int64)

    def put(self, rows: Rows, extents: Sequence[Extent]) -> None:
        grow(self._lengths, rows)
        for row, extent in zip(rows.tolist(), extents, strict=True):
            found = self._terms(self._file.passage(extent).content)
            self._postings.add(row, found)
            self._lengths[row] = len(found)

    def drop(self, rows: Rows, extents: Sequence[Extent]) -> None:
        contents = (self._file.passage(extent).content for extent in extents)
        self._postings.remove(rows, (term for content in contents for term in self._terms(content)))
        self._lengths[rows] = 0

    def rank(self, queries: Sequence[str], vectors: Vectors, scope: Scope, k: int) -> Iterator[Scored]:
        """Only passages that share a word with the query."""
        allowed = scope.mask()
        mean_length = int(self._lengths[: scope.rows][allowed].sum()) / scope.count
        for query in queries:
            scores = np.zeros(scope.rows)
            for term, repeats in Counter(self._terms(query)).items():
                listed = self._postings.of(term)
                rows, counts = np.unique(listed[allowed[listed]], return_counts=True)
                idf = math.log(1 + (scope.count - len(rows) + 0.5) / (len(rows) + 0.5))
                damping = K1 * (1 - B + B * self._lengths[rows] / mean_length)
                scores[rows] += repeats * idf * counts * (K1 + 1) / (counts + damping)
            matched = np.flatnonzero(scores)
            yield matched, scores[matched]
