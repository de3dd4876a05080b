"""One release at the inference server, used only while a check of its name and its scores holds."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial

from reticent.errors import RateError, ReticentError, UnavailableError
from reticent.inference import Decoding, Piece
from reticent.inference.decoding import Progress, pieces_of
from reticent.inference.waiting import QUEUE_SECONDS, waiting_until
from reticent.models import OpenModel
from reticent.models.opening import language_model
from reticent.models.runtime.generation import require_one_beam, spelled
from reticent.models.runtime.local import start_within
from reticent.serving.external.client import LostError, ServerClient, reading_answers
from reticent.serving.external.score_check import make_reference, require_audited_scores
from reticent.serving.metrics import SERVER_CHECKS
from reticent.tasks import TASKS

log = logging.getLogger(__name__)

RETRY_SECONDS = 5.0  # for which a failed check stands, so that callers cannot keep the server checking
# Scores cannot tell a model from one that was trained again without one person. So the server's name for it
# must hold the start of its digest, which a server that was left with the withdrawn one does not.
NAME_DIGITS = 12


class _Places:
    """Requests wait here and not at the server, where they could not be cancelled. A check goes first."""

    def __init__(self) -> None:
        self.count = 1
        self._taken = self._checks_waiting = 0
        self._changed = threading.Condition()

    def take(self, seconds: float) -> bool:
        with self._changed:
            free = self._changed.wait_for(lambda: self._taken + self._checks_waiting < self.count, seconds)
            self._taken += free
            return free

    def take_first(self, seconds: float) -> bool:
        with self._changed:
            self._checks_waiting += 1
            free = self._changed.wait_for(lambda: self._taken < self.count, seconds)
            self._checks_waiting -= 1
            self._taken += free
            return free

    def give_back(self) -> None:
        with self._changed:
            self._taken -= 1
            self._changed.notify_all()


class ServerModel:
    """The `Generation` of one release. It keeps the release's tokenizer, and none of its weights."""

    def __init__(
        self, client: ServerClient, digits: str, model: OpenModel, prepare: Callable[[], None]
    ) -> None:
        """`digits` are the digest's. `prepare` makes the server load the model, where the silo can."""
        parts = language_model(model)
        assert parts is not None
        self._client, self._digits, self._prepare = client, digits[:NAME_DIGITS], prepare
        self._tokenizer, self._own_positions = parts.tokenizer, parts.positions
        self._reference = make_reference(parts, TASKS[model.task].prompt.of)
        self._name, self._positions, self._places = "", 0, _Places()
        self._lock = threading.Lock()
        self._checked, self._failure = -math.inf, ""

    def require_checked(self, within: float) -> None:
        """Checks the server, unless a check began in the last `within` seconds and still stands."""
        if not self._stands(within):
            for _ in waiting_until(lambda seconds: self._lock.acquire(timeout=seconds)):
                pass
            try:
                if not self._stands(within):
                    self._check()
            finally:
                self._lock.release()
        if failure := self._failure:
            raise UnavailableError(failure)

    def room(self, prompt: str) -> int:
        return self._positions + 1 - len(self._tokenizer.start(prompt))

    def stream(self, prompt: str, max_new_tokens: int, *, decoding: Decoding) -> Generator[Piece, None, None]:
        require_one_beam(decoding)
        row = start_within(self._positions, self._tokenizer, prompt, max_new_tokens)
        try:
            with reading_answers(), closing(self._progress(row, max_new_tokens, decoding)) as steps:
                yield from pieces_of(steps, len(row), max_new_tokens, decoding.stop)
        except LostError as error:
            self._checked = -math.inf
            log.warning("%s", error)
            raise

    def _progress(
        self, row: list[int], count: int, decoding: Decoding
    ) -> Generator[Progress | None, None, None]:
        yield from waiting_until(self._places.take)
        try:
            if self._failure or self._checked == -math.inf:  # since this request began to wait
                raise UnavailableError("the inference server is being checked; try again")
            text = ""
            with closing(
                self._client.chunks(self._name, row, count, decoding, self._tokenizer.end)
            ) as chunks:
                for chunk in chunks:
                    if chunk is None:
                        yield None
                        continue
                    text += chunk.text
                    answer, logprobs = (
                        self._tokenizer.answer_in(row, text),
                        spelled(chunk.scored, self._tokenizer),
                    )
                    yield Progress(answer, chunk.new_tokens, logprobs, chunk.cut_short)
                    if chunk.ended or chunk.cut_short:
                        return
            raise LostError("the inference server broke off its answer; try again")
        finally:
            self._places.give_back()

    def _stands(self, within: float) -> bool:
        return time.monotonic() - self._checked < (min(within, RETRY_SECONDS) if self._failure else within)

    def _check(self) -> None:
        if not self._places.take_first(QUEUE_SECONDS):
            raise RateError("the inference server is too busy to be checked; try again", 5)
        began = time.monotonic()
        try:
            with reading_answers():
                error = self._compare()
        except ReticentError as failure:
            self._failure, self._checked = str(failure), time.monotonic()
        else:
            log.info("the inference server's scores are %.2g nats from the audited model's", error)
            self._checked, self._failure = began, ""
        finally:
            self._places.give_back()
        SERVER_CHECKS.labels("fail" if self._failure else "pass").inc()

    def _compare(self) -> float:
        self._prepare()
        if (name := next((name for name in self._client.cards() if self._digits in name), None)) is None:
            raise UnavailableError(
                f"no model's name at the inference server holds {self._digits}, the start of this release's "
                "digest; load the release there, and put that in its name"
            )
        capacity = self._client.capacity(name)
        error = require_audited_scores(self._reference, partial(self._client.likeliest, name))
        self._name, self._places.count = name, capacity.requests
        self._positions = min(self._own_positions, capacity.tokens - 1)
        return error
