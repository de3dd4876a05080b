"""What an auditor may ask of anything that answers questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Scores:
    """One entry for each token of a continuation, given everything before it."""

    logprobs: NDArray[np.float32]
    greedy: NDArray[np.bool_]  # the token was the likeliest one
    # Mean and variance of the log-probability under the model's own distribution; empty unless asked for.
    vocab_mean: NDArray[np.float32]
    vocab_variance: NDArray[np.float32]


@dataclass(frozen=True)
class Query:
    """Continuations that share a prompt, which is computed once.

    Tokens are those of `prompt + continuation` read as one record, the way training reads it. A token
    belongs to the continuation if it ends after the prompt does. With an empty prompt, every token that
    training would count in the loss is scored, except the end-of-text token.
    """

    prompt: str
    continuations: tuple[str, ...]


class Inference(Protocol):
    def generate(self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False) -> list[str]:
        """The greedy continuation of each prompt. With `base`, that of the model before fine-tuning."""

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        """For each query, the scores of each of its continuations."""
