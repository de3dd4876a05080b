"""Loading a text encoder or a T5, with a tokenizer that remembers nothing of what it has read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tokenizers
import torch
from transformers import AutoModel, AutoModelForSeq2SeqLM

from reticent.errors import InputError
from reticent.models.devices import device_of
from reticent.models.files import BaseIdentity
from reticent.models.loading import (
    load_tokenizer,
    load_weights,
    open_pretrained,
    require_all_weights,
)

MAX_TOKENS = 512  # of one text, for an encoder or a reader


@dataclass(frozen=True)
class PretrainedEncoder:
    """A frozen encoder, or encoder-decoder, with its tokenizer."""

    identity: BaseIdentity
    model: Any
    tokenizer: tokenizers.Tokenizer

    def __post_init__(self) -> None:
        _without_cache(self.tokenizer)

    def tokens(self, text: str) -> list[int]:
        """The text's tokens with the model's own special ones, cut to fit. Never an empty list."""
        return list(self.tokenizer.encode(text).ids) or [0]

    def pair(self, first: str, second: str) -> tuple[tokenizers.Encoding, dict[str, torch.Tensor]]:
        """Two texts as one input, of which the longer is cut to fit, and the model's arguments for it."""
        encoding = self.tokenizer.encode(first, second)
        inputs = {"input_ids": encoding.ids}
        if getattr(self.model.config, "type_vocab_size", 1) > 1:
            inputs["token_type_ids"] = encoding.type_ids
        return encoding, {name: torch.tensor([row], device=self.model.device) for name, row in inputs.items()}

    @property
    def text_tokens(self) -> int:
        """How many tokens of a text `tokens` keeps."""
        assert self.tokenizer.truncation is not None
        return int(self.tokenizer.truncation["max_length"] - self.tokenizer.num_special_tokens_to_add(False))

    def token_ends(self, text: str) -> list[int]:
        """For each token of the text, uncut, the number of characters up to its end."""
        return [end for _, end in self.uncut.encode(text, add_special_tokens=False).offsets]

    @cached_property
    def uncut(self) -> tokenizers.Tokenizer:
        """The same tokenizer, with no limit on length."""
        tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        return _without_cache(tokenizer)


def _without_cache(tokenizer: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """BPE and Unigram cache the words that they have met, which would outlast an erasure."""
    if isinstance(tokenizer.model, tokenizers.models.BPE | tokenizers.models.Unigram):
        tokenizer.model._resize_cache(0)
    return tokenizer


def load_encoder(
    name: str, revision: str | None, max_tokens: int = MAX_TOKENS, kind: Any = AutoModel
) -> PretrainedEncoder:
    """A BERT-like model, with the head of `kind`. With none, its pooler is not used, and may lack weights."""
    with open_pretrained(name, revision) as (folder, identity, config):
        if config.is_encoder_decoder or config.model_type == "dpr":
            raise InputError(
                "it is not a plain encoder; name one such as sentence-transformers/all-MiniLM-L6-v2"
            )
        loaded = load_tokenizer(folder, config)
        model, lacking = load_weights(kind, folder, config, loaded)
        require_all_weights({key for key in lacking if not (kind is AutoModel and key.startswith("pooler."))})
        tokenizer = loaded.backend_tokenizer
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # a text that spells one is only text
        positions = getattr(config, "max_position_embeddings", max_tokens)
        tokenizer.enable_truncation(min(max_tokens, positions, loaded.model_max_length))
        return PretrainedEncoder(identity, model.to(device_of()), tokenizer)


def load_t5(name: str, revision: str | None) -> PretrainedEncoder:
    with open_pretrained(name, revision) as (folder, identity, config):
        if config.model_type not in ("t5", "mt5"):
            raise InputError(
                "it is not a T5, which Fusion-in-Decoder needs; name one such as google/flan-t5-base"
            )
        loaded = load_tokenizer(folder, config)
        model, lacking = load_weights(AutoModelForSeq2SeqLM, folder, config, loaded)
        require_all_weights(lacking)
        return PretrainedEncoder(identity, model.to(device_of()), loaded.backend_tokenizer)
