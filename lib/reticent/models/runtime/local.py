"""`Inference` over a model in this process."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from numpy.typing import NDArray

from reticent.errors import InputError
from reticent.inference.decoding import GREEDY, Decoding, Piece
from reticent.inference.interface import NO_VALUES, Query, Scores, label_scores
from reticent.models.causal import CausalModel
from reticent.models.classifier import Classifier, PairTokenizer
from reticent.models.runtime.generation import generate_texts, stream_text
from reticent.models.runtime.kv_cache_checks import can_share_prompts
from reticent.models.runtime.scoring import score_shared_prefix, score_uncached
from reticent.models.tokenizer import Tokenizer
from reticent.tasks.prompts import read_texts

MAX_TOKENS = 131072  # for models whose positions have no limit

InferenceContext = Callable[[bool], AbstractContextManager[None]]  # locks the model; true gives its base
_NOTHING = Scores(NO_VALUES, np.empty(0, np.bool_), NO_VALUES, NO_VALUES)


class LocalInference:
    """`Inference` over a language model."""

    def __init__(self, model: CausalModel, tokenizer: Tokenizer, context: InferenceContext) -> None:
        self.model, self.tokenizer, self.context = model, tokenizer, context
        self.positions = model.positions or MAX_TOKENS

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        rows = [self.start(prompt, max_new_tokens) for prompt in prompts]
        with self.context(base):
            return generate_texts(self.model, self.tokenizer, rows, max_new_tokens, decoding)

    def stream(
        self, prompt: str, max_new_tokens: int, *, decoding: Decoding = GREEDY
    ) -> Generator[Piece, None, None]:
        row = self.start(prompt, max_new_tokens)
        context = partial(self.context, False)
        return stream_text(self.model, self.tokenizer, row, max_new_tokens, decoding, context)

    def token_ends(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.tokenizer.ends(text) for text in texts]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        # Each distinct text is scored once, by its row of tokens and the index of the first to score.
        asked = [[self._row(query, text) for text in query.continuations] for query in queries]
        scores = {(row, first): _NOTHING for keys in asked for row, first in keys if first == len(row)}
        with self.context(base):
            for query, keys in zip(queries, asked, strict=True):
                wanted = [key for key in dict.fromkeys(keys) if key not in scores]
                if query.prompt and len(wanted) > 1 and can_share_prompts(self.model):
                    rows, firsts = zip(*wanted, strict=True)
                    scores.update(
                        zip(wanted, score_shared_prefix(self.model, rows, firsts, moments), strict=True)
                    )
            if wanted := list(dict.fromkeys(key for keys in asked for key in keys if key not in scores)):
                rows, firsts = zip(*wanted, strict=True)
                scores.update(zip(wanted, score_uncached(self.model, rows, firsts, moments), strict=True))
        return [[scores[key] for key in keys] for keys in asked]

    def start(self, prompt: str, max_new_tokens: int) -> list[int]:
        return start_within(self.positions, self.tokenizer, prompt, max_new_tokens)

    def _row(self, query: Query, continuation: str) -> tuple[tuple[int, ...], int]:
        tokens, first = self.tokenizer.row(query.prompt, continuation)
        if query.bare and len(tokens) > 1:
            tokens, first = tokens[1:], max(first - 1, 1)
        _require_fit("a prompt with its continuation", len(tokens) - 1, self.positions)
        return tuple(tokens), first


def start_within(positions: int, tokenizer: Tokenizer, prompt: str, max_new_tokens: int) -> list[int]:
    """The prompt's tokens, if the answer has room after them."""
    if max_new_tokens < 1:
        raise InputError(f"max_new_tokens must be at least 1, not {max_new_tokens}")
    row = tokenizer.start(prompt)
    _require_fit("a prompt with its new tokens", len(row) - 1 + max_new_tokens, positions)
    return row


def _require_fit(what: str, tokens: int, positions: int) -> None:
    if tokens > positions:
        raise InputError(f"{what} is longer than the model's {positions} positions; shorten it")


class LabelInference:
    """`Inference` over a classifier. A label is one token. Texts are cut to the model's positions."""

    def __init__(self, model: Classifier, tokenizer: PairTokenizer, context: InferenceContext) -> None:
        self._model, self._tokenizer, self._context = model, tokenizer, context

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        """The likeliest label, however it is asked to decode."""
        return [self._model.labels[best] for best in self._logprobs(prompts, base).argmax(axis=1)]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        asked = [[self._model.number_of(label) for label in query.continuations] for query in queries]
        rows = self._logprobs([query.prompt for query in queries], base)
        return [[label_scores(row, n, moments) for n in own] for own, row in zip(asked, rows, strict=True)]

    def _logprobs(self, prompts: Sequence[str], base: bool) -> NDArray[np.float32]:
        limit = self._model.positions or MAX_TOKENS
        pairs = [self._tokenizer.encode(read_texts(prompt), limit) for prompt in prompts]
        with self._context(base):
            return self._model.logprobs([p.tokens for p in pairs], [p.types for p in pairs]).cpu().numpy()
