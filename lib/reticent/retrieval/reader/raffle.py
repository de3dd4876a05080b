"""Raffle's model: a Fusion-in-Decoder reader and a query encoder, each with an adapter once it is trained.

The passage encoder is never trained, so an index never goes stale.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file

from reticent.errors import InputError
from reticent.inference.interface import Scores
from reticent.models.encoders import MAX_TOKENS
from reticent.models.peft.adapted_model import memory_errors
from reticent.models.peft.lora import PEFT_WEIGHTS, Lora
from reticent.models.writing import write_tensors
from reticent.retrieval.binding import Vectors
from reticent.retrieval.documents import Answer, Hit
from reticent.retrieval.encoder import Encoder
from reticent.retrieval.index import Index
from reticent.retrieval.reader.fusion import FusionInDecoder
from reticent.settings.training import Method
from reticent.storage.documents import VersionedJson

MANIFEST = "retrieval.json"
_QUERY_WEIGHTS = "query_encoder.safetensors"


class RaffleManifest(VersionedJson):
    """retrieval.json. It names the encoder by digest alone, since each site may keep it at another path."""

    reader: str
    revision: str
    encoder_digest: str
    method: Method
    trained_query_encoder: bool


class Raffle:
    """The `Reader` that `retrieval_qa` trains. Until `adapt` is called, it is a plain T5."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.fusion = FusionInDecoder(name, revision)
        self.identity = self.fusion.identity
        self.encoder: Encoder | None = None
        self.adapters: list[Lora] = []
        self.lock = threading.RLock()

    @classmethod
    def load(cls, folder: Path, index: Index) -> Self:
        """Opens what `save` wrote. The caller must have checked its verdicts."""
        manifest = RaffleManifest.read(folder / MANIFEST)
        assert manifest is not None
        wanted = manifest.trained_query_encoder and index.method != "bm25"
        if wanted and index.binding and index.binding.digest != manifest.encoder_digest:
            raise InputError(f"{folder} was trained with another encoder than this index's; use its own")
        model = cls(manifest.reader, manifest.revision or None)
        # A copy of its own: the index goes on encoding passages with the original.
        encoder = Encoder(like=index.embedder().binding) if wanted else None
        model.adapt(manifest.method, 0, manifest.encoder_digest, encoder)
        for adapter, file in zip(model.adapters, (PEFT_WEIGHTS, _QUERY_WEIGHTS), strict=False):
            adapter.restore(load_file(folder / file))
        return model

    def adapt(self, method: Method, seed: int, encoder_digest: str, encoder: Encoder | None) -> None:
        """Adds LoRA to the reader, and to the query encoder if one is given.

        The identity then covers the encoder too, so silos with different encoders do not train together.
        """
        base, self.encoder = self.fusion.identity, encoder
        networks = [self.fusion.model, *([encoder.query.model] if encoder else [])]
        self.adapters = [Lora(network, method, seed) for network in networks]
        both = hashlib.sha256(f"{base.weights_digest} {encoder_digest}".encode()).hexdigest()
        self.identity = replace(base, weights_digest=f"sha256:{both}")
        self._manifest = RaffleManifest(
            reader=base.name,
            revision=base.revision,
            encoder_digest=encoder_digest,
            method=method,
            trained_query_encoder=encoder is not None,
        )

    def save(self, folder: Path) -> None:
        with self.lock:
            self.adapters[0].write(folder, self.fusion.identity, "SEQ_2_SEQ_LM")
            for adapter in self.adapters[1:]:
                write_tensors(folder / _QUERY_WEIGHTS, adapter.tensors())
            self._manifest.write(folder / MANIFEST, mode=0o644)

    def query_encoder(self, base: bool) -> Callable[[Sequence[str]], Vectors] | None:
        if (encoder := self.encoder) is None:
            return None

        def embed(texts: Sequence[str]) -> Vectors:
            with self._inference(base):
                return encoder.queries(texts)

        return embed

    def answer(self, question: str, passages: list[Hit], max_new_tokens: int, base: bool) -> Answer:
        with self._inference(base):
            text, finished = self.fusion.generate(self.fusion.encode(question, passages), max_new_tokens)
        return Answer(text, passages, finished)

    def score(self, question: str, passages: list[Hit], answers: Sequence[str], base: bool) -> list[Scores]:
        targets = [self.fusion.target(answer) for answer in answers]
        if any(len(target) > MAX_TOKENS for target in targets):
            raise InputError(f"an answer to score may have {MAX_TOKENS} tokens; shorten it")
        with self._inference(base):
            return self.fusion.score(self.fusion.encode(question, passages), targets)

    @contextmanager
    def _inference(self, base: bool) -> Iterator[None]:
        with self.lock, torch.no_grad(), memory_errors(), ExitStack() as stack:
            for adapter in self.adapters:
                stack.enter_context(adapter.applied(enabled=not base))
            yield
