"""`Inference` over a model in this process."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from reticent.errors import InputError
from reticent.inference.greedy import cached_steps, decode, whole_steps
from reticent.inference.interface import Query, Scores
from reticent.inference.scoring import score_shared, score_whole
from reticent.inference.shortcuts import can_cache_steps, can_share_prompts
from reticent.models.causal import CausalModel
from reticent.models.padding import passes
from reticent.models.tokenizer import Tokenizer

MAX_NEW_TOKENS = 1024
MAX_TOKENS = 131072  # for models whose positions have no limit

_NO_VALUES = np.empty(0, np.float32)
_NOTHING = Scores(_NO_VALUES, np.empty(0, np.bool_), _NO_VALUES, _NO_VALUES)


class LocalInference:
    """`reading(base)` gives sole use of the model, with its adapter or without."""

    def __init__(
        self,
        model: CausalModel,
        tokenizer: Tokenizer,
        reading: Callable[[bool], AbstractContextManager[None]],
    ) -> None:
        self._model, self._tokenizer, self._reading = model, tokenizer, reading
        self._positions = model.positions or MAX_TOKENS

    def generate(self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False) -> list[str]:
        if not 1 <= max_new_tokens <= MAX_NEW_TOKENS:
            raise InputError(f"max_new_tokens must be from 1 to {MAX_NEW_TOKENS}, not {max_new_tokens}")
        model, tokenizer = self._model, self._tokenizer
        rows = [[tokenizer.begin, *tokenizer.encode(prompt)] for prompt in prompts]
        lengths = [len(row) - 1 + max_new_tokens for row in rows]
        self._require_fit("a prompt with its new tokens", max(lengths, default=0))
        texts: dict[int, str] = {}
        with self._reading(base):
            steps = cached_steps if can_cache_steps(model) else whole_steps
            # Each step reads all the weights however few rows it has, so wide batches repay their padding.
            budget = 2 * model.tokens_a_pass
            for group in passes(lengths, budget, slack=budget):
                batch = [rows[i] for i in group]
                tokens = decode(model, steps(model, batch), max_new_tokens, tokenizer.end)
                texts.update(zip(group, map(tokenizer.decode_continuation, batch, tokens), strict=True))
        return [texts[i] for i in range(len(rows))]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        # Each distinct text is scored once, by its row of tokens and the index of the first to score.
        asked = [[self._row(query.prompt, text) for text in query.continuations] for query in queries]
        scores = {(row, first): _NOTHING for keys in asked for row, first in keys if first == len(row)}
        with self._reading(base):
            for query, keys in zip(queries, asked, strict=True):
                wanted = [key for key in dict.fromkeys(keys) if key not in scores]
                if query.prompt and len(wanted) > 1 and can_share_prompts(self._model):
                    rows, firsts = zip(*wanted, strict=True)
                    scores.update(zip(wanted, score_shared(self._model, rows, firsts, moments), strict=True))
            if wanted := list(dict.fromkeys(key for keys in asked for key in keys if key not in scores)):
                rows, firsts = zip(*wanted, strict=True)
                scores.update(zip(wanted, score_whole(self._model, rows, firsts, moments), strict=True))
        return [[scores[key] for key in keys] for keys in asked]

    def _row(self, prompt: str, continuation: str) -> tuple[tuple[int, ...], int]:
        tokens, first = self._tokenizer.encode_continuation(prompt, continuation)
        self._require_fit("a prompt with its continuation", len(tokens))
        return (self._tokenizer.begin, *tokens), first + 1

    def _require_fit(self, what: str, tokens: int) -> None:
        if tokens > self._positions:
            raise InputError(f"{what} is longer than the model's {self._positions} positions; shorten it")
