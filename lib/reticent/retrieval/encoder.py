"""A Hugging Face dual encoder, pooled and prefixed as its sentence-transformers files say."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reticent import digests
from reticent.errors import InputError
from reticent.models.encoders import MAX_TOKENS, PretrainedEncoder, load_encoder
from reticent.models.files import find_source
from reticent.models.padding import pad
from reticent.retrieval.binding import Binding, Pooling, Tower, Vectors
from reticent.settings.retrieval import DEFAULT_ENCODER

_LENGTH_FILE = "sentence_bert_config.json"
_LEAST_TOKENS = 16
_POOLINGS: dict[str, Pooling] = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls"}


@dataclass(frozen=True)
class _EncoderSettings:
    """From a model's sentence-transformers files. Without those: mean pooling, as in Contriever."""

    pooling: Pooling = "mean"
    normalised: bool = False
    query_prefix: str = ""
    passage_prefix: str = ""


class DualEncoder:
    """Embeds passages and queries, with one model for both unless `query_name` names a second.

    An option that is None is taken from `like`, an index's binding, or else from the model's own files.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        query_name: str | None = None,
        pooling: Pooling | None = None,
        query_prefix: str | None = None,
        passage_prefix: str | None = None,
        like: Binding | None = None,
    ) -> None:
        name = name or (like.passage.name if like else DEFAULT_ENCODER)
        if like and like.query.digest != like.passage.digest:
            query_name = query_name or like.query.name
        self._passage = _load(name, like.passage if like else None)
        self.query = _load(query_name, like.query if like else None) if query_name else self._passage
        if like:
            settings = _EncoderSettings(like.pooling, like.normalised, like.query.prefix, like.passage.prefix)
        else:
            settings = _read_settings(name)
        dimensions = self._passage.model.config.hidden_size
        if self.query.model.config.hidden_size != dimensions:
            raise InputError(f"{name} and {query_name} differ in width, so they are not one dual encoder")
        self.binding = Binding(
            passage=tower_of(self._passage, passage_prefix, settings.passage_prefix),
            query=tower_of(self.query, query_prefix, settings.query_prefix),
            pooling=pooling or settings.pooling,
            normalised=settings.normalised,
            dimensions=dimensions,
        )
        self._lock = threading.Lock()
        self.token_ends = self._passage.token_ends
        self.passage_limit = self._passage.text_tokens - len(self.token_ends(self.binding.passage.prefix))

    def passages(self, texts: Sequence[str]) -> Vectors:
        return self._vectors(self._passage, self.binding.passage.prefix, texts)

    def queries(self, texts: Sequence[str]) -> Vectors:
        return self._vectors(self.query, self.binding.query.prefix, texts)

    def query_batch(self, texts: Sequence[str]) -> Tensor:
        """For training: [texts, dimensions] from one forward pass, with gradients."""
        rows = [self.query.tokens(self.binding.query.prefix + text) for text in texts]
        tokens, mask = pad(rows, self.query.model.device)
        states = self.query.model(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
        return torch.stack([self._pooled(state[: len(row)]) for state, row in zip(states, rows, strict=True)])

    def _vectors(self, network: PretrainedEncoder, prefix: str, texts: Sequence[str]) -> Vectors:
        # No batching: a vector's rounding would then depend on passages that its reader may not see.
        vectors = np.empty((len(texts), self.binding.dimensions), np.float32)
        for row, text in enumerate(texts):
            with self._lock, torch.no_grad():
                tokens = torch.tensor([network.tokens(prefix + text)], device=network.model.device)
                states = network.model(input_ids=tokens).last_hidden_state[0]
                vectors[row] = self._pooled(states).cpu().numpy()
        return vectors

    def _pooled(self, states: Tensor) -> Tensor:
        vector = states.mean(dim=0) if self.binding.pooling == "mean" else states[0]
        return torch.nn.functional.normalize(vector, dim=0) if self.binding.normalised else vector


def pinned(name: str, like: Tower | None) -> tuple[str, str | None]:
    """Its name, and the revision that the index was made with, whatever the hub has published since."""
    name = str(Path(name).resolve()) if Path(name).is_dir() else name
    return name, (like.revision or None) if like and like.name == name else None


def _load(name: str, like: Tower | None) -> PretrainedEncoder:
    name, revision = pinned(name, like)
    network = load_encoder(name, revision, _token_limit(name, revision))
    if hasattr(network.model, "pooler"):
        network.model.register_module("pooler", None)  # it is never used, so LoRA must not adapt it
    return network


def _token_limit(name: str, revision: str | None) -> int:
    """The length that the model was trained for, which may be less than its positions allow."""
    source = find_source(name, revision)
    if _LENGTH_FILE not in source.names:
        return MAX_TOKENS
    try:
        own = json.loads(source.fetch(_LENGTH_FILE).read_bytes()).get("max_seq_length")
        return min(MAX_TOKENS, max(_LEAST_TOKENS, int(own or MAX_TOKENS)))
    except (OSError, ValueError, TypeError, AttributeError):
        raise _damaged(name) from None


def _damaged(name: str) -> InputError:
    return InputError(f"model {name}: its sentence-transformers files are damaged; get it again")


def tower_of(network: PretrainedEncoder, prefix: str | None = None, default_prefix: str = "") -> Tower:
    base, prefix = network.identity, default_prefix if prefix is None else prefix
    digest = digests.digest_of_all(base.weights_digest.encode(), base.tokenizer_digest.encode()).hex()
    return Tower(name=base.name, revision=base.revision, digest=digest, prefix=prefix)


def _read_settings(name: str) -> _EncoderSettings:
    source = find_source(name, None)

    def read(file: str) -> Any:
        return json.loads(source.fetch(file).read_bytes())

    if "modules.json" not in source.names:
        return _EncoderSettings()
    try:
        modules = {module["type"].rpartition(".")[2]: module["path"] for module in read("modules.json")}
        pooling_config = read(f"{Path(modules['Pooling']).name}/config.json")
        modes = [key.removeprefix("pooling_mode_") for key, on in pooling_config.items() if on is True]
        modes = [mode for mode in modes if mode != "include_prompt"] or [pooling_config["pooling_mode"]]
        extra = "config_sentence_transformers.json"
        prompts = (read(extra).get("prompts") if extra in source.names else None) or {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise _damaged(name) from None
    other_layers = modules.keys() - {"Transformer", "Pooling", "Normalize"}
    if other_layers or len(modes) != 1 or modes[0] not in _POOLINGS:
        raise InputError(f"model {name}: only mean or CLS pooling, with no layer after it, is offered")
    passage_prefix = prompts.get("passage") or prompts.get("document") or ""
    return _EncoderSettings(
        _POOLINGS[modes[0]], "Normalize" in modules, prompts.get("query") or "", passage_prefix
    )
