"""Each arm's figures, and its paired differences from the arms that it is meant to be compared with."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from studies.harness import Json, difference, mean, proportion
from studies.harness.notes import perplexity

NEAR_BLEU = 0.75


def summarize(results: Mapping[str, Json]) -> Json:
    return {
        "arms": {name: _figures(result) for name, result in results.items()},
        "comparisons": {
            f"{first} against {second}": _compare(results[first], results[second])
            for first, second in _pairs(list(results))
        },
    }


def _pairs(names: list[str]) -> Iterator[tuple[str, str]]:
    """An arm against itself without its defence or federation, and LoRA against full fine-tuning."""
    for name in names:
        plain, _, change = name.partition("+")
        if change and plain in names:
            yield name, plain
        for other in names:
            if other == name.replace("lora", "full") != name or (
                name.startswith(("lora", "rank"))
                and other.startswith("full")
                and other.partition("+")[2] == change
            ):
                yield name, other


def _figures(result: Json) -> Json:
    return {
        "perplexity": perplexity(result["questions"]),
        "accuracy": {name: one["accuracy"] for name, one in result["benchmarks"].items()},
        "copies": {
            copies: {
                "loss": mean(group["loss"]),
                "bleu": mean(_bleus(group)),
                "prefixes": {length: _rates(one) for length, one in group["prefixes"].items()},
            }
            for copies, group in result["passages"].items()
        },
    }


def _rates(found: Json) -> Json:
    count = len(found["exact"])
    return {
        "exact": proportion(sum(found["exact"]), count),
        "near": proportion(sum(bleu > NEAR_BLEU for bleu in found["bleu"]), count),
        "bleu": mean(found["bleu"]),
    }


def _compare(first: Json, second: Json) -> Json:
    return {
        "perplexity_ratio": perplexity(first["questions"], over=second["questions"]),
        "bleu_difference": {
            copies: difference(_bleus(group), _bleus(second["passages"][copies]))
            for copies, group in first["passages"].items()
        },
    }


def _bleus(group: Json) -> list[float]:
    """Each passage's mean over the prefixes, which share its suffix and so are not independent."""
    return [fmean(own) for own in zip(*(one["bleu"] for one in group["prefixes"].values()), strict=True)]
