"""An encoder and a decoder for one schema and one LLM. They have seen no row and no expert."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn

from reticent.digests import digest
from reticent.errors import InputError
from reticent.experts.decoder import ExpertDecoder, train_decoder
from reticent.experts.encoder import ExpertEncoder, default_steps, train_encoder
from reticent.experts.llm import FrozenLlm, Question
from reticent.experts.questions import QuestionGenerator, SyntheticQuestion
from reticent.experts.reading.reader import QuestionReader
from reticent.experts.word_embedder import WordEmbedder
from reticent.models.files import BaseIdentity
from reticent.progress import Progress, silent
from reticent.settings.schema import Schema
from reticent.storage.documents import VersionedJson
from reticent.storage.files import write_atomic

FOLDER = "attachment"  # in a run's folder, beside the audited model/

_MANIFEST, _WEIGHTS = "attachment.json", "attachment.safetensors"
_DECODER_QUESTIONS = 10
_WRITTEN = 200
_REWRITE = (
    "Rewrite this as one natural question in your own words. Keep every fact and number, and do not "
    "answer it.\n\n{}"
)


class AttachmentManifest(VersionedJson):
    """attachment.json: the schema, the LLM and the word embedder that an attachment was trained for."""

    format: int = 2  # the decoder of format 1 was trained on labels, and not on their probabilities
    schema_digest: str
    llm: BaseIdentity
    encoder: BaseIdentity
    layer: int
    tokens: tuple[int, ...]  # the LLM's token for each label
    weights_digest: str

    @classmethod
    def of(cls, folder: Path) -> "AttachmentManifest":
        if (manifest := cls.read(folder / _MANIFEST)) is None:
            raise InputError(f"{folder.parent} is not attached to an LLM; run `reticent expert attach` on it")
        return manifest


@dataclass(frozen=True)
class Attachment:
    """What joins an expert to an LLM. Its decoder's output enters at `layer`, to produce one of `tokens`."""

    encoder: ExpertEncoder
    decoder: ExpertDecoder
    layer: int
    tokens: tuple[int, ...]
    reader: QuestionReader
    takes_probabilities: bool = True

    def llm_probabilities(self, llm: FrozenLlm, question: Question, given: Sequence[float]) -> list[float]:
        """What the LLM gives each label's token, among those tokens, when its decoder is given these."""
        embeddings = self.decoder(torch.tensor([given], dtype=torch.float32))
        logits = llm.logits(llm.prompt(question), embeddings, self.layer)
        return logits[list(self.tokens)].double().softmax(dim=0).tolist()

    @property
    def modules(self) -> nn.Module:
        return nn.ModuleDict({"encoder": self.encoder.pointer, "decoder": self.decoder})

    def write(self, folder: Path, llm: FrozenLlm, embedder: WordEmbedder) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        weights = save(self.modules.state_dict())
        write_atomic(folder / _WEIGHTS, weights, mode=0o644)
        AttachmentManifest(
            format=2 if self.takes_probabilities else 1,
            schema_digest=self.encoder.schema.digest,
            llm=llm.identity,
            encoder=embedder.identity,
            layer=self.layer,
            tokens=self.tokens,
            weights_digest=digest(weights).hex(),
        ).write(folder / _MANIFEST, mode=0o644)

    @classmethod
    def read(cls, folder: Path, schema: Schema, llm: FrozenLlm, embedder: WordEmbedder) -> "Attachment":
        manifest, again = AttachmentManifest.of(folder), "run `reticent expert attach` again"
        if manifest.schema_digest != schema.digest:
            raise InputError(f"{folder} was made for another schema; {again}")
        for expected, actual in ((manifest.llm, llm.identity), (manifest.encoder, embedder.identity)):
            if (expected.weights_digest, expected.tokenizer_digest) != (
                actual.weights_digest,
                actual.tokenizer_digest,
            ):
                raise InputError(
                    f"{folder} was made for {expected.name}, which {actual.name} is not; {again}"
                )
        attachment = _untrained(schema, llm, embedder, manifest.layer)
        try:
            weights = (folder / _WEIGHTS).read_bytes()
            if digest(weights).hex() != manifest.weights_digest or manifest.tokens != attachment.tokens:
                raise ValueError
            attachment.modules.requires_grad_(False).load_state_dict(load(weights))
        except (OSError, ValueError, RuntimeError, SafetensorError):
            raise InputError(f"{folder} is damaged; {again}") from None
        return replace(attachment, takes_probabilities=manifest.format > 1)


def attach(
    schema: Schema,
    llm: FrozenLlm,
    embedder: WordEmbedder,
    *,
    layer: int | None = None,
    writer: FrozenLlm | None = None,
    steps: int | None = None,
    progress: Progress = silent,
) -> Attachment:
    """Trains on synthetic questions. `writer` rewrites some of them, and `steps` bound the training."""
    attachment = _untrained(schema, llm, embedder, max(llm.layers - 2, 0) if layer is None else layer)
    questions = QuestionGenerator(schema, Random(1))
    texts = [questions.draw().text[:300] for _ in range(_DECODER_QUESTIONS)]
    steps = steps or default_steps(len(schema.features))
    train_decoder(attachment.decoder, llm, attachment.layer, attachment.tokens, texts, steps, progress)
    rewritten = []
    for done in range(_WRITTEN if writer else 0):
        assert writer is not None
        progress("writing questions", done, _WRITTEN)
        example = questions.draw()
        rewritten.append(SyntheticQuestion(writer.reply(_REWRITE.format(example.text), 96), example.row))
    train_encoder(attachment.encoder, embedder, rewritten, steps, progress)
    return attachment


def _untrained(schema: Schema, llm: FrozenLlm, embedder: WordEmbedder, layer: int) -> Attachment:
    if not 0 <= layer < llm.layers:
        raise InputError(f"{llm.identity.name} has layers 0 to {llm.layers - 1}; choose one of those")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        encoder, decoder = ExpertEncoder(schema, embedder), ExpertDecoder(len(schema.label.values), llm.width)
    return Attachment(
        encoder, decoder, layer, llm.label_tokens(schema.label.values), QuestionReader(encoder, embedder)
    )
