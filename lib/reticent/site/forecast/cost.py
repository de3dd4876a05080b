"""The time and memory of a run's rounds, from a short trial of each thing that a round does."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reticent.audit.interim import InterimAudit
from reticent.progress import Progress, silent
from reticent.records import Prepared, Record
from reticent.release.evidence import model_digest
from reticent.report.files import render_audit
from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Job
from reticent.site.forecast.audit_time import time_audit
from reticent.site.forecast.memory import gpu_peak_bytes, peak_bytes
from reticent.site.plan import Plan
from reticent.site.usefulness import ANSWER_TOKENS, AnswerScorer
from reticent.tables.trainer import TableExamples
from reticent.training.sequences import Sequences
from reticent.training.trainer import Trainer, TriesStep
from reticent.training.trial import RoundTime, time_even_round, time_round

_UTILITY_SECONDS = 1.5  # the sample of held-out records grows until it takes this long
# Of the trained weights, which a run holds while it trains and a trial does not: the initial ones, the
# round's first ones twice, and after the first round the previous result.
_HELD_COPIES = 3
_TOKENS = 4  # of an answer, that are timed


@dataclass(frozen=True)
class Cost:
    """The seconds are those of all rounds together."""

    steps: int
    training: float
    audits: float
    utility: float
    writing: float
    peak_bytes: int
    gpu_peak_bytes: int | None


@dataclass(frozen=True, repr=False)
class Trials:
    """A job that is prepared as a run prepares it."""

    job: Job
    trainer: Trainer[Any]
    plan: Plan
    prepared: Prepared
    encode: Callable[[Iterable[Record]], Any]
    scratch: Path
    progress: Progress

    def cost(self, examples: Any, policy: AuditPolicy, audits: int) -> Cost:
        job, trainer, checking = self.job, self.trainer, 0.0
        one_round = self._round(examples)
        if self.plan.mechanism and isinstance(trainer, TriesStep):
            folder = self.scratch / "trial"
            checking = _seconds(partial(trainer.try_step, self.plan.mechanism, folder, self.progress))
        held = (_HELD_COPIES + (job.rounds > 1)) * trainer.weights().nbytes
        training_peak = peak_bytes() + held

        interim = InterimAudit(rounds=job.rounds, may_stop=job.stop_on_leak, in_order=job.fall_back)
        audit = time_audit(trainer.inference(), self.plan.probes, policy, interim, self.progress)
        utility, each_record = self._utility(audits)
        utility += (1 + audits) * self._answers()  # the base model's only once
        validating = job.rounds * (job.training.epochs + 1) * len(self.prepared.validation) * each_record
        # A round writes the weights to its journal, and an audit writes them as a candidate.
        writing = (job.rounds + audits) * _seconds(self._save)
        writing += _seconds(partial(render_audit, audit.audit, job.name))
        return Cost(
            steps=job.rounds * one_round.steps,
            training=checking + job.rounds * one_round.seconds + validating,
            audits=audit.first + (audits - 1) * audit.later,
            utility=utility,
            writing=writing,
            peak_bytes=max(training_peak, peak_bytes()),
            gpu_peak_bytes=gpu_peak_bytes(),
        )

    def _round(self, examples: Any) -> RoundTime:
        if isinstance(examples, Sequences):
            return time_round(self.trainer, examples, self.job, self.plan.mechanism, self.progress)
        if isinstance(examples, TableExamples):  # no gradient of a row is computed outside the ledger
            blank = np.broadcast_to(np.float32(0), examples.inputs.shape)
            examples = replace(examples, inputs=blank, labels=np.zeros_like(examples.labels))
        validation = self.encode(self.prepared.validation[:1]) if self.job.defences.early_stopping else None
        return time_even_round(self.trainer, examples, validation, self.plan.mechanism, self.progress)

    def _utility(self, audits: int) -> tuple[float, float]:
        """The seconds of all the run's measures, and those of one model on one record."""
        if not (records := self.prepared.held_out):
            return 0, 0
        began = time.perf_counter()
        whole = self.encode(records)
        encoding, count = time.perf_counter() - began, 1
        while True:
            self.progress("trying the evaluation", count, len(records))
            sample = self.encode(records[:count])
            both = _seconds(partial(self.trainer.utility, sample, silent))  # the base model and the tuned one
            if both >= _UTILITY_SECONDS or count == len(records):
                break
            count = min(len(records), count * int(np.clip(_UTILITY_SECONDS / both, 2, 8)))
        if not isinstance(whole, Sequences):
            return audits * (encoding + both / count * len(records)), both / count / 2
        from reticent.training.transformer_trainer import UTILITY_TOKENS

        tokens, each_token = int(whole.lengths.sum()), both / 2 / max(1, int(sample.lengths.sum()))
        measuring = (1 + audits) * min(tokens, UTILITY_TOKENS) * each_token  # the base model only once
        return audits * encoding + measuring, each_token * tokens / len(records)

    def _answers(self) -> float:
        """The seconds in which a chat model writes its held-out answers, if none of them ends early."""
        if not self.job.spec.is_chat:
            return 0
        scorer = AnswerScorer(self.trainer, self.prepared.held_out, self.plan.long_records)
        first, few = (
            _seconds(partial(scorer.answers, self.trainer.inference(), n)) for n in (1, 1 + _TOKENS)
        )
        return first + max(few - first, 0) / _TOKENS * (ANSWER_TOKENS - 1)

    def _save(self) -> None:
        self.trainer.save(self.scratch / "candidate")
        model_digest(self.scratch / "candidate")


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
