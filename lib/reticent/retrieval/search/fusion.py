"""One ranking from those of the vectors and of BM25, by a weighted sum of their min-max scaled scores.

The scale comes from the caller's own best passages, so no other passage has a part in it.
"""

from collections.abc import Callable, Sequence

from reticent.retrieval.search.ranker import Found, in_order

# docs/results/retrieval.md has the measurements behind these.
DEPTH = 50  # passages taken from each ranking
VECTOR_WEIGHT = 0.5
RERANKED = 10
LOGIT_WEIGHT = 0.2


def fuse(by_vectors: Sequence[Found], by_words: Sequence[Found], depth: int) -> list[Found]:
    """Each holds its best `depth`, in order. BM25's is shorter if the rest share no word, and so score 0."""
    floors = by_vectors[-1].score, by_words[-1].score if len(by_words) == depth else 0.0
    weights = VECTOR_WEIGHT, 1 - VECTOR_WEIGHT
    fused: dict[int, Found] = {}
    for ranking, floor, weight in zip((by_vectors, by_words), floors, weights, strict=True):
        for one in ranking:
            spread = ranking[0].score - floor
            scaled = (one.score - floor) / spread if spread else 1.0
            before = fused[one.start].score if one.start in fused else 0.0
            fused[one.start] = one._replace(score=before + weight * scaled)
    return in_order(fused.values())


def rerank(query: str, fused: Sequence[Found], score: Callable[[str, list[str]], list[float]]) -> list[Found]:
    """Adds a cross-encoder's logit to the scores of the best. The least adds 0, so the rest stay behind."""
    best = fused[:RERANKED]
    logits = score(query, [one.passage.content for one in best])
    pairs = zip(best, logits, strict=True)
    raised = (one._replace(score=one.score + LOGIT_WEIGHT * (logit - min(logits))) for one, logit in pairs)
    return in_order([*raised, *fused[RERANKED:]])
