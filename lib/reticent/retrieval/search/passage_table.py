"""The index in memory: a row for each passage, each group's rows, and a ranker. It holds no text."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from reticent.retrieval.binding import Vectors
from reticent.retrieval.documents import PUBLIC, Passage
from reticent.retrieval.search.bm25 import Bm25Ranker
from reticent.retrieval.search.compressed import CompressedRanker
from reticent.retrieval.search.exact import ExactRanker
from reticent.retrieval.search.ranker import Postings, Ranker, Rows, Scope, Scored, grow
from reticent.retrieval.store.database import TAG_BYTES, Change, LiveExtent, PassageStore
from reticent.retrieval.store.extents import Extent
from reticent.settings.retrieval import SearchMethod

_RANKERS = {"exact": ExactRanker, "compressed": CompressedRanker, "bm25": Bm25Ranker}
_LOAD_BATCH = 2048
_FREE = -1

Found = tuple[Passage, float, int]  # with its score, and the start of its extent


class PassageTable:
    """Finds the rows that a caller's groups may read, has them ranked, and reads the best from disk."""

    def __init__(self, store: PassageStore, method: SearchMethod) -> None:
        self._store = store
        self._ranker: Ranker = _RANKERS[method](store.extents)  # type: ignore[assignment]
        self._extents = np.zeros((0, 2), np.int64)
        self._rows = 0
        self._free: list[int] = []
        self._groups = Postings()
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
        self, queries: Sequence[str], vectors: Vectors, groups: frozenset[str], k: int
    ) -> list[list[Found]]:
        groups |= {PUBLIC}
        scope = self._scope(groups)
        if not scope.count:
            return [[] for _ in vectors]
        return [self._best(scored, groups, k) for scored in self._ranker.rank(queries, vectors, scope, k)]

    def _best(self, scored: Scored, groups: frozenset[str], k: int) -> list[Found]:
        rows, scores = scored
        if len(rows) > k:
            kept = scores >= np.partition(scores, -k)[-k]
            rows, scores = rows[kept], scores[kept]
        file = self._store.extents
        pairs = zip(self._extents_at(rows), scores.tolist(), strict=True)
        found = [(file.passage(extent), score, extent.start) for extent, score in pairs]
        # Each passage carries its own readers, in case the two files come from different backups.
        if any(groups.isdisjoint(passage.readers) for passage, _, _ in found):
            raise file.damaged()
        # Ties go by id, since the order of rows depends on what else the index has held.
        return sorted(found, key=lambda one: (-one[1], one[0].id, one[0].part))[:k]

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
        self._ranker.put(rows, self._extents_at(rows))

    def _drop(self, live: Sequence[LiveExtent]) -> None:
        rows = np.flatnonzero(np.isin(self._extents[: self._rows, 0], [start for start, _, _ in live]))
        self._ranker.drop(rows, self._extents_at(rows))
        self._groups.remove(rows, (tag for _, _, readers in live for tag in _tags(readers)))
        self._extents[rows] = _FREE
        self._free += rows.tolist()


def _tags(readers: bytes) -> list[bytes]:
    return [readers[at : at + TAG_BYTES] for at in range(0, len(readers), TAG_BYTES)]
