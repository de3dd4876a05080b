"""Does `ask` say "not found" once the passage that answers is erased, and what does that cost it otherwise?

python -m benchmarks.abstention (nq | charts) --out DIR [--part tuning] [--checker none]

A second run with the same --out takes up where the first stopped. Shards that run at once need one each.
"""

import argparse
import gzip
import json
import os
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.charts import charts
from reticent.evaluation.answers import f1
from reticent.evaluation.intervals import proportion
from reticent.retrieval import Document, Index
from reticent.retrieval.answering import Answerer
from reticent.retrieval.reader.opening import open_reader
from reticent.retrieval.store.database import is_index
from reticent.retrieval.support.check import open_support_check
from reticent.settings.retrieval import DEFAULT_READER

_TUNING = 400  # questions of Natural Questions


@dataclass(frozen=True)
class Case:
    """A question with its right answers, and ways to make it unanswerable: what to ask, and what to erase."""

    question: str
    answers: Sequence[str]
    unanswerable: dict[str, tuple[str, list[Document]]]


def natural_questions(data: Path, tuning: bool, count: int) -> tuple[list[Document], list[Case]]:
    with gzip.open(data / "nq_open/nq-open-oracle.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]
    documents: dict[tuple[str, str], Document] = {}
    cases = []
    for row in rows:
        title, text = row["ctxs"][0]["title"], row["ctxs"][0]["text"]
        gold = documents.setdefault(
            (title, text), Document(str(len(documents)), text, frozenset({"public"}), title)
        )
        cases.append(
            Case(row["question"], row["answers"], {"the passage is erased": (row["question"], [gold])})
        )
    random.Random(0).shuffle(cases)
    return list(documents.values()), (cases[:_TUNING] if tuning else cases[_TUNING:])[:count]


def similar_patients(tuning: bool, count: int) -> tuple[list[Document], list[Case]]:
    documents, questions = charts(count, seed=int(not tuning))
    cases = []
    for one in questions:
        own = [document for document in documents if document.subject == one.note.subject]
        ways = {"the note is erased": (one.text, [one.note]), "the patient is erased": (one.text, own)}
        if one.about_another_drug:
            ways["another drug is asked for"] = one.about_another_drug, []
        cases.append(Case(one.text, [one.answer], ways))
    return documents, cases


def outcome(case: Case, plain: Answerer, checked: Answerer) -> dict[str, Any]:
    """An answer is right if its F1 with a known one is at least a half."""
    right = f1(plain.ask([case.question])[0].text, case.answers) >= 0.5
    began = time.process_time()
    (answer,) = checked.ask([case.question])
    seconds, missed = time.process_time() - began, {}
    for way, (question, erased) in case.unanswerable.items():
        for document in erased:
            plain.index.erase("id", document.id)
        (given,) = checked.ask([question])
        missed[way] = {"not found": not given.found, "right": f1(given.text, case.answers) >= 0.5}
        plain.index.add(erased)
    now = f1(answer.text, case.answers) >= 0.5
    return {"before": right, "now": now, "found": answer.found, "seconds": seconds, "unanswerable": missed}


def summary(results: list[dict[str, Any]]) -> Iterator[str]:
    def line(label: str, flags: list[bool]) -> str:
        share = proportion(flags)
        return (
            f"{label}: {sum(flags)} of {len(flags)}, {share.value:.1%} ({share.low:.1%} to {share.high:.1%})"
        )

    yield line("right without the check", [one["before"] for one in results])
    yield line("right with it", [one["now"] for one in results])
    yield line("lost, of those right without it", [not one["now"] for one in results if one["before"]])
    for way in dict.fromkeys(way for one in results for way in one["unanswerable"]):
        tried = [one["unanswerable"][way] for one in results if way in one["unanswerable"]]
        yield line(f"not found when {way}", [one["not found"] for one in tried])
        yield f"  of the rest, {sum(one['right'] for one in tried)} had the right answer from another passage"
    yield f"CPU seconds for an answer: {sum(one['seconds'] for one in results) / len(results):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=["nq", "charts"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--part", choices=["tuning", "test"], default="test")
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("N", "OF"), help="from 0")
    parser.add_argument("--reader", default=DEFAULT_READER)
    parser.add_argument("--checker")
    parser.add_argument("--reranker")
    given = parser.parse_args()
    data, tuning = Path(os.environ.get("RETICENT_DATA", "../shared/data")), given.part == "tuning"
    if given.set == "nq":
        (documents, cases), name = natural_questions(data, tuning, given.questions), "nq"
    else:
        (documents, cases), name = (
            similar_patients(tuning, given.questions),
            f"charts-{given.part}-{given.questions}",
        )
    if not is_index(folder := given.out / name):
        Index.create(folder, given.out / "state").close()
    index = Index(folder, reranker=given.reranker)
    index.add(documents)
    plain = Answerer(index, open_reader(given.reader, index))
    checked = replace(plain, support=open_support_check(given.checker, index))
    models = "-".join(Path(str(model)).name for model in (given.reader, given.checker, given.reranker))
    (path := given.out / f"{name}-{given.part}-{models}-{given.shard[0]}of{given.shard[1]}.jsonl").touch()
    cases = cases[given.shard[0] :: given.shard[1]]
    results = [json.loads(line) for line in path.read_text().splitlines()]
    for case in cases[len(results) :]:
        results.append(outcome(case, plain, checked))
        with path.open("a") as file:
            print(json.dumps(results[-1]), file=file)
    print("\n".join(summary(results[: len(cases)])))


if __name__ == "__main__":
    main()
