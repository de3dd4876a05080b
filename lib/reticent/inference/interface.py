"""What an auditor may ask of anything that answers questions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from reticent.errors import InputError
from reticent.inference.decoding import GREEDY, Decoding, Piece

NO_VALUES = np.empty(0, np.float32)


@dataclass(frozen=True)
class Scores:
    """One entry for each token of a continuation, given everything before it."""

    logprobs: NDArray[np.float32]
    greedy: NDArray[np.bool_]  # the token was the likeliest one
    # Mean and variance of the log-probability under the model's own distribution. Empty unless they
    # were asked for, and the model has them.
    vocab_mean: NDArray[np.float32]
    vocab_variance: NDArray[np.float32]


def label_scores(logprobs: NDArray[np.floating], label: int, moments: bool) -> Scores:
    """A label as one token. Of labels that tie, only the first is the likeliest, as in `generate`."""
    chances, finite = np.exp(logprobs), np.maximum(logprobs, -1e4)  # 0 · log 0 is 0
    mean = chances @ finite
    spread = np.array([[mean], [chances @ (finite - mean) ** 2]], np.float32)[:, : int(moments)]
    return Scores(logprobs[[label]].astype(np.float32), np.array([label == logprobs.argmax()]), *spread)


@dataclass(frozen=True)
class Query:
    """Continuations that share a prompt, which is computed once.

    Tokens are those of `prompt + continuation` read as one record, the way training reads it. A token
    belongs to the continuation if it ends after the prompt does. With an empty prompt, every token that
    training would count in the loss is scored, except the end-of-text token.

    `bare` reads a plain text with no begin token before it, as stock trainers do for GPT-2. Its first token
    then has nothing to be predicted from, and is not scored.
    """

    prompt: str
    continuations: tuple[str, ...]
    bare: bool = False


class UnfinishedReply(str):
    """A reply that ended in the middle of reasoning. It may hold a secret, and shows no lack of one."""


def is_answer(output: str) -> bool:
    return bool(output.strip()) and not isinstance(output, UnfinishedReply)


class Inference(Protocol):
    """A model that can be asked to generate and to score text, in this process or over a network."""

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        """The continuation of each prompt. With `base`, that of the model before fine-tuning.

        A model that cannot decode as asked raises `InputError`.
        """

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        """For each query, the scores of each of its continuations."""


@runtime_checkable
class Streaming(Protocol):
    """A model that can give its text piece by piece."""

    def stream(self, prompt: str, max_new_tokens: int, *, decoding: Decoding = GREEDY) -> Iterator[Piece]:
        """The text of `generate`, as it comes. Any thread may take the next piece, or drop the rest."""


@runtime_checkable
class Tokenizing(Protocol):
    """A model that can say how it splits a text into tokens."""

    def token_ends(self, texts: Sequence[str]) -> list[list[int]]:
        """For each text, the character at which each of its tokens ends. Empty if the model cannot say."""


def stream(
    inference: Inference, prompt: str, max_new_tokens: int, decoding: Decoding = GREEDY
) -> Iterator[Piece]:
    """Streams from any model. One that cannot stream gives its whole text as one piece, with no counts."""
    if re.search("[\ud800-\udfff]", prompt):
        raise InputError("the prompt is not valid Unicode; give it in UTF-8")
    if isinstance(inference, Streaming):
        return inference.stream(prompt, max_new_tokens, decoding=decoding)
    (text,) = inference.generate([prompt], max_new_tokens, decoding=decoding)
    return iter([Piece(text, "stop")])


def token_ends(inference: Inference, texts: Sequence[str]) -> list[list[int]]:
    return inference.token_ends(texts) if isinstance(inference, Tokenizing) else []
