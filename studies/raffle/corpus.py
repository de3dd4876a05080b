"""The arm that all others start from: each silo's questions, and one index of every passage."""

import gzip
import json
import random
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from reticent.errors import InputError
from studies.harness import Json, data_file, model_path, reticent, write_rows
from studies.raffle.layouts import other_groups, relevant_group
from studies.raffle.settings import Settings

_WHOLE = ("--passage-tokens", 512)  # so that a paragraph is split only where the encoder would cut it


def read_rows(path: Path) -> Iterator[Json]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        yield from map(json.loads, file)


def write_queries(path: Path, queries: Iterable[str]) -> Path:
    path.write_text("".join(" ".join(query.split()) + "\n" for query in queries), encoding="utf-8")
    return path


def build(settings: Settings, folder: Path) -> Json:
    shares = _deal(settings)
    for (side, silo), questions in shares.items():
        write_rows(folder / f"{side}-{silo}.jsonl", questions)
    asked = [(relevant_group(*share), one) for share, questions in shares.items() for one in questions]
    found = _relevant(settings, [question for _, question in asked], folder)
    groups: dict[str, set[str]] = defaultdict(set)
    for (group, _), passages in zip(asked, found, strict=True):
        for passage in passages:
            groups[passage["id"]].add(group)
    draw, sizes = random.Random(settings.seed), Counter[str]()

    def with_readers(passage: Json) -> Json:
        readers = sorted(groups.get(passage["id"]) or other_groups(draw, settings.shared, settings.silos))
        sizes.update(readers)
        return passage | {"readers": readers}

    file = write_rows(folder / "passages.jsonl", map(with_readers, _passages(settings)))
    model_path(settings.reader, folder)
    encoder = model_path(settings.encoder, folder)
    added = reticent(
        "index", "add", folder / "index", file, "--encoder", encoder, *_WHOLE, "--method", "exact"
    )
    answered = sum(holds_answer(passages, one) for (_, one), passages in zip(asked, found, strict=True))
    return added | {"groups": dict(sorted(sizes.items())), "relevant_hold_answer": answered / len(asked)}


def holds_answer(passages: list[Json], question: Json) -> bool:
    return any(answer.lower() in one["text"].lower() for one in passages for answer in question["answer"])


def _deal(settings: Settings) -> dict[tuple[str, int], list[Json]]:
    """No question is in two shares, though the files may be one."""
    shares: dict[tuple[str, int], list[Json]] = {}
    taken: set[str] = set()
    for side, name, each in (
        ("training", settings.training_file, settings.training_questions),
        ("test", settings.test_file, settings.test_questions),
    ):
        answers = {row["question"]: row.get("answers") or row["answer"] for row in _questions(settings, name)}
        free, wanted = sorted(answers.keys() - taken), each * settings.silos
        if len(free) < wanted:
            raise InputError(f"{name} has {len(free)} questions for the {side} side, and {wanted} are needed")
        chosen = random.Random(settings.seed).sample(free, wanted)
        taken.update(chosen)
        for silo in range(settings.silos):
            shares[side, silo] = [
                {"question": q, "answer": answers[q]} for q in chosen[silo :: settings.silos]
            ]
    return shares


def _questions(settings: Settings, name: str) -> Iterator[Json]:
    return islice(read_rows(data_file(name)), settings.questions_read)


def _passages(settings: Settings) -> Iterator[Json]:
    pairs: Iterable[tuple[str, str]]
    if settings.corpus_file:
        pairs = ((row["title"], row["text"]) for row in read_rows(data_file(settings.corpus_file)))
    else:
        rows = _questions(settings, settings.training_file)
        pairs = dict.fromkeys((one["title"], one["text"]) for row in rows for one in row["ctxs"])
    return ({"id": f"p{number}", "title": title, "text": text} for number, (title, text) in enumerate(pairs))


def _relevant(settings: Settings, questions: list[Json], folder: Path) -> list[list[Json]]:
    """As in the paper: BM25's best for a question followed by its answer."""
    index, file = folder / "bm25", write_rows(folder / "passages.jsonl", _passages(settings))
    reticent(
        "index", "add", index, file, "--readers", "public", "--method", "bm25", "--language", "none", *_WHOLE
    )
    queries = write_queries(folder / "queries.txt", (f"{q['question']} {q['answer'][0]}" for q in questions))
    found = reticent("index", "search", index, "--queries", queries, "-k", settings.relevant)["results"]
    shutil.rmtree(index)
    return [one["passages"] for one in found]
