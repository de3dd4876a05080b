"""`Inference` over a classifier in this process. Each label counts as one token."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from reticent.inference.decoding import GREEDY, Decoding
from reticent.inference.interface import Query, Scores
from reticent.models.classifier import Classifier, PairTokenizer
from reticent.models.runtime.local import MAX_TOKENS
from reticent.tasks.prompts import read_texts


class LabelInference:
    """`inference_context(base)` gives sole use of the model. Texts are cut to the model's positions."""

    def __init__(
        self,
        model: Classifier,
        tokenizer: PairTokenizer,
        inference_context: Callable[[bool], AbstractContextManager[None]],
    ) -> None:
        self._model, self._tokenizer, self._inference_context = model, tokenizer, inference_context

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        """The likeliest label, however it is asked to decode."""
        return [self._model.labels[best] for best in self._logprobs(prompts, base).argmax(axis=1)]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        asked = [[self._model.number_of(label) for label in query.continuations] for query in queries]
        scores = []
        for numbers, row in zip(
            asked, self._logprobs([query.prompt for query in queries], base), strict=True
        ):
            chances, finite = np.exp(row), np.maximum(row, -1e4)  # 0 · log 0 is 0
            mean = chances @ finite
            spread = np.array([[mean], [chances @ (finite - mean) ** 2]], np.float32)[:, : int(moments)]
            # Of labels that tie, only the one that `generate` gives counts as the likeliest.
            scores.append([Scores(row[[n]], np.array([n == row.argmax()]), *spread) for n in numbers])
        return scores

    def _logprobs(self, prompts: Sequence[str], base: bool) -> NDArray[np.float32]:
        limit = self._model.positions or MAX_TOKENS
        pairs = [self._tokenizer.encode(read_texts(prompt), limit) for prompt in prompts]
        with self._inference_context(base):
            return self._model.logprobs([p.tokens for p in pairs], [p.types for p in pairs]).cpu().numpy()
