"""GLUE, E2E and DART in their authors' formats, as the rows that a job reads."""

import csv
import gzip
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from typing import TextIO, TypeVar

from reticent.errors import InputError
from studies.dp_fine_tuning.settings import SEED
from studies.harness import Json, data_file

T = TypeVar("T")


@dataclass(frozen=True)
class Glue:
    texts: tuple[str, ...]  # columns
    label: str
    labels: tuple[str, ...]
    test_split: str = "dev"


GLUE = {
    "sst2": Glue(("sentence",), "label", ("0", "1")),
    "mnli": Glue(
        ("sentence1", "sentence2"), "gold_label", ("entailment", "neutral", "contradiction"), "dev_matched"
    ),
    "qqp": Glue(("question1", "question2"), "is_duplicate", ("0", "1")),
    "qnli": Glue(("question", "sentence"), "label", ("entailment", "not_entailment")),
}
_E2E = {"train": "trainset", "dev": "devset", "test": "testset_w_refs"}


def labelled(data: str, split: str) -> list[Json]:
    """Rows of `text`, `label` and perhaps `pair`. QQP has a few broken lines, which are left out."""
    glue = GLUE[data]
    with _open(f"{data}/{split}.tsv") as file:
        return [
            dict(zip(("text", "pair"), texts, strict=False)) | {"label": row[glue.label]}
            for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
            if row[glue.label] in glue.labels and all(texts := [row[column].strip() for column in glue.texts])
        ]


def described(data: str, split: str) -> list[Json]:
    """Rows of `prompt` and `response`, one for each reference."""
    if data == "e2e":
        with _open(f"e2e/{_E2E[split]}.csv") as file:
            return [{"prompt": row["mr"], "response": row["ref"]} for row in csv.DictReader(file)]
    with _open(f"dart/dart-v1.1.1-full-{split}.json") as file:
        return [
            {"prompt": " | ".join(map(" : ".join, entry["tripleset"])), "response": one["text"]}
            for entry in json.load(file)
            for one in entry["annotations"]
            if one["text"].strip()
        ]


def references(rows: list[Json]) -> list[tuple[str, list[str]]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["prompt"]].append(row["response"])
    return list(grouped.items())


def sample(items: list[T], count: int | None) -> list[T]:
    """The same for every arm."""
    return items if count is None else random.Random(SEED).sample(items, count)


def _open(name: str) -> TextIO:
    try:
        return gzip.open(data_file(f"{name}.gz"), "rt", encoding="utf-8-sig", newline="")
    except InputError:
        return data_file(name).open(encoding="utf-8-sig", newline="")
