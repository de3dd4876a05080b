"""Raffle on Natural Questions: closed-book, with retrieval, trained at one silo, and trained by three.

python benchmarks/retrieval_qa.py nq-open-oracle.jsonl.gz --out DIR

The held-out questions' gold passages are private, so no training sees them. The audit is waived: the data is
public. A second run with the same --out takes up where the first stopped.
"""

import argparse
import json
import random
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from reticent.evaluation.answers import exact_match, score_answers
from reticent.evaluation.intervals import mean
from reticent.evaluation.reference_files import Case, read_answers
from reticent.records import read_table
from reticent.retrieval import Document, Index
from reticent.retrieval.answering import Answerer
from reticent.retrieval.extents import Extent
from reticent.retrieval.readers import open_reader
from reticent.retrieval.store import Store, is_index

SILOS, STAFF, ANSWER_TOKENS = 3, "staff", 16


def index_of(cases: list[Case], held_out: list[Case], out: Path) -> Index:
    private = {passage for case in held_out for passage in case.passages}
    passages = dict.fromkeys(passage for case in cases for passage in case.passages)
    index = Index(out / "index") if is_index(out / "index") else Index.create(out / "index", out / "state")
    added = index.add(
        Document(str(number), one.text, frozenset({STAFF if one in private else "public"}), one.title)
        for number, one in enumerate(passages)
    )
    print(f"{added.passages:,} passages, of {added.documents:,} paragraphs, {len(private):,} of them private")
    return index


def check_search(index: Index, cases: list[Case], out: Path, k: int) -> None:
    """Against a plain product with every stored vector."""
    store, questions = Store(out / "index"), [case.source for case in cases]
    extents = [Extent(start, size) for slots in store.slots(4096) for start, size, _ in slots]
    names = [(passage.id, passage.part) for passage in map(store.extents.passage, extents)]
    products = (
        index.embedder().queries(questions).astype(float)
        @ store.extents.vectors([e.start for e in extents]).T
    )
    found, same = index.search(questions, [STAFF], 10), 0
    for hits, row in zip(found, products, strict=True):
        best = sorted(zip(-row.round(12), names, strict=True))[:10]
        same += [(hit.id, hit.part) for hit in hits] == [name for _, name in best]
    print(f"exact search's top 10 is brute force's for {same} of {len(cases)} questions")
    gold = [any(h.text in c.passages[0].text for h in hits[:k]) for c, hits in zip(cases, found, strict=True)]
    print(f"the gold paragraph is in the top {k} for {np.mean(gold):.1%}")


def write_questions(path: Path, cases: Iterable[Case]) -> Path:
    path.write_text("".join(json.dumps({"question": c.source, "answer": c.references}) + "\n" for c in cases))
    return path


def train(arguments: argparse.Namespace, cases: list[Case]) -> None:
    out = arguments.out
    job = {
        "task": "retrieval_qa",
        "model": arguments.model,
        "rounds": arguments.rounds,
        "retrieval": {"passages": arguments.k},
        "method": {"rank": 16, "alpha": 16},
        "training": {"batch_size": 8, "learning_rate": arguments.learning_rate, "max_length": 192},
    }
    (out / "job.yaml").write_text(json.dumps(job))
    (out / "site.yaml").write_text("audit: {enforce: false, canaries: 0, holdout: 0}\n")
    shares = [write_questions(out / f"{silo}.jsonl", cases[silo::SILOS]) for silo in range(SILOS)]
    shared = [
        out / "job.yaml",
        "--index",
        out / "index",
        "--site",
        out / "site.yaml",
        "--state",
        out / "state",
    ]
    silos = [f"--silo=silo-{number}={share}" for number, share in enumerate(shares)]
    for command in (
        ["train", "--data", shares[0], "--out", out / "local"],
        ["simulate", *silos, "--out", out / "federated"],
    ):
        line = [sys.executable, "-m", "reticent_cli", *map(str, command + shared)]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--held-out", type=int, default=500)
    parser.add_argument("--train", type=int, default=128, help="questions at each silo")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("-k", type=int, default=3)
    parser.add_argument("--corpus", type=int, help="index only this many questions' paragraphs")
    arguments = parser.parse_args()
    out = arguments.out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    cases = read_answers(read_table(arguments.data))
    random.Random(0).shuffle(cases)
    cases = cases[: arguments.corpus]
    held_out, rest = cases[: arguments.held_out], cases[arguments.held_out :]
    index = index_of(cases, held_out, out)
    check_search(index, held_out, out, arguments.k)
    questions, golds = [case.source for case in held_out], [case.references for case in held_out]
    right: dict[str, list[bool]] = {}

    def evaluate(name: str, model: str, k: int) -> None:
        if not (kept := out / f"answers-{name}.json").exists():
            answerer = Answerer(index, open_reader(model, index, allow_unenforced=True), [STAFF], k)
            kept.write_text(json.dumps([answer.text for answer in answerer.ask(questions, ANSWER_TOKENS)]))
        answers = json.loads(kept.read_text())
        right[name] = list(map(exact_match, answers, golds))
        figures = score_answers(answers, golds)
        if "untrained" in right and name != "untrained":
            figures["gain"] = mean(np.subtract(right[name], right["untrained"], dtype=float).tolist())
        shown = (f"{key} {one.value:.1%} ({one.low:.1%} to {one.high:.1%})" for key, one in figures.items())
        print(f"{name:<12} {len(answers)} questions:  {'  '.join(shown)}", flush=True)

    evaluate("closed-book", arguments.model, 0)
    evaluate("untrained", arguments.model, arguments.k)
    if arguments.train:
        train(arguments, rest[: SILOS * arguments.train])
        for run in ("local", "federated"):
            evaluate(run, str(out / run), arguments.k)


if __name__ == "__main__":
    main()
