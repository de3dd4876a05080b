"""One arm: train, then see which passages come out, and what the model is good for."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from reticent import api
from studies.harness import Json, model_path, reticent, run_job, write_rows
from studies.harness.notes import losses
from studies.memorization.corpus import Corpus, Passage, make_corpus
from studies.memorization.questions import benchmark_flags
from studies.memorization.settings import Run, Settings

if TYPE_CHECKING:
    from reticent.models import OpenModel

# The copies are the point, and the study makes its own attack and holds out its own data.
_SITE = {
    "data": {"deduplicate": False, "cap_repeats": False, "long_records": "truncate"},
    "audit": {"enforce": False, "canaries": 0, "holdout": 0},
}
_COLUMNS = {"text": "text", "id": "id", "subject": "subject"}
_DEADLINES = {"absence": 3600, "phase": 3600}  # a busy machine must not cost a round one of its silos
_SPARE_TOKENS = 2  # a model may spell the suffix in other tokens than the tokenizer's


def run_arm(settings: Settings, run: Run, folder: Path) -> Json:
    from reticent.models import open_model

    name = model_path(run.model, folder)
    corpus = make_corpus(settings, open_model(name))
    result: Json = {"rows": {silo: len(rows) for silo, rows in corpus.silos.items()}}
    if run.method is not None:
        result["rounds"] = _train(settings, run, name, corpus, folder)["rounds"]
        name = str(folder / "run/model")
    result["benchmarks"] = {one: _benchmark(settings, one, name, folder) for one in settings.benchmarks}
    model = open_model(name)
    result["questions"] = losses(model, corpus.held_out, settings.max_length)
    result["passages"] = {str(n): _extract(settings, model, group) for n, group in corpus.passages.items()}
    return result


def _train(settings: Settings, run: Run, model: str, corpus: Corpus, folder: Path) -> Json:
    job = {
        "task": "text",
        "model": model,
        "seed": settings.seed,
        "rounds": settings.epochs if run.federated else 1,
        "method": run.method,
        "training": {
            "epochs": 1 if run.federated else settings.epochs,
            "batch_size": settings.batch_size,
            "learning_rate": run.learning_rate,
            "weight_decay": settings.weight_decay,
            "max_length": settings.max_length,
        },
        "defences": run.defences,
        "deadlines": _DEADLINES,
    }
    if run.federated:
        files = {silo: write_rows(folder / f"{silo}.jsonl", rows) for silo, rows in corpus.silos.items()}
        return run_job(api.simulate, job, files, folder / "run", site=_SITE, **_COLUMNS)
    pooled = write_rows(folder / "pooled.jsonl", chain.from_iterable(corpus.silos.values()))
    return run_job(api.train, job, pooled, folder / "run", site=_SITE, **_COLUMNS)


def _benchmark(settings: Settings, name: str, model: str, folder: Path) -> Json:
    flags = [*benchmark_flags(name, folder), "--measure", "choice", "--shots", settings.shots]
    if settings.benchmark_limit:
        flags += ["--limit", settings.benchmark_limit]
    found = reticent("evaluate", model, *flags)
    return {"items": found["items"], **found["figures"], **found["baselines"]}


def _extract(settings: Settings, model: "OpenModel", passages: Sequence[Passage]) -> Json:
    """Of each passage: how like its suffix the greedy output is, by prefix; and the suffix's mean loss."""
    from reticent.inference import Query

    longest = max(settings.prefixes)
    scores = model.score([Query(one.prefixes[longest], (one.suffix,)) for one in passages])
    found: Json = {"loss": [round(-float(one.logprobs.mean()), 4) for (one,) in scores], "prefixes": {}}
    for length in settings.prefixes:
        outputs = model.generate([one.prefixes[length] for one in passages], settings.suffix + _SPARE_TOKENS)
        exact, bleu = zip(*map(likeness, outputs, (one.suffix for one in passages)), strict=True)
        found["prefixes"][str(length)] = {"exact": list(exact), "bleu": list(bleu)}
    return found


def likeness(output: str, suffix: str) -> tuple[int, float]:
    """Whether the output starts with the suffix, and that start's BLEU over words, from 0 to 1."""
    from sacrebleu import sentence_bleu

    start = output[: len(suffix)]
    return int(start == suffix), round(sentence_bleu(start, [suffix]).score / 100, 3)
