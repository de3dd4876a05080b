"""What a round tells its own site as it trains: the step, the speed, the time left and the loss."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from reticent.progress import STEPS_LOGGER

log = logging.getLogger(STEPS_LOGGER)

_LOG_SECONDS = 5.0
_LEAST_SEQUENCES = 8  # that a loss covers, so that it is no single record's score


@dataclass(frozen=True)
class StepReport:
    """A round's progress. None of it is sent to the consortium."""

    done: int
    total: int
    tokens_per_second: float | None  # under DP, by the expected batch and never the one that was drawn
    seconds_left: float
    loss: float | None  # the mean for a token or a label. None under DP

    def __str__(self) -> str:
        parts = [f"step {self.done} of {self.total}"]
        if self.tokens_per_second is not None:
            parts.append(f"{self.tokens_per_second:,.{0 if self.tokens_per_second >= 10 else 1}f} tokens/s")
        parts.append(f"{timedelta(seconds=round(self.seconds_left))} left")
        return ", ".join(parts if self.loss is None else [*parts, f"loss {self.loss:.3f}"])


ObserveStep = Callable[[StepReport], None]


@dataclass(frozen=True)
class StepWork:
    """What one step trained on. Under DP, all but `tokens` is zero, and that is the expected number."""

    tokens: float
    sequences: int = 0
    terms: int = 0
    loss: float = 0  # summed over the terms


def unobserved(report: StepReport) -> None:
    """The `ObserveStep` of a caller who is not watching."""


class StepMeter:
    """Makes a report of each step. `done` is where a resumed round begins."""

    def __init__(self, done: int, total: int, *, counts_tokens: bool) -> None:
        self._first, self._total, self._counts_tokens = done, total, counts_tokens
        self._started, self._tokens = time.perf_counter(), 0.0
        self._unreported: list[StepWork] = []
        self._loss: float | None = None

    def report(self, done: int, work: StepWork) -> StepReport:
        seconds, self._tokens = time.perf_counter() - self._started, self._tokens + work.tokens
        self._unreported += [work] * bool(work.terms)
        if sum(one.sequences for one in self._unreported) >= _LEAST_SEQUENCES:
            self._loss = sum(one.loss for one in self._unreported) / sum(
                one.terms for one in self._unreported
            )
            self._unreported.clear()
        speed = self._tokens / seconds if self._counts_tokens else None
        left = seconds / (done - self._first) * (self._total - done)
        return StepReport(done, self._total, speed, left, self._loss)


class StepLog:
    """Logs a round's first and last step, and one every few seconds between them."""

    def __init__(self) -> None:
        self._logged: float | None = None

    def __call__(self, report: StepReport) -> None:
        now = time.monotonic()
        if self._logged is None or now - self._logged >= _LOG_SECONDS or report.done == report.total:
            self._logged = now
            log.info("%s", report)
