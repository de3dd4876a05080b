"""Recall at 3 on long documents, and the cost of a query, for each way of searching.

python -m benchmarks.passage_search --out DIR [--part tuning] [--encoder MODEL] [--passage-tokens N]

A second run with the same --out takes up where the first stopped.
"""

import argparse
import json
import os
import random
import time
from pathlib import Path

from benchmarks.long_documents import SETS, Question
from reticent.retrieval import Index
from reticent.retrieval.encoder import DualEncoder
from reticent.retrieval.store.database import is_index
from reticent.settings.retrieval import (
    DEFAULT_ENCODER,
    DEFAULT_RERANKER,
    NO_MODEL,
    PASSAGE_TOKENS,
    SearchMethod,
)

K = 3
WAYS: dict[str, tuple[SearchMethod, str]] = {
    "BM25": ("bm25", NO_MODEL),
    "vectors": ("exact", NO_MODEL),
    "hybrid": ("hybrid", NO_MODEL),
    "hybrid, reranked": ("hybrid", DEFAULT_RERANKER),
}


def measure(index: Index, questions: list[Question]) -> dict[str, float]:
    index.search(["which loads the index and its models"])
    began = time.process_time()
    found = [index.search([question.text], k=K)[0] for question in questions]
    seconds = time.process_time() - began
    pairs = zip(questions, found, strict=True)
    answered = sum(any(question.is_answered_by(hit.id, hit.text) for hit in hits) for question, hits in pairs)
    return {"questions": len(questions), "answered": answered, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--part", choices=["tuning", "test"], default="test")
    parser.add_argument("--questions", type=int, default=200, help="of each set")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--prefixes", nargs=2, metavar=("QUERY", "PASSAGE"), default=(None, None))
    parser.add_argument("--passage-tokens", type=int, default=PASSAGE_TOKENS)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    given = parser.parse_args()
    data = Path(os.environ.get("RETICENT_DATA", "../shared/data"))
    encoder = DualEncoder(given.encoder, query_prefix=given.prefixes[0], passage_prefix=given.prefixes[1])
    out = given.out / f"{given.part}-{Path(given.encoder).name}-{given.passage_tokens}"
    for name, corpus in SETS.items():
        documents, questions = corpus(data, given.part)
        questions = random.Random(0).sample(questions, min(given.questions, len(questions)))
        if not is_index(folder := out / name):
            Index.create(folder, out / "state", embedder=encoder, passage_tokens=given.passage_tokens)
        passages = Index(folder).add(documents).passages
        print(
            f"{name}: {len(documents)} documents, {passages:,} passages, {len(questions)} questions",
            flush=True,
        )
        for way in given.ways:
            if not (path := out / f"{name}-{way}-{given.questions}.json").exists():
                method, reranker = WAYS[way]
                path.write_text(
                    json.dumps(measure(Index(folder, method=method, reranker=reranker), questions))
                )
            result = json.loads(path.read_text())
            recall, cost = (result[key] / result["questions"] for key in ("answered", "seconds"))
            print(f"  {way:18} recall at {K}: {recall:6.1%}  {1000 * cost:5.0f} CPU ms a query", flush=True)


if __name__ == "__main__":
    main()
