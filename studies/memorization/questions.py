"""Three sets of medical questions as plain texts to train on, and the benchmarks."""

import csv
import gzip
import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from studies.harness import Json, data_file, write_rows


@cache
def question_sets(abstracts: bool) -> Mapping[str, Sequence[str]]:
    """Each text once. None is in a benchmark."""
    with data_file("medmcqa/medmc_qa_train.json").open(encoding="utf-8") as file:
        exams = [json.loads(line)["instances"] for line in file]
    with gzip.open(data_file("medical_meadow/medical_meadow_small.json.gz")) as packed:
        cards = json.load(packed)
    sets = {
        "medmcqa": [_exam(one["input"], one["output"]) for one in exams],
        "pubmedqa": [_finding(one, abstracts) for one in _pubmedqa(test=False)],
        "meadow": [f"Question: {one['input']}\nAnswer: {one['output']}" for one in cards],
    }
    return {name: sorted({text.strip() for text in texts}) for name, texts in sets.items()}


def benchmark_flags(name: str, folder: Path) -> list[object]:
    """What `reticent evaluate` needs to read it."""
    if name == "medmcqa":
        return ["--data", data_file("medmcqa/dev.json.gz"), "--first-option", 1]
    if name == "pubmedqa":
        return ["--data", write_rows(folder / "pubmedqa-test.jsonl", _pubmedqa(test=True))]
    if name == "mmlu":
        rows: list[Json] = []
        for path in sorted(data_file("mmlu/test").glob("*.csv")):
            with path.open(encoding="utf-8", newline="") as file:
                rows += csv.DictReader(file)
        return ["--data", write_rows(folder / "mmlu.jsonl", rows), "--first-option", 0]
    files = {"medqa": "medqa/test.jsonl", "medqa-4": "medqa/phrases_no_exclude_test.jsonl.gz"}
    return ["--data", data_file(files[name])]


def _exam(asked: str, answer: str) -> str:
    """In the form in which `reticent evaluate` asks."""
    wording = re.sub(r"\nOption ([A-D]):\s*", r"\n\1. ", asked.removeprefix("QUESTION:").strip())
    return f"Question: {wording}\n{re.sub('[()]', '', answer)}"


def _finding(entry: Json, abstract: bool) -> str:
    lines = ["Abstract: " + "\n".join(entry["CONTEXTS"])] if abstract else []
    lines += [f"Question: {entry['QUESTION']}", f"Answer: {entry['final_decision']}. {entry['LONG_ANSWER']}"]
    return "\n".join(lines)


def _pubmedqa(test: bool) -> list[Json]:
    tested = json.loads(data_file("pubmedqa/test_ground_truth.json").read_bytes())
    with gzip.open(data_file("pubmedqa/ori_pqal.json.gz")) as file:
        return [entry for number, entry in json.load(file).items() if (number in tested) == test]
