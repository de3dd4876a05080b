"""A cross-encoder, which reads a query together with a passage, and scores how well they match."""

import math
import threading
from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification

from reticent.errors import InputError, RunError
from reticent.models.encoders import load_encoder
from reticent.retrieval.binding import Tower
from reticent.retrieval.encoder import pinned, tower_of


class CrossEncoder:
    """A model with one output, a logit. `like` is the reranker that an index was made with."""

    def __init__(self, name: str, like: Tower | None = None) -> None:
        self._network = load_encoder(*pinned(name, like), kind=AutoModelForSequenceClassification)
        if self._network.model.config.num_labels != 1:
            raise InputError(
                f"model {name}: it gives several scores for a pair of texts, and not one; name another"
            )
        self.tower = tower_of(self._network)
        self._lock = threading.Lock()

    def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        """One text at a time, so that none is padded."""
        scores = []
        for text in texts:
            with self._lock, torch.no_grad():
                _, inputs = self._network.pair(query, text)
                scores.append(float(self._network.model(**inputs).logits[0, 0]))
        if not all(map(math.isfinite, scores)):
            raise RunError(
                f"model {self.tower.name} gave a score that is not finite; its weights are damaged"
            )
        return scores

    def has_word(self, word: str) -> bool:
        """Whether its vocabulary holds the word whole, as it does everyday words."""
        return len(self._network.token_ends(word)) == 1
