"""Each task's learner."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from reticent.errors import InputError
from reticent.privacy.mechanism import Mechanism
from reticent.progress import Progress
from reticent.records import Record
from reticent.report import Utility
from reticent.settings.job import Job
from reticent.training.engine import Engine
from reticent.training.learner import Learner
from reticent.training.loop import TrainingStats
from reticent.training.sequences import LongRecords, Sequences

_MAX_EXPONENT = 700  # beyond it, exp overflows


class TextLearner:
    def __init__(self, job: Job) -> None:
        self._engine = engine = Engine(job)
        self.identity = engine.identity
        self.weights, self.load, self.save = engine.weights, engine.load, engine.save
        self.inference = engine.inference

    def encode(self, records: Iterable[Record], long_records: LongRecords, folder: Path) -> Sequences:
        return self._engine.encode((record.text for record in records), long_records, folder)

    def trained_parts(self, record: Record, long_records: LongRecords) -> list[Record]:
        return [replace(record, text=part) for part in self._engine.trained_parts(record.text, long_records)]

    def train(
        self,
        examples: Sequences,
        round_number: int,
        progress: Progress,
        *,
        mechanism: Mechanism | None = None,
        validation: Sequences | None = None,
    ) -> TrainingStats:
        if mechanism or validation:
            raise InputError("this task offers neither privacy nor early stopping")
        return self._engine.train(examples, round_number, progress)

    def utility(self, examples: Sequences, progress: Progress) -> Utility | None:
        if not examples.tokens:
            return None

        def perplexity(base: bool) -> float:
            nats, tokens = self._engine.loss(examples, base=base, progress=progress)
            return math.exp(nats / tokens) if nats / tokens < _MAX_EXPONENT else math.inf

        return Utility(base=perplexity(True), tuned=perplexity(False), tokens=examples.tokens)


def open_learner(job: Job) -> Learner[Any]:
    if job.task != "text":
        raise InputError(f"the task {job.task} is not offered")
    return TextLearner(job)
