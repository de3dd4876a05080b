"""A cross-encoder, which reads a query together with a passage, and scores how well they match."""

import threading
from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification

from reticent.errors import InputError
from reticent.models.encoders import load_encoder
from reticent.retrieval.binding import Tower
from reticent.retrieval.encoder import pinned, tower_of


class Reranker:
    """A model with one output, a logit. `like` is the reranker that an index was made with."""

    def __init__(self, name: str, like: Tower | None = None) -> None:
        self._network = load_encoder(*pinned(name, like), kind=AutoModelForSequenceClassification)
        if self._network.model.config.num_labels != 1:
            raise InputError(f"model {name}: a reranker gives one score, and it gives several; name another")
        self.tower = tower_of(self._network)
        self._lock = threading.Lock()

    def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        """One text at a time, so that none is padded."""
        scores = []
        for text in texts:
            with self._lock, torch.no_grad():
                _, inputs = self._network.pair(query, text)
                scores.append(float(self._network.model(**inputs).logits[0, 0]))
        return scores
