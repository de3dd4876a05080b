"""`Inference` over a model in this process."""

from collections.abc import Callable, Iterator, Sequence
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

MAX_NEW_TOKENS = 1024
MAX_TOKENS = 131072  # for models whose positions have no limit

InferenceContext = Callable[[bool], AbstractContextManager[None]]  # locks the model; true gives its base
_NOTHING = Scores(NO_VALUES, np.empty(0, np.bool_), NO_VALUES, NO_VALUES)


class LocalInference:
    """`Inference` over a language model."""

    def __init__(self, model: CausalModel, tokenizer: Tokenizer, context: InferenceContext) -> None:
        self._model, self._tokenizer, self._context = model, tokenizer, context
        self._positions = model.positions or MAX_TOKENS

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        rows = self._starts(prompts, max_new_tokens)
        with self._context(base):
            return generate_texts(self._model, self._tokenizer, rows, max_new_tokens, decoding)

    def stream(self, prompt: str, max_new_tokens: int, *, decoding: Decoding = GREEDY) -> Iterator[Piece]:
        (row,) = self._starts([prompt], max_new_tokens)
        context = partial(self._context, False)
        return stream_text(self._model, self._tokenizer, row, max_new_tokens, decoding, context)

    def token_ends(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._tokenizer.ends(text) for text in texts]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        # Each distinct text is scored once, by its row of tokens and the index of the first to score.
        asked = [[self._row(query, text) for text in query.continuations] for query in queries]
        scores = {(row, first): _NOTHING for keys in asked for row, first in keys if first == len(row)}
        with self._context(base):
            for query, keys in zip(queries, asked, strict=True):
                wanted = [key for key in dict.fromkeys(keys) if key not in scores]
                if query.prompt and len(wanted) > 1 and can_share_prompts(self._model):
                    rows, firsts = zip(*wanted, strict=True)
                    scores.update(
                        zip(wanted, score_shared_prefix(self._model, rows, firsts, moments), strict=True)
                    )
            if wanted := list(dict.fromkeys(key for keys in asked for key in keys if key not in scores)):
                rows, firsts = zip(*wanted, strict=True)
                scores.update(zip(wanted, score_uncached(self._model, rows, firsts, moments), strict=True))
        return [[scores[key] for key in keys] for keys in asked]

    def _starts(self, prompts: Sequence[str], max_new_tokens: int) -> list[list[int]]:
        if not 1 <= max_new_tokens <= MAX_NEW_TOKENS:
            raise InputError(f"max_new_tokens must be from 1 to {MAX_NEW_TOKENS}, not {max_new_tokens}")
        rows = [self._tokenizer.start(prompt) for prompt in prompts]
        for row in rows:
            self._require_fit("a prompt with its new tokens", len(row) - 1 + max_new_tokens)
        return rows

    def _row(self, query: Query, continuation: str) -> tuple[tuple[int, ...], int]:
        tokens, first = self._tokenizer.row(query.prompt, continuation)
        if query.bare and len(tokens) > 1:
            tokens, first = tokens[1:], max(first - 1, 1)
        self._require_fit("a prompt with its continuation", len(tokens) - 1)
        return tuple(tokens), first

    def _require_fit(self, what: str, tokens: int) -> None:
        if tokens > self._positions:
            raise InputError(f"{what} is longer than the model's {self._positions} positions; shorten it")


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
