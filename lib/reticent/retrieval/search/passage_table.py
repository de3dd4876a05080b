"""The index in memory: a row for each passage, each group's rows, and the rankers. It holds no text."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from reticent.retrieval.binding import Vectors
from reticent.retrieval.documents import PUBLIC, Filter, metadata_terms
from reticent.retrieval.search import fusion
from reticent.retrieval.search.bm25 import Bm25Ranker
from reticent.retrieval.search.compressed import CompressedRanker
from reticent.retrieval.search.exact import ExactRanker
from reticent.retrieval.search.ranker import Found, Postings, Ranker, Rows, Scope, Scored, grow, in_order
from reticent.retrieval.store.database import TAG_BYTES, Change, LiveExtent, PassageStore
from reticent.retrieval.store.extents import Extent
from reticent.retrieval.words import NO_STEMMING
from reticent.settings.retrieval import DEFAULT_LANGUAGE, SearchMethod

_LOAD_BATCH = 2048
_FREE = -1


class PassageTable:
    """Finds the rows that a caller's groups may read, has them ranked, and reads the best from disk."""

    def __init__(self, store: PassageStore, method: SearchMethod) -> None:
        self._store, self._rankers = store, _rankers(store, method)
        self._extents = np.zeros((0, 2), np.int64)
        self._rows = 0
        self._free: list[int] = []
        self._groups = Postings()
        self._metadata: Postings | None = None  # read on first use, since that takes every passage
        self._scope = lru_cache(maxsize=64)(self._find_scope)
        for live in store.live_extents(_LOAD_BATCH):
            self._put(live)

    def __len__(self) -> int:
        return self._rows - len(self._free)

    def apply(self, change: Change) -> None:
        """Must be called before the removed extents are zeroed, since BM25 reads their words."""
        self._scope.cache_clear()
        if change.removed:
            self._drop(change.removed)
        if change.added:
            self._put(change.added)

    def search(
        self, queries: Sequence[str], vectors: Vectors, groups: frozenset[str], k: int, only: Filter
    ) -> list[list[Found]]:
        groups |= {PUBLIC}
        scope = self._filtered(self._scope(groups), only)
        if not scope.count:
            return [[] for _ in vectors]
        depth = k if len(self._rankers) == 1 else max(k, fusion.DEPTH)
        rankings = [
            [self._best(scored, groups, depth) for scored in ranker.rank(queries, vectors, scope, depth)]
            for ranker in self._rankers
        ]
        if len(rankings) == 1:
            return rankings[0]
        return [
            fusion.fuse(by_vectors, by_words, depth)[:k]
            for by_vectors, by_words in zip(*rankings, strict=True)
        ]

    def _filtered(self, scope: Scope, only: Filter) -> Scope:
        if not only:
            return scope
        mask = scope.mask()
        if only.subject is not None:
            mask &= np.isin(self._extents[: self._rows, 0], self._store.starts_of(only.subject))
        if only.metadata and self._metadata is None:
            postings = Postings()
            self._add_metadata(postings, np.flatnonzero(self._extents[: self._rows, 0] != _FREE))
            self._metadata = postings
        for term in metadata_terms(only.metadata):
            assert self._metadata is not None
            mask &= np.isin(np.arange(self._rows), self._metadata.of(term))
        return Scope.of(mask)

    def _metadata_at(self, rows: Rows) -> Iterator[list[tuple[str, str]]]:
        return (metadata_terms(self._store.extents.passage(at).metadata) for at in self._extents_at(rows))

    def _add_metadata(self, postings: Postings, rows: Rows) -> None:
        for row, terms in zip(rows.tolist(), self._metadata_at(rows), strict=True):
            postings.add(row, terms)

    def _best(self, scored: Scored, groups: frozenset[str], k: int) -> list[Found]:
        rows, scores = scored
        if len(rows) > k:
            kept = scores >= np.partition(scores, -k)[-k]
            rows, scores = rows[kept], scores[kept]
        file = self._store.extents
        pairs = zip(self._extents_at(rows), scores.tolist(), strict=True)
        found = [Found(file.passage(extent), score, extent.start) for extent, score in pairs]
        # Each passage carries its own readers, in case the two files come from different backups.
        if any(groups.isdisjoint(passage.readers) for passage, _, _ in found):
            raise file.damaged()
        return in_order(found)[:k]

    def _extents_at(self, rows: Rows) -> list[Extent]:
        return [Extent(*extent) for extent in self._extents[rows].tolist()]

    def _find_scope(self, groups: frozenset[str]) -> Scope:
        mask = np.zeros(self._rows, np.bool_)
        for group in groups:
            mask[self._groups.of(self._store.group_tag(group))] = True
        return Scope.of(mask)

    def _put(self, live: Sequence[LiveExtent]) -> None:
        reused = [self._free.pop() for _ in range(min(len(live), len(self._free)))]
        rows = np.array([*reused, *range(self._rows, self._rows + len(live) - len(reused))], np.int64)
        self._rows += len(live) - len(reused)
        grow(self._extents, rows)
        self._extents[rows] = [entry[:2] for entry in live]
        for row, (_, _, readers) in zip(rows.tolist(), live, strict=True):
            self._groups.add(row, _tags(readers))
        for ranker in self._rankers:
            ranker.put(rows, self._extents_at(rows))
        if self._metadata is not None:
            self._add_metadata(self._metadata, rows)

    def _drop(self, live: Sequence[LiveExtent]) -> None:
        rows = np.flatnonzero(np.isin(self._extents[: self._rows, 0], [start for start, _, _ in live]))
        for ranker in self._rankers:
            ranker.drop(rows, self._extents_at(rows))
        if self._metadata is not None:
            self._metadata.remove(rows, chain.from_iterable(self._metadata_at(rows)))
        self._groups.remove(rows, (tag for _, _, readers in live for tag in _tags(readers)))
        self._extents[rows] = _FREE
        self._free += rows.tolist()


def _rankers(store: PassageStore, method: SearchMethod) -> list[Ranker]:
    file, language = store.extents, store.metadata.language
    if method == "bm25":
        return [Bm25Ranker(file, language or NO_STEMMING)]
    if method == "hybrid":
        return [ExactRanker(file), Bm25Ranker(file, language or DEFAULT_LANGUAGE)]
    return [ExactRanker(file) if method == "exact" else CompressedRanker(file)]


def _tags(readers: bytes) -> list[bytes]:
    return [readers[at : at + TAG_BYTES] for at in range(0, len(readers), TAG_BYTES)]
