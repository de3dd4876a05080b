"""Running any model that gives a text, or a pair of texts, one of a few labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import tokenizers
import torch
from torch import Tensor
from transformers import PreTrainedModel

from reticent.errors import InputError
from reticent.models.causal import MICRO_BATCH_TOKENS, TransformerModel, refuse_nan
from reticent.models.files import BaseIdentity
from reticent.models.padding import SLACK, micro_batches, pad
from reticent.models.tokenizer import encode_plain, make_plain

TokenLists = Sequence[Sequence[int]]


@dataclass(frozen=True, repr=False)
class EncodedPair:
    """One text or two, as the tokens and token types that a classifier reads."""

    tokens: list[int]
    types: list[int]
    kept: list[str]  # as much of each text as the tokens hold


class PairTokenizer:
    """Joins one or two texts with the model's own special tokens. A string that spells one is not one."""

    def __init__(self, backend: tokenizers.Tokenizer, empty: int) -> None:
        make_plain(backend)
        self._backend, self._empty = backend, empty

    def encode(self, texts: Sequence[str], limit: int) -> EncodedPair:
        """Cuts the longer text first, until all fits in `limit` tokens."""
        if not 1 <= len(texts) <= 2:
            raise InputError("a classifier reads one text, or a pair")
        parts = [encode_plain(self._backend, text) for text in texts]
        room, kept = limit - self._backend.num_special_tokens_to_add(len(texts) == 2), list(texts)
        longest_first = sorted(range(len(parts)), key=lambda at: -len(parts[at]))
        for at, half in zip(longest_first, (room - room // 2, room // 2), strict=False):
            other = len(parts[1 - at]) if len(parts) == 2 else 0
            if len(parts[at]) > (size := max(room - other, half)):
                kept[at] = texts[at][: parts[at].offsets[size - 1][1]]
                # Truncation alone keeps the rest in pieces, and a pair's would be joined each to each.
                parts[at] = encode_plain(self._backend, kept[at])
                parts[at].truncate(size)
        joined = self._backend.post_process(parts[0], parts[1] if len(parts) == 2 else None)
        return EncodedPair(joined.ids or [self._empty], joined.type_ids or [0], kept)


class Classifier(TransformerModel):
    """A sequence classification network, with the names of its labels."""

    def __init__(self, network: PreTrainedModel, labels: tuple[str, ...], typed: bool) -> None:
        """`typed` says that the model tells the texts of a pair apart by token types."""
        super().__init__(network)
        self.labels = labels
        self._typed, self._numbers = typed, {label: number for number, label in enumerate(labels)}
        self._padding: int = network.config.get_text_config().pad_token_id

    def number_of(self, label: str) -> int:
        if label not in self._numbers:
            raise InputError(f"a label is not one of the model's {len(self.labels)}")
        return self._numbers[label]

    def logits(self, tokens: TokenLists, types: TokenLists) -> Tensor:
        """[rows, labels]."""
        padded, real = pad(tokens, self.device)
        inputs = {"input_ids": padded.masked_fill(~real, self._padding), "attention_mask": real.long()}
        if self._typed:
            inputs["token_type_ids"] = pad(types, self.device)[0]
        logits: Tensor = self.network(**inputs, return_dict=True).logits
        return logits

    def logprobs(self, tokens: TokenLists, types: TokenLists) -> Tensor:
        """[rows, labels], for any number of rows."""
        logprobs = torch.empty(len(tokens), len(self.labels), device=self.device)
        for group in micro_batches([len(row) for row in tokens], MICRO_BATCH_TOKENS, SLACK[self.device.type]):
            logits = self.logits([tokens[i] for i in group], [types[i] for i in group])
            logprobs[group] = logits.log_softmax(dim=1)
        return refuse_nan(logprobs)


@dataclass(frozen=True)
class PretrainedClassifier:
    """A classifier as it was loaded, with all that is needed to run it and save it again."""

    identity: BaseIdentity
    model: Classifier
    tokenizer: PairTokenizer
    files: Mapping[str, bytes] = field(repr=False)  # config.json, and the tokenizer's
    head: tuple[str, ...]  # the modules that the labels need, by name
