"""How long a round takes, from a few timed steps of the real trainer. A trial leaves every weight as it was.

A step of a transformer can take minutes, so it is timed in micro-batches. These have the lengths and the loss
masks of the real ones, and random tokens: no gradient of a record is computed outside the ledger.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reticent.errors import InputError
from reticent.models.padding import packs
from reticent.privacy.mechanism import Mechanism
from reticent.progress import Progress
from reticent.settings.job import Job
from reticent.training.activations import noting_rooms
from reticent.training.distributed.cluster import Cluster
from reticent.training.loop import length_batches
from reticent.training.sequences import IntArray, Sequences
from reticent.training.trainer import Trainer

_STAGE = "trying a step"
_SECONDS = 4.0  # of timed steps, after which no further one begins
_SHARE = 0.1  # of a round, which a trial of whole steps need not exceed
_MOST_TRIED = 12
_MOST_DRAWN = 1000  # batches, whose micro-batches stand for those of a round
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class RoundTime:
    """One round, to its last step."""

    steps: int
    seconds: float


@dataclass(frozen=True)
class _Timed:
    set_up: float
    steps: list[float]
    total: int  # the steps that the round would have had


class _TrialOverError(Exception):
    """Stops a round, which puts its weights back."""


def spread(order: IntArray, weights: IntArray) -> Iterator[int]:
    """A few of the indices in `order`, drawn by weight: the median first, and then ever further quantiles."""
    shares = np.cumsum(weights[order]) / weights.sum()
    quantiles = (0.5 + _GOLDEN * np.arange(_MOST_TRIED)) % 1
    return iter(dict.fromkeys(order[np.searchsorted(shares, quantiles)].tolist()))


def time_even_round(
    trainer: Trainer[Any], examples: Any, validation: Any, mechanism: Mechanism | None, progress: Progress
) -> RoundTime:
    """For a task whose steps all cost the same."""
    progress(_STAGE, 0, 1)
    timed = _train(trainer, examples, validation, mechanism, _SECONDS)
    warm = timed.steps[1:] or timed.steps
    rest = (timed.total - len(timed.steps)) * float(np.mean(warm))
    return RoundTime(timed.total, sum(timed.steps) + rest + timed.set_up)


def time_round(
    trainer: Trainer[Sequences],
    examples: Sequences,
    job: Job,
    mechanism: Mechanism | None,
    progress: Progress,
) -> RoundTime:
    """Also runs the micro-batches that take most memory. Under DP, the largest is left to `try_step`."""
    if not len(examples):
        raise InputError("there is nothing to train on: every record is empty")
    training, rng = job.training, np.random.default_rng(job.seed)
    if mechanism:
        steps, tokens = mechanism.steps, mechanism.steps * mechanism.sample_rate * examples.lengths.sum()
        batches = _private_batches(examples, mechanism, rng)
    else:
        batches = length_batches(examples.lengths, training.batch_size, rng)
        steps, tokens = training.epochs * len(batches), training.epochs * examples.lengths.sum()
    most = training.pass_tokens * Cluster.of_environment().size
    passes = [batch[group] for batch in batches for group in packs(examples.lengths[batch].tolist(), most)]
    shapes = np.array([(examples.lengths[rows].sum(), len(rows)) for rows in passes])
    sizes, shortest = shapes[:, 0], np.array([examples.lengths.argmin()])
    validation = _made_up(examples, shortest) if job.defences.early_stopping else None
    set_ups: list[float] = []

    def step(rows: IntArray, sample_rate: float = 1) -> float:
        progress(_STAGE, len(set_ups), len(set_ups) + 1)
        once = mechanism and replace(mechanism, steps=1, sample_rate=sample_rate)
        timed = _train(trainer, _made_up(examples, rows), validation, once, 0)
        set_ups.append(timed.set_up)
        return timed.steps[0]

    with noting_rooms() as rooms:
        step(shortest)  # a first step also pays for what is imported and checked once
    noise = step(shortest, sample_rate=0) if mechanism else 0.0
    wanted = [] if mechanism else [int(sizes.argmax())]
    if len(kept_whole := np.flatnonzero(sizes <= min(rooms, default=0))):
        wanted.append(int(kept_whole[sizes[kept_whole].argmax()]))
    seconds = {at: step(passes[at]) for at in dict.fromkeys(wanted)}
    began = time.perf_counter()
    for at in spread(np.argsort(sizes, kind="stable"), sizes):
        if at not in seconds:
            seconds[at] = step(passes[at])
        if time.perf_counter() - began >= _SECONDS:
            break

    # Each micro-batch runs at the speed of the tried one that is most like it, in tokens and in rows.
    tried = list(seconds)
    rates = np.maximum(np.array(list(seconds.values())) - noise, 0) / sizes[tried]
    nearest = np.abs(np.log(shapes[:, None] / shapes[tried])).sum(axis=2).argmin(axis=1)
    rate = np.average(rates[nearest], weights=sizes)
    return RoundTime(steps, float(min(set_ups) + steps * noise + tokens * rate))


def _private_batches(examples: Sequences, mechanism: Mechanism, rng: np.random.Generator) -> list[IntArray]:
    """Whole units, in batches of the expected size."""
    units = examples.subject_of if mechanism.unit == "subject" else examples.record_of
    count = max(1, round(1 / mechanism.sample_rate))
    batch_of = rng.integers(count, size=units.max() + 1)[units]
    return [np.flatnonzero(batch_of == number) for number in np.unique(batch_of)[:_MOST_DRAWN]]


def _made_up(examples: Sequences, rows: IntArray) -> Sequences:
    lengths = examples.lengths[rows]
    spans = zip(examples.starts[rows], lengths, strict=True)
    tokens = np.concatenate([examples.tokens[start : start + length] for start, length in spans])
    tokens[:, 0] = np.random.default_rng(0).integers(tokens[:, 0].max() + 1, size=len(tokens))
    return Sequences(
        records=examples.records,
        split_records=0,
        truncated_records=0,
        tokens=tokens,
        record_of=examples.record_of[rows],
        subject_of=examples.subject_of[rows],
        starts=lengths.cumsum() - lengths,
        lengths=lengths,
        terms=examples.terms[rows],
        begins=examples.begins[rows],
        labels=np.minimum(examples.labels[rows], 0),
    )


def _train(
    trainer: Trainer[Any], examples: Any, validation: Any, mechanism: Mechanism | None, seconds: float
) -> _Timed:
    """Trains one step, and more until `seconds` have passed or a share of the round is done."""
    marks, total = [time.perf_counter()], 0

    def mark(stage: str, done: int, steps: int) -> None:
        nonlocal total
        marks.append(time.perf_counter())
        total = steps
        if done and (marks[-1] - marks[1] >= seconds or done >= min(steps, max(_MOST_TRIED, _SHARE * steps))):
            raise _TrialOverError

    with suppress(_TrialOverError):
        trainer.train(examples, 1, mark, mechanism=mechanism, validation=validation)
    set_up, *steps = np.diff(marks).tolist()
    return _Timed(set_up, steps, total)
