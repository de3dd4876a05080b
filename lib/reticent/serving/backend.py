"""What the OpenAI-compatible endpoint asks of the service behind it."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from reticent.errors import InputError
from reticent.identity import Caller
from reticent.inference.decoding import GREEDY, Decoding, Piece, TokenLogprob, before_stop
from reticent.tasks.chats import Message

DEFAULT_TOKENS = 128  # for a model that may never end its text

Emit = Callable[[Piece], None]


@dataclass(frozen=True)
class CompletionQuery:
    """A request that is within the limits."""

    model: str
    text: str = field(repr=False)  # a completion's prompt, or a chat's last user turn
    max_tokens: int
    messages: tuple[Message, ...] = field(default=(), repr=False)  # a chat's turns; none for a completion
    decoding: Decoding = GREEDY
    open_ended: bool = False  # the caller named no length, and `max_tokens` is the site's limit
    # Set once the caller has left: no more text is wanted.
    cancelled: threading.Event = field(default_factory=threading.Event, compare=False, repr=False)

    def tokens(self) -> int:
        return min(self.max_tokens, DEFAULT_TOKENS) if self.open_ended else self.max_tokens

    def refuse_logprobs(self, why: str) -> None:
        if self.decoding.logprobs is not None:
            raise InputError(f"logprobs: {why}; leave it out")


@dataclass(frozen=True)
class Usage:
    """The tokens that a completion read and wrote."""

    prompt_tokens: int
    completion_tokens: int


@dataclass(frozen=True)
class Completion:
    """A backend's whole answer to a query."""

    text: str = field(repr=False)
    finished: bool = True  # false: it was cut at `max_tokens`
    usage: Usage | None = None
    extra: Mapping[str, object] = field(default_factory=dict, repr=False)  # more keys for the response
    logprobs: tuple[TokenLogprob, ...] = field(default=(), repr=False)


class Backend(Protocol):
    """The models behind the endpoint. Called on worker threads, and only for a verified caller."""

    def models(self, caller: Caller) -> Sequence[str]:
        """The names that this caller may ask."""

    def answer(self, caller: Caller, query: CompletionQuery, emit: Emit) -> Completion:
        """Either emits all of its text, piece by piece, and stops at the stop texts; or emits none."""


def completion_of(pieces: Iterable[Piece], query: CompletionQuery, emit: Emit) -> Completion:
    """Emits a model's pieces until they end, or the caller leaves."""
    texts: list[str] = []
    logprobs: list[TokenLogprob] = []
    for piece in pieces:
        if piece.text or piece.logprobs:
            emit(piece)
        texts.append(piece.text)
        logprobs += piece.logprobs
        if piece.finish:
            usage = Usage(piece.prompt_tokens, piece.new_tokens) if piece.prompt_tokens else None
            return Completion("".join(texts), piece.finish == "stop", usage, logprobs=tuple(logprobs))
        if query.cancelled.is_set():
            break
    return Completion("".join(texts), finished=False)


def answer_in_pieces(backend: Backend, caller: Caller, query: CompletionQuery, send: Emit) -> Completion:
    """The pieces given to `send` add up to the answer, whether or not the backend streams."""
    streamed = False

    def emit(piece: Piece) -> None:
        nonlocal streamed
        streamed = True
        send(piece)

    answer = backend.answer(caller, query, emit)
    if streamed:
        return answer
    if kept := before_stop(answer.text, query.decoding.stop):
        send(Piece(kept))
    return replace(answer, text=kept, finished=answer.finished or kept != answer.text)
