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
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reticent.evaluation.answers import exact_match, score_answers
from reticent.evaluation.benchmark_files import Case, read_answers
from reticent.evaluation.intervals import mean
from reticent.evaluation.result import Estimate
from reticent.records.sources.formats import read_table
from reticent.retrieval import Document, Index
from reticent.retrieval.store.database import PassageStore, is_index
from reticent.retrieval.store.extents import Extent

SILOS, STAFF, STARTED = 3, "staff", time.monotonic()
GAINS = (
    ("untrained", "closed-book"),
    ("local", "untrained"),
    ("federated", "untrained"),
    ("federated", "local"),
)

Result = dict[str, Any]  # of `reticent index ask`, for one question


def say(line: str) -> None:
    print(f"{time.monotonic() - STARTED:5.0f} s  {line}", flush=True)


def index_of(cases: list[Case], held_out: list[Case], out: Path) -> Index:
    private = {passage for case in held_out for passage in case.passages}
    passages = dict.fromkeys(passage for case in cases for passage in case.passages)
    index = (
        Index(out / "index")
        if is_index(out / "index")
        else Index.create(out / "index", out / "state", "exact")
    )
    added = index.add(
        Document(str(number), one.text, frozenset({STAFF if one in private else "public"}), one.title)
        for number, one in enumerate(passages)
    )
    say(f"{added.passages:,} passages, of {added.documents:,} paragraphs, {len(private):,} of them private")
    return index


def check_search(index: Index, cases: list[Case], out: Path, k: int) -> None:
    """Against a plain product with every stored vector."""
    store, questions = PassageStore(out / "index"), [case.source for case in cases]
    extents = [Extent(start, size) for live in store.live_extents(4096) for start, size, _ in live]
    names = [(passage.id, passage.part) for passage in map(store.extents.passage, extents)]
    products = (
        index.embedder().queries(questions).astype(float)
        @ store.extents.vectors([e.start for e in extents]).T
    )
    found, same = index.search(questions, [STAFF], 10), 0
    for hits, row in zip(found, products, strict=True):
        best = sorted(zip(-row.round(12), names, strict=True))[:10]
        same += [(hit.id, hit.part) for hit in hits] == [name for _, name in best]
    say(f"exact search's top 10 is brute force's for {same} of {len(cases)} questions")
    gold = [any(h.text in c.passages[0].text for h in hits[:k]) for c, hits in zip(cases, found, strict=True)]
    say(f"the gold paragraph is in the top {k} for {np.mean(gold):.1%}")


def write_questions(path: Path, cases: Iterable[Case]) -> Path:
    path.write_text("".join(json.dumps({"question": c.source, "answer": c.references}) + "\n" for c in cases))
    return path


def reticent(*arguments: object) -> str:
    line = [sys.executable, "-m", "reticent_cli", *map(str, arguments), "--json"]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


def training_commands(arguments: argparse.Namespace, cases: list[Case]) -> dict[str, list[object]]:
    out = arguments.out
    job = {
        "task": "retrieval_qa",
        "model": arguments.model,
        "rounds": arguments.rounds,
        "retrieval": {"passages": arguments.k, "train_query_encoder": not arguments.frozen_encoder},
        "method": {"rank": 16, "alpha": 16},
        "training": {"batch_size": 8, "learning_rate": arguments.learning_rate, "max_length": 256},
    }
    if torch.cuda.is_available():
        job["training"]["pass_tokens"] = 8192
    (out / "job.yaml").write_text(json.dumps(job))
    (out / "site.yaml").write_text("audit: {enforce: false, canaries: 0, holdout: 0}\n")
    shares = [write_questions(out / f"{silo}.jsonl", cases[silo::SILOS]) for silo in range(SILOS)]
    shared = [out / "job.yaml", "--index", out / "index", "--site", out / "site.yaml"]
    silos = [f"--silo=silo-{number}={share}" for number, share in enumerate(shares)]
    commands: dict[str, list[object]] = {
        "federated": ["simulate", *silos],
        "local": ["train", "--data", shares[0]],
    }
    return {
        name: [*command, *shared, "--state", out / f"state-{name}", "--out", out / name]
        for name, command in commands.items()
    }


def answers_of(name: str, arguments: argparse.Namespace, training: list[object] | None) -> list[Result]:
    out = arguments.out
    if not (kept := out / f"answers-{name}.json").exists():
        if training:
            reticent(*training)
            say(f"{name}: trained")
        reader, k = out / name if training else arguments.model, 0 if name == "closed-book" else arguments.k
        asked = ("--queries", out / "questions.txt", "--groups", STAFF, "-k", k, "--no-abstain")
        kept.write_text(
            reticent("index", "ask", out / "index", *asked, "--reader", reader, "--allow-unenforced")
        )
    return list(json.loads(kept.read_text())["results"])


def shown(figure: Estimate, sign: str = "") -> str:
    return f"{figure.value:{sign}.1%} ({figure.low:{sign}.1%} to {figure.high:{sign}.1%})"


def report(name: str, results: list[Result], cases: list[Case], right: dict[str, list[bool]]) -> None:
    """With each paired gain that these results complete."""
    answers, golds = [result["answer"] for result in results], [case.references for case in cases]
    right[name] = list(map(exact_match, answers, golds))
    found = [
        any(passage["text"] in case.passages[0].text for passage in result["passages"])
        for case, result in zip(cases, results, strict=True)
    ]
    figures = "  ".join(f"{key} {shown(one)}" for key, one in score_answers(answers, golds).items())
    say(f"{name}, {len(cases)} questions:  {figures}  gold paragraph read {np.mean(found):.1%}")
    for better, worse in GAINS:
        if name in (better, worse) and {better, worse} <= right.keys():
            gain = mean(np.subtract(right[better], right[worse], dtype=float).tolist())
            say(f"{better} minus {worse}, in exact match, paired: {shown(gain, '+')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--held-out", type=int, default=1000)
    parser.add_argument("--train", type=int, default=550, help="questions at each silo")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, default=5e-4)
    parser.add_argument("--frozen-encoder", action="store_true", help="train the reader alone")
    parser.add_argument("-k", type=int, default=3)
    parser.add_argument("--corpus", type=int, help="index only this many questions' paragraphs")
    parser.add_argument("--at-once", type=int, help="readers; by default all on a GPU, and one on a CPU")
    arguments = parser.parse_args()
    out = arguments.out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    gpu = torch.cuda.is_available()
    say(f"on {torch.cuda.get_device_name() if gpu else 'the CPU'}")
    cases = read_answers(read_table(arguments.data))
    random.Random(0).shuffle(cases)
    cases = cases[: arguments.corpus]
    held_out, rest = cases[: arguments.held_out], cases[arguments.held_out :]
    check_search(index_of(cases, held_out, out), held_out, out, arguments.k)
    (out / "questions.txt").write_text("".join(f"{case.source}\n" for case in held_out), encoding="utf-8")
    readers: dict[str, list[object] | None] = {"untrained": None, "closed-book": None}
    if arguments.train:
        readers |= training_commands(arguments, rest[: SILOS * arguments.train])
    right: dict[str, list[bool]] = {}
    with ThreadPoolExecutor(arguments.at_once or (len(readers) if gpu else 1)) as pool:
        names = {pool.submit(answers_of, name, arguments, readers[name]): name for name in readers}
        for done in as_completed(names):
            report(names[done], done.result(), held_out, right)


if __name__ == "__main__":
    main()
