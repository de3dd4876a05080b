"""How tokens are chosen, and when a text ends."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from reticent.errors import InputError

MAX_BEAMS = 16
MAX_STOPS = 16
MAX_STOP_CHARACTERS = 256
MAX_LOGPROBS = 20
MAX_PENALTY = 2
UNBATCHED_TOKENS = 1024  # in a served answer that cannot join its model's batch, and so has no shared cache

Finish = Literal["stop", "length"]


@dataclass(frozen=True)
class Decoding:
    """How to choose tokens: greedily, by default. A model's own penalties and settings never apply."""

    temperature: float = 0  # above 0, tokens are sampled
    top_p: float = 1
    seed: int | None = None  # with the prompt, it fixes a sample, whatever else is in the batch
    beams: int = 1
    stop: tuple[str, ...] = ()  # the text ends before the first of these
    # A token's logit falls by the first for each time that the answer has it, and by the second if it has.
    frequency_penalty: float = 0
    presence_penalty: float = 0
    logprobs: int | None = None  # a stream then scores each token, and so many of the likeliest in its place

    def __post_init__(self) -> None:
        if not 0 <= self.temperature <= 100:
            raise InputError("temperature must be from 0 to 100")
        if not 0 <= self.top_p <= 1:
            raise InputError("top_p must be from 0 to 1")
        if self.seed is not None and not -(2**63) <= self.seed < 2**63:
            raise InputError("seed must fit in 64 bits")
        if not 1 <= self.beams <= MAX_BEAMS:
            raise InputError(f"beams must be from 1 to {MAX_BEAMS}")
        if self.beams > 1 and self.temperature:
            raise InputError("beam search does not sample; set temperature to 0, or beams to 1")
        if len(self.stop) > MAX_STOPS or not all(0 < len(s) <= MAX_STOP_CHARACTERS for s in self.stop):
            raise InputError(f"give at most {MAX_STOPS} stop texts, of 1 to {MAX_STOP_CHARACTERS} characters")
        if not all(abs(one) <= MAX_PENALTY for one in (self.frequency_penalty, self.presence_penalty)):
            raise InputError(f"a penalty must be from -{MAX_PENALTY} to {MAX_PENALTY}")
        if self.beams > 1 and self.penalizes:
            raise InputError("beam search takes no penalties; set them to 0, or beams to 1")
        if not 0 <= (self.logprobs or 0) <= MAX_LOGPROBS:
            raise InputError(f"logprobs must be from 0 to {MAX_LOGPROBS}")

    @property
    def penalizes(self) -> bool:
        return bool(self.frequency_penalty or self.presence_penalty)


GREEDY = Decoding()


@dataclass(frozen=True, repr=False)
class TokenLogprob:
    """A token's log-probability under the model itself: before temperature, `top_p` and penalties."""

    token: str
    logprob: float
    top: tuple["TokenLogprob", ...] = ()  # the likeliest tokens in its place


@dataclass(frozen=True)
class Piece:
    """The next part of a streamed text. The last piece alone has `finish`, and the counts."""

    text: str
    finish: Finish | None = None
    prompt_tokens: int = 0
    new_tokens: int = 0
    logprobs: tuple[TokenLogprob, ...] = ()  # of the tokens since the piece before


@dataclass(frozen=True, repr=False)
class Progress:
    """An answer as far as it has been generated."""

    text: str
    new_tokens: int
    logprobs: tuple[TokenLogprob, ...] = ()  # of the tokens since the progress before
    cut_short: bool = False  # for want of room, though it may have fewer tokens than were asked for


def pieces_of(
    steps: Iterable[Progress | None], prompt_tokens: int, count: int, stop: Sequence[str]
) -> Generator[Piece, None, None]:
    """Ends at a stop text. A step of None, while the model is busy, gives an empty piece."""
    last, text, sent = Progress("", 0), "", 0
    unsent: tuple[TokenLogprob, ...] = ()
    for step in steps:
        if step is None:
            yield Piece("")
            continue
        last, text, unsent = step, before_stop(step.text, stop), unsent + step.logprobs
        if text != step.text:
            break
        if fresh := settled(text, stop)[sent:]:
            sent += len(fresh)
            yield Piece(fresh, logprobs=unsent)
            unsent = ()
    cut_short = (last.cut_short or last.new_tokens >= count) and text == last.text
    yield Piece(text[sent:], "length" if cut_short else "stop", prompt_tokens, last.new_tokens, unsent)


def before_stop(text: str, stop: Sequence[str]) -> str:
    """`text` up to the stop text that is complete first."""
    found = [(at + len(one), at) for one in stop if (at := text.find(one)) >= 0]
    return text[: min(found)[1]] if found else text


def settled(text: str, stop: Sequence[str]) -> str:
    """The start of `text` that no later token can change: no half of a character, or of a stop text."""
    text = text.rstrip("\N{REPLACEMENT CHARACTER}")
    held = (size for one in stop for size in range(1, len(one)) if text.endswith(one[:size]))
    return text[: len(text) - max(held, default=0)]
