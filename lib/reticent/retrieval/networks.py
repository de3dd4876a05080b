"""Loading an encoder or a T5."""

from dataclasses import dataclass
from typing import Any

import tokenizers
from transformers import AutoModel, AutoModelForSeq2SeqLM

from reticent.errors import InputError
from reticent.models.files import BaseIdentity
from reticent.models.loading import device_of, load_tokenizer, load_weights, opened, require_whole

MAX_TOKENS = 512  # of one text, for an encoder or a reader

_T5 = ("t5", "mt5")


@dataclass(frozen=True)
class Network:
    identity: BaseIdentity
    model: Any
    tokenizer: tokenizers.Tokenizer

    def __post_init__(self) -> None:
        # BPE and Unigram remember the words that they have met, which would outlast an erasure.
        if resize := getattr(self.tokenizer.model, "_resize_cache", None):
            resize(0)

    def tokens(self, text: str) -> list[int]:
        """With the model's own special tokens, and cut to fit."""
        return list(self.tokenizer.encode(text).ids) or [0]


def load_encoder(name: str, revision: str | None) -> Network:
    with opened(name, revision) as (folder, identity, config):
        if config.is_encoder_decoder or config.model_type == "dpr":
            raise InputError(
                "it is not a plain encoder; name one such as sentence-transformers/all-MiniLM-L6-v2"
            )
        loaded = load_tokenizer(folder, config)
        model, lacking = load_weights(AutoModel, folder, config, len(loaded))
        require_whole({key for key in lacking if not key.startswith("pooler.")})
        if hasattr(model, "pooler"):
            model.register_module("pooler", None)
        tokenizer = loaded.backend_tokenizer
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # a text that spells one is only text
        positions = getattr(config, "max_position_embeddings", MAX_TOKENS)
        tokenizer.enable_truncation(min(MAX_TOKENS, positions, loaded.model_max_length))
        return Network(identity, model.to(device_of()), tokenizer)


def load_t5(name: str, revision: str | None) -> Network:
    with opened(name, revision) as (folder, identity, config):
        if config.model_type not in _T5:
            raise InputError(
                "it is not a T5, which Fusion-in-Decoder needs; name one such as google/flan-t5-base"
            )
        loaded = load_tokenizer(folder, config)
        model, lacking = load_weights(AutoModelForSeq2SeqLM, folder, config, len(loaded))
        require_whole(lacking)
        return Network(identity, model.to(device_of()), loaded.backend_tokenizer)
