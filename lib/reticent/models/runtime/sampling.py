"""Choosing each row's next token: the likeliest, or one drawn from the nucleus."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from reticent.inference.decoding import Decoding

_COLDEST = 1e-6  # a lower temperature could overflow, and would choose the same


class Sampler:
    """Chooses next tokens. Each row has its own generator, so no sample depends on the rest of its batch."""

    def __init__(self, prompts: Sequence[Sequence[int]], decoding: Decoding) -> None:
        self._decoding = decoding
        self._generators = [np.random.default_rng(_seed(decoding.seed, prompt)) for prompt in prompts]

    def choose(self, logits: Tensor) -> Tensor:
        """[rows, vocabulary] → [rows]."""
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
