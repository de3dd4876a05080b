"""Differentially private fine-tuning of language models (Yu et al., 2022)."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial

from studies.dp_fine_tuning import arm, metrics
from studies.dp_fine_tuning.data import GLUE
from studies.dp_fine_tuning.settings import SEED, Run, runs_of
from studies.harness import Arm, Json, Profile, Study, difference, proportion

_EACH_ITEM = ("right", "bleu_counts")


def study(profile: Profile) -> Study:
    runs = runs_of(profile)
    arms = {name: _arm(run) for name, run in runs.items()}
    return Study({name: asdict(run) for name, run in runs.items()}, [SEED], arms, _summarize)


def _arm(run: Run) -> Arm:
    work = arm.classify if run.data in GLUE else arm.describe
    return Arm(partial(work, run), _minutes(run), settings=asdict(run))


def _minutes(run: Run) -> float:
    if run.method["kind"] == "full":
        return 5 if run.privacy else 2
    return 1.5 if run.data in GLUE else 2


def _summarize(results: Mapping[str, Json]) -> Json:
    return {
        "arms": {
            name: _figure(result) | {key: value for key, value in result.items() if key not in _EACH_ITEM}
            for name, result in results.items()
        },
        "differences": {
            f"{name} - {other}": _difference(results[name], results[other])
            for name in results
            for other in _rivals(name)
            if other in results and other != name
        },
    }


def _rivals(name: str) -> Iterator[str]:
    """LoRA with DP on the same rows, and the same method on the smallest model."""
    data, size, method = name.split(".")
    yield f"{data}.{size}.lora{'-few-rows' if method.endswith('-few-rows') else ''}"
    yield f"{data}.small.{method}"


def _figure(result: Json) -> Json:
    if "right" in result:
        return {"accuracy": proportion(result["right"].count("1"), len(result["right"]))}
    return {"bleu": metrics.bleu(result["bleu_counts"])}


def _difference(first: Json, second: Json) -> Json:
    if "right" in first:
        return {"accuracy": difference([*map(int, first["right"])], [*map(int, second["right"])])}
    return {"bleu": metrics.bleu(first["bleu_counts"], second["bleu_counts"])}
