"""Released models as the institution's readers see them, over gRPC and HTTPS."""

import logging
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import TypeVar

from reticent.errors import (
    CancelledError,
    LimitError,
    NotFoundError,
    PolicyError,
    RateError,
    ReticentError,
    UnavailableError,
)
from reticent.identity import Caller
from reticent.inference import GREEDY, Decoding, Piece, Query, Scores
from reticent.inference.decoding import UNBATCHED_TOKENS
from reticent.normalization import group_names
from reticent.serving.backend import Completion, CompletionQuery, Emit, completion_of
from reticent.serving.prompt_adapter import PromptAdapter
from reticent.serving.registry import ModelRegistry, RegisteredModel

log = logging.getLogger(__name__)

T = TypeVar("T")

RECHECK_SECONDS = 1.0  # between checks of the evidence, while an answer is under way


class ServedModel(PromptAdapter):
    """A release, for one request. Its text comes from the batch, or from the site's inference server."""

    def __init__(self, registry: ModelRegistry, entry: RegisteredModel) -> None:
        super().__init__(entry.task, lambda: self._loaded(registry.using(entry)))
        self._registry, self._entry, self._checked = registry, entry, time.monotonic()
        self.cancelled = threading.Event()

    def room(self, prompt: str) -> int:
        with self._loaded(self._registry.generating(self._entry)) as generation:
            return max(generation.room(self._from_text(prompt)), 1)

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        if base or decoding.beams > 1 or self.spec.gives_label:
            if max_new_tokens > UNBATCHED_TOKENS and not self.spec.gives_label:
                raise LimitError(f"with beams or `base`, an answer may have {UNBATCHED_TOKENS} tokens")
            texts = super().generate(prompts, max_new_tokens, base=base, decoding=decoding)
            self._require_still_released()
            return texts

        def text(prompt: str) -> str:
            return "".join(one.text for one in self.stream(prompt, max_new_tokens, decoding=decoding))

        with self._registry.places(len(prompts)) as places, ThreadPoolExecutor(places) as pool:
            try:
                return list(pool.map(text, prompts))
            except BaseException:
                self.cancelled.set()  # the other prompts' answers are of no use
                raise

    def stream(
        self, prompt: str, max_new_tokens: int, *, decoding: Decoding = GREEDY
    ) -> Generator[Piece, None, None]:
        if self.spec.gives_label:
            yield from super().stream(prompt, max_new_tokens, decoding=decoding)
            return
        with (
            self._loaded(self._registry.generating(self._entry)) as generation,
            closing(generation.stream(self._from_text(prompt), max_new_tokens, decoding=decoding)) as pieces,
        ):
            for piece in pieces:
                if self.cancelled.is_set():
                    raise CancelledError("the caller has left")
                self._require_still_released()
                if piece.text or piece.finish:
                    yield piece

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        if self._registry.settings.logprobs is False:
            raise PolicyError("this site gives readers no log-probabilities, as `serving.logprobs` says")
        scores = super().score(queries, base=base, moments=moments)
        self._require_still_released()
        return scores

    def _require_still_released(self) -> None:
        if time.monotonic() - self._checked > RECHECK_SECONDS:
            if not self._registry.in_service([self._entry.release.folder.parent]):
                raise NotFoundError("the model has just gone out of service")
            self._checked = time.monotonic()

    @contextmanager
    def _loaded(self, loading: AbstractContextManager[T]) -> Iterator[T]:
        with ExitStack() as stack:
            try:
                model = stack.enter_context(loading)
            except RateError:
                raise
            except ReticentError as error:  # it may name the site's files, and is not the caller's mistake
                log.error("job %s: its model cannot be served: %s", self._entry.release.job, error)
                raise UnavailableError(
                    "the model cannot be served for now; the site's log says why"
                ) from None
            yield model


class ModelBackend:
    """The `Backend` of released models."""

    def __init__(self, registry: ModelRegistry, groups: Sequence[str]) -> None:
        self._registry, self._groups = registry, group_names(groups)

    def models(self, caller: Caller) -> list[str]:
        return self._registry.names() if self._admits(caller) else []

    def find(self, caller: Caller, name: str) -> ServedModel:
        if not self._admits(caller):
            raise PolicyError("the caller is in none of the groups that may ask the models here")
        return ServedModel(self._registry, self._registry.find(name))

    def answer(self, caller: Caller, question: CompletionQuery, emit: Emit) -> Completion:
        model = self.find(caller, question.model)
        model.cancelled = question.cancelled
        if not self._registry.settings.logprobs:
            question.refuse_logprobs("this site has not set `serving.logprobs: true`")
        prompt = model.from_chat(question.messages) if question.messages else question.text
        if model.spec.gives_label:
            question.refuse_logprobs("a classifier gives only its label")
            return Completion(model.generate([prompt], 1)[0])
        count = question.max_tokens
        if question.open_ended:
            is_a_turn = question.messages or model.spec.is_chat  # it ends by itself, as plain text may not
            count = min(count if is_a_turn else question.tokens(), model.room(prompt))
        with closing(model.stream(prompt, count, decoding=question.decoding)) as pieces:
            return completion_of(pieces, question, emit)

    def _admits(self, caller: Caller) -> bool:
        return "public" in self._groups or bool(self._groups & caller.groups)
