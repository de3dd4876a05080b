"""Perplexity and accuracy, on records as training reads them. Intervals are clustered by subject."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from reticent.errors import InputError
from reticent.evaluation.eval_model import EvalModel
from reticent.evaluation.intervals import Totals, bootstrap, proportion
from reticent.evaluation.result import Evaluation
from reticent.inference.interface import Query
from reticent.records import Record
from reticent.tasks.prompts import read_chat

_MAX_EXPONENT = 700  # beyond it, exp overflows


def perplexity(model: EvalModel, records: Iterable[Record]) -> Evaluation:
    """Of every token of a text, read in windows that do not overlap; or of a response, given its prompt."""
    sums: list[tuple[float, int]] = []
    subjects: list[str] = []
    scored = left_out = 0
    for batch in model.batches(records):
        parts = [_queries(model, record) for record in batch]
        scored, left_out = scored + sum(map(bool, parts)), left_out + parts.count([])
        subjects += [record.subject for record, own in zip(batch, parts, strict=True) for _ in own]
        for (scores,) in model.inference.score([query for own in parts for query in own], base=model.base):
            sums.append((-float(scores.logprobs.sum(dtype=np.float64)), len(scores.logprobs)))
    if not (tokens := sum(count for _, count in sums)):
        raise InputError("no record fits the model with its prompt; raise --max-length")
    return Evaluation(
        measure="perplexity",
        items=scored,
        figures={"perplexity": bootstrap(sums, _perplexity, subjects)},
        details={"tokens": tokens, "max_length": model.max_length, "too_long": left_out},
    )


def accuracy(model: EvalModel, records: Iterable[Record]) -> Evaluation:
    hits: list[bool] = []
    subjects: list[str] = []
    labels: Counter[str] = Counter()
    for batch in model.batches(records):
        given = model.inference.generate([record.prompt for record in batch], 1, base=model.base)
        hits += [label == record.text for label, record in zip(given, batch, strict=True)]
        subjects += [record.subject for record in batch]
        labels.update(record.text for record in batch)
    return Evaluation(
        measure="accuracy",
        items=len(hits),
        figures={"accuracy": proportion(hits, subjects)},
        baselines={"majority": max(labels.values()) / len(hits)},
    )


def _queries(model: EvalModel, record: Record) -> list[Query]:
    ends = model.ends(record.text)
    if record.prompt:
        turns = read_chat(record.prompt)
        length = len(ends) + sum(len(model.ends(turn["content"])) for turn in turns)
        return [Query(record.prompt, (record.text,))] if length <= model.room(len(turns) + 1) else []
    cuts = sorted({0, *ends[model.max_length - 1 :: model.max_length], len(record.text)})
    return [Query("", (record.text[start:end],)) for start, end in pairwise(cuts)]


def _perplexity(totals: Totals) -> float:
    return math.exp(min(totals[0] / max(totals[1], 1), _MAX_EXPONENT))
