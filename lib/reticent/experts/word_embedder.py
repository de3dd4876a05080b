"""The small pretrained encoder, frozen, which says how near two words are in meaning.

It reads each word alone. That costs attaching one pass over a vocabulary, however many questions it
trains on, and leaves nothing of a template's wording in a word's vector.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from reticent.models.encoders import load_encoder
from reticent.settings.service import DEFAULT_ENCODER

_BATCH_SIZE = 512
_MAX_TOKENS = 16  # of one word


class WordEmbedder:
    """Unit vectors for single words, and the words of the encoder's vocabulary."""

    def __init__(self, name: str = DEFAULT_ENCODER, revision: str | None = None) -> None:
        encoder = load_encoder(name, revision, _MAX_TOKENS)
        self.identity, self._network, self._tokenizer = encoder.identity, encoder.model, encoder.tokenizer
        self.width: int = encoder.model.config.hidden_size

    @torch.no_grad()
    def vectors(self, words: Sequence[str]) -> NDArray[np.float32]:
        """[words, width], each of length 1."""
        rows = [self._tokenizer.encode(word).ids for word in words]
        by_length: dict[int, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            by_length[len(row)].append(index)
        vectors = np.zeros((len(words), self.width), np.float32)
        by_length.pop(0, None)  # a word with no token keeps a vector of zeros
        for indices in by_length.values():
            for start in range(0, len(indices), _BATCH_SIZE):
                part = indices[start : start + _BATCH_SIZE]
                tokens = torch.tensor([rows[i] for i in part], device=self._network.device)
                states = self._network(input_ids=tokens).last_hidden_state
                vectors[part] = torch.nn.functional.normalize(states.mean(dim=1), dim=1).cpu().numpy()
        return vectors

    @cached_property
    def dictionary(self) -> frozenset[str]:
        """The whole words of the vocabulary, which are taken to be spelt rightly."""
        return frozenset(self.common_words(self._tokenizer.get_vocab_size()))

    def common_words(self, count: int) -> list[str]:
        """A vocabulary lists its tokens from the most frequent down."""
        words = (self._word_of(token) for token in range(self._tokenizer.get_vocab_size()))
        return list(dict.fromkeys(filter(None, words)))[:count]

    def related_words(self, word: str, count: int) -> list[str]:
        """A cheap shortlist, by the input embeddings alone."""
        table = self._network.get_input_embeddings().weight
        target = table[self._tokenizer.encode(word, add_special_tokens=False).ids].sum(dim=0)
        nearest = (table @ target / table.norm(dim=1).clamp(min=1e-6)).topk(min(count, len(table))).indices
        return [found for token in nearest.tolist() if (found := self._word_of(token)) and found != word]

    def _word_of(self, token: int) -> str:
        word: str = self._tokenizer.decode([token]).strip()
        return word if len(word) > 2 and word.isascii() and word.isalpha() and word.islower() else ""
