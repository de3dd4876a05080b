"""Choosing the next token from a model's logits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reticent.inference.decoding import Decoding

_COLDEST = 1e-6  # a lower temperature could overflow, and would choose the same


@dataclass(frozen=True, repr=False)
class Token:
    """A chosen token, with its log-probability and the likeliest tokens' if those were asked for."""

    number: int
    logprob: float | None = None
    top: tuple[tuple[int, float], ...] = ()


class Sampler:
    """Chooses next tokens. Each row has its own generator, so no sample depends on the rest of its batch."""

    def __init__(self, prompts: Sequence[Sequence[int]], decoding: Decoding) -> None:
        self._decoding = decoding
        self._generators = [np.random.default_rng(_seed(decoding.seed, prompt)) for prompt in prompts]
        self._counts: Tensor | None = None  # [rows, vocabulary], of the tokens chosen so far

    def choose(self, logits: Tensor) -> Tensor:
        """[rows, vocabulary] → [rows]."""
        if not self._decoding.penalizes:
            return self._draw(logits)
        counts = self._counts = torch.zeros_like(logits) if self._counts is None else self._counts
        penalties = self._decoding.frequency_penalty * counts + self._decoding.presence_penalty * (counts > 0)
        chosen = self._draw(logits - penalties)
        counts[torch.arange(len(chosen)), chosen] += 1
        return chosen

    def choose_one(self, logits: Tensor) -> Token:
        """For a sampler of one row: [1, vocabulary]."""
        number = int(self.choose(logits))
        if (wanted := self._decoding.logprobs) is None:
            return Token(number)
        logprobs = logits[0].log_softmax(dim=0)
        values, numbers = logprobs.topk(min(wanted, len(logprobs)))
        return Token(
            number, float(logprobs[number]), tuple(zip(numbers.tolist(), values.tolist(), strict=True))
        )

    def _draw(self, logits: Tensor) -> Tensor:
        if not self._decoding.temperature:
            return logits.argmax(dim=1)
        chances = (logits / max(self._decoding.temperature, _COLDEST)).softmax(dim=1).double()
        if self._decoding.top_p < 1:
            ordered, order = chances.sort(dim=1, descending=True)
            outside = ordered.cumsum(dim=1) - ordered >= self._decoding.top_p
            outside[:, 0] = False
            chances.scatter_(1, order, ordered.masked_fill(outside, 0))
        sums = chances.cumsum(dim=1)
        draws = sums.new_tensor([[1 - generator.random()] for generator in self._generators])  # in (0, 1]
        return torch.searchsorted(sums, draws * sums[:, -1:]).flatten()


def _seed(seed: int | None, prompt: Sequence[int]) -> int | None:
    return (
        None if seed is None else int.from_bytes(hashlib.sha256(f"{seed} {list(prompt)}".encode()).digest())
    )
