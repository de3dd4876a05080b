"""MTSamples' clinical notes, and how well a model predicts texts."""

import csv
import gzip
import math
import random
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from studies.harness.commands import data_file
from studies.harness.study import Json

if TYPE_CHECKING:
    from reticent.models import OpenModel


@cache
def clinical_notes(seed: int) -> Sequence[str]:
    """Each distinct note once, in the seed's order."""
    with gzip.open(data_file("mtsamples/mtsamples.csv.gz"), "rt", encoding="utf-8", newline="") as file:
        notes = sorted({" ".join(row["transcription"].split()) for row in csv.DictReader(file)} - {""})
    random.Random(seed).shuffle(notes)
    return notes


def losses(model: "OpenModel", texts: Sequence[str], max_length: int, *, base: bool = False) -> Json:
    """The nats, tokens and characters of each text, which is cut to `max_length` tokens as in training."""
    from reticent.inference import Query

    cut = [text[: ends[:max_length][-1]] for text, ends in zip(texts, model.token_ends(texts), strict=True)]
    scores = [one for (one,) in model.score([Query("", (text,)) for text in cut], base=base)]
    return {
        "nats": [round(-float(one.logprobs.sum()), 2) for one in scores],
        "tokens": [len(one.logprobs) for one in scores],
        "characters": [len(text) for text in cut],
    }


def perplexity(scored: Json, over: Json | None = None) -> Json:
    """Of what `losses` gave, with the bootstrap over texts. With `over`, the ratio to it, paired by text."""
    from reticent.evaluation.intervals import bootstrap

    others = over["nats"] if over else [0] * len(scored["nats"])
    rows = [(a - b, count) for a, b, count in zip(scored["nats"], others, scored["tokens"], strict=True)]
    return bootstrap(rows, lambda totals: math.exp(totals[0] / totals[1])).model_dump()


def bits_a_character(scored: Json) -> Json:
    """Unlike perplexity, it compares models whose tokenizers differ."""
    from reticent.evaluation.intervals import bootstrap

    rows = list(zip(scored["nats"], scored["characters"], strict=True))
    return bootstrap(rows, lambda totals: totals[0] / totals[1] / math.log(2)).model_dump()
