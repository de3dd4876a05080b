"""The baselines in which the LLM answers by itself: as it is, or after LoRA on real or PATE-GAN rows."""

import json
import string
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from random import Random

from reticent import api
from studies.harness import Json, as_chat, keep, model_path, run_job, write_rows
from studies.llamdex.cases import Case, Row, masked, phrased
from studies.llamdex.experts import predict, train
from studies.llamdex.settings import Settings

_LONGEST = 1024  # tokens, so that no question is cut


def bare(settings: Settings, table: str, folder: Path) -> Json:
    case = Case.load(table, settings)
    return {"truth": case.truth, "answers": likeliest(case, model_path(settings.llm, folder))}


def on_real_rows(settings: Settings, table: str, folder: Path) -> Json:
    case = Case.load(table, settings).first(settings.lora_rows)
    return {"truth": case.truth, "answers": _tuned(settings, case, case.train, folder / "lora")}


def on_synthetic_rows(settings: Settings, table: str, folder: Path) -> Json:
    """The network is trained on the same rows too, which tells what they hold from what LoRA learns."""
    from studies.llamdex.pate_gan import synthesize

    case, runs = Case.load(table, settings).first(settings.lora_rows), []
    for epsilon in settings.gan_epsilons:
        # The votes' noise is fresh each time, and a resumed run needs the rows that it began with.
        if not (kept := folder / f"rows-{epsilon}.json").exists():
            count = max(settings.lora_examples, 1000)
            keep(kept, json.dumps(synthesize(case, count, epsilon, settings.delta, settings.gan_rounds)))
        rows = json.loads(kept.read_text())
        train(case, rows, network := folder / f"network-{epsilon}")
        answers = _tuned(settings, case, rows, folder / f"lora-{epsilon}")
        runs.append({"epsilon": epsilon, "answers": answers, "network": predict(case, network, case.rows)})
    return {"truth": case.truth, "runs": runs}


def _words(case: Case) -> list[str]:
    """One word stands for each label, as in the paper. Of two labels, the schemas put the negative first."""
    return ["No", "Yes"] if len(case.labels) == 2 else list(string.ascii_uppercase[: len(case.labels)])


def _prompt(case: Case, question: str) -> str:
    if len(case.labels) == 2:
        return f"{question} Answer in one word: Yes or No."
    legend = ", ".join(f"{word} for {label}" for word, label in zip(_words(case), case.labels, strict=True))
    return f"{question} Answer with one letter: {legend}."


def likeliest(case: Case, model: str | Path) -> list[str]:
    """The label whose word is the likeliest."""
    from reticent.inference import Query
    from reticent.models import open_model

    queries = [Query(as_chat(_prompt(case, question)), tuple(_words(case))) for question in case.questions]
    scores = open_model(model, task="instruction").score(queries)
    chances = ([float(one.logprobs.sum()) for one in row] for row in scores)
    return [case.labels[row.index(max(row))] for row in chances]


def _tuned(settings: Settings, case: Case, rows: Sequence[Row], out: Path) -> list[str]:
    """The examples have the test's own phrasing, which favours this baseline: attaching never sees it."""
    rng, words = Random(settings.seed), dict(zip(case.labels, _words(case), strict=True))
    examples = []
    for row in islice(cycle(rows), settings.lora_examples):
        question = phrased(
            case.name, masked({key: row[key] for key in case.features}, settings.masked, rng), rng
        )
        examples.append({"prompt": _prompt(case, question), "response": words[str(row[case.label])]})
    training = {"epochs": settings.lora_epochs, "learning_rate": settings.lora_rate, "max_length": _LONGEST}
    model = model_path(settings.llm, out.parent)
    job = {"task": "instruction", "model": model, "rounds": 1, "seed": settings.seed, "training": training}
    site = {"data": {"cap_repeats": False}, "audit": {"enforce": False, "canaries": 0, "holdout": 0}}
    run_job(api.train, job, write_rows(out.parent / "examples.jsonl", examples), out, site=site)
    return likeliest(case, out / "model")
