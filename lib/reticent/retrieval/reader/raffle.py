"""Raffle's model: a Fusion-in-Decoder reader and a query encoder, each with an adapter once it is trained.

In Fusion-in-Decoder (Izacard and Grave, 2020), passages are encoded one by one, and decoded together. The
index's passage encoder is never trained, so an index never goes stale.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from reticent.errors import InputError
from reticent.inference.interface import Scores
from reticent.models.encoders import MAX_TOKENS, load_t5
from reticent.models.padding import SLACK, micro_batches, pad
from reticent.models.peft.adapted_model import memory_errors
from reticent.models.peft.lora import PEFT_WEIGHTS, Lora
from reticent.models.tokenizer import Tokenizer
from reticent.models.writing import write_tensors
from reticent.retrieval.binding import Vectors
from reticent.retrieval.documents import Answer, Hit, Passage
from reticent.retrieval.encoder import DualEncoder
from reticent.retrieval.index import Index
from reticent.settings.training import Method
from reticent.storage.documents import VersionedJson

_PACKED_TOKENS = 256

MANIFEST = "retrieval.json"
_QUERY_WEIGHTS = "query_encoder.safetensors"


class FusionInDecoder:
    """A T5 whose decoder attends to the encoder states of all passages at once.

    It answers one question at a time, so that no answer depends on another's padding.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        network = load_t5(name, revision)
        self.identity, self.model = network.identity, network.model
        config = self.model.config
        self._start, self._end = config.pad_token_id, config.eos_token_id  # as in every T5
        self.tokenizer = Tokenizer(network.tokenizer, self._start, self._end)
        # `generate` takes whatever it is not told from here, where a model may ask for beams or penalties.
        self.model.generation_config = GenerationConfig(
            decoder_start_token_id=self._start, pad_token_id=self._start, eos_token_id=self._end
        )

    def encode(self, question: str, passages: Sequence[Passage | Hit]) -> list[Tensor]:
        """Encoder states [tokens, width] of the question with each passage, or alone if there is none."""
        return self._states(self._rows(question, passages, MAX_TOKENS))

    def encode_batch(
        self, questions: Sequence[str], passages: Sequence[Sequence[Passage]], limit: int
    ) -> list[list[Tensor]]:
        """For training: `encode` for each question, up to rounding, with `limit` tokens a passage."""
        each = [self._rows(*pair, limit) for pair in zip(questions, passages, strict=True)]
        rows = [row for own in each for row in own]
        slack = SLACK[self.model.device.type]
        states: dict[int, Tensor] = {}
        for group in micro_batches([len(row) for row in rows], len(rows) * limit, slack):
            states.update(zip(group, self._states([rows[i] for i in group]), strict=True))
        ordered = (states[i] for i in range(len(rows)))
        return [[next(ordered) for _ in own] for own in each]

    def target(self, answer: str) -> list[int]:
        return [*self.tokenizer.encode(answer), self._end]

    def log_likelihoods(self, states: Sequence[Tensor], targets: Sequence[Sequence[int]]) -> Tensor:
        """[targets]: the log-likelihood of each target, given its own states [tokens, width]."""
        device = self.model.device
        _, mask = pad([[0] * len(state) for state in states], device)
        labels, label_mask = pad(targets, device)
        logits: Tensor = self.model(
            encoder_outputs=(pad_sequence(list(states), batch_first=True),),
            attention_mask=mask.long(),
            decoder_input_ids=pad([(self._start, *target[:-1]) for target in targets], device)[0],
            use_cache=False,
        ).logits
        return (logits.log_softmax(dim=-1).gather(2, labels[..., None])[..., 0] * label_mask).sum(dim=1)

    def generate(self, states: Sequence[Tensor], max_new_tokens: int) -> tuple[str, bool]:
        """The greedy answer, and whether it ended by itself."""
        fused = BaseModelOutput(torch.cat(list(states))[None])
        tokens = self.model.generate(encoder_outputs=fused, max_new_tokens=max_new_tokens)[0].tolist()
        return self.tokenizer.decode_continuation([], tokens[1:]).strip(), tokens[-1] == self._end

    def score(self, states: Sequence[Tensor], answers: Sequence[Sequence[int]]) -> list[Scores]:
        fused, empty = torch.cat(list(states)), np.empty(0, np.float32)
        per_pass = max(1, _PACKED_TOKENS // max(map(len, answers), default=1))
        scores = []
        for start in range(0, len(answers), per_pass):
            group = answers[start : start + per_pass]
            for target, distributions in zip(group, self._distributions(fused, group), strict=True):
                own = distributions[range(len(target) - 1), list(target[:-1])]  # all but the end of text
                greedy = own >= distributions[:-1].amax(dim=1)
                scores.append(Scores(own.cpu().numpy(), greedy.cpu().numpy(), empty, empty))
        return scores

    def _rows(self, question: str, passages: Sequence[Passage | Hit], limit: int) -> list[list[int]]:
        opening = f"question: {self.tokenizer.prefix(question, limit // 2)}"
        texts = [f"{opening} context: {f'{p.title}. ' if p.title else ''}{p.text}" for p in passages] or [
            opening
        ]
        return [[*self.tokenizer.encode(text)[: limit - 1], self._end] for text in texts]

    def _states(self, rows: Sequence[Sequence[int]]) -> list[Tensor]:
        tokens, mask = pad(rows, self.model.device)
        states = self.model.get_encoder()(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
        return [state[: len(row)] for state, row in zip(states, rows, strict=True)]

    def _distributions(self, fused: Tensor, targets: Sequence[Sequence[int]]) -> Sequence[Tensor]:
        """Log-probabilities [tokens, vocabulary] for each target.

        Targets go end to end in one row, hidden from each other, so that the passages are projected only
        once. T5's positions are relative, so this changes nothing.
        """
        device, lengths = self.model.device, [len(target) for target in targets]
        tokens = [token for target in targets for token in (self._start, *target[:-1])]
        mask = torch.block_diag(*(torch.ones(n, n, device=device).tril() for n in lengths))
        logits: Tensor = self.model(
            encoder_outputs=(fused[None],),
            decoder_input_ids=torch.tensor([tokens], device=device),
            decoder_attention_mask=(1 - mask)[None, None] * torch.finfo(fused.dtype).min,
            use_cache=False,
        ).logits
        return list(logits[0].log_softmax(dim=-1).split(lengths))


class RaffleManifest(VersionedJson):
    """retrieval.json. It names the encoder by digest alone, since each site may keep it at another path."""

    reader: str
    revision: str
    encoder_digest: str
    method: Method
    trained_query_encoder: bool


class RaffleReader:
    """The `Reader` that `retrieval_qa` trains. Until `adapt` is called, it is a plain T5."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.fusion = FusionInDecoder(name, revision)
        self.identity = self.fusion.identity
        self.encoder: DualEncoder | None = None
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
        encoder = DualEncoder(like=index.embedder().binding) if wanted else None
        model.adapt(manifest.method, 0, manifest.encoder_digest, encoder)
        model.restore(folder)
        return model

    def restore(self, folder: Path) -> None:
        for adapter, file in zip(self.adapters, (PEFT_WEIGHTS, _QUERY_WEIGHTS), strict=False):
            adapter.restore(load_file(folder / file))

    def adapt(self, method: Method, seed: int, encoder_digest: str, encoder: DualEncoder | None) -> None:
        """Adds LoRA to the reader, and to the query encoder if one is given.

        The identity then covers the encoder too, so silos with different encoders do not train together.
        """
        base, self.encoder = self.fusion.identity, encoder
        networks = [self.fusion.model, *([encoder.query.model] if encoder else [])]
        self.adapters = [Lora(network, method, seed) for network in networks]
        both = hashlib.sha256(f"{base.weights_digest} {encoder_digest}".encode()).hexdigest()
        self.identity = replace(base, weights_digest=f"sha256:{both}")
        self.manifest = RaffleManifest(
            reader=base.name,
            revision=base.revision,
            encoder_digest=encoder_digest,
            method=method,
            trained_query_encoder=encoder is not None,
        )

    def save(self, folder: Path) -> None:
        with self.lock:
            self.adapters[0].write(folder, self.fusion.identity, "SEQ_2_SEQ_LM", adapter_format=1)
            for adapter in self.adapters[1:]:
                write_tensors(folder / _QUERY_WEIGHTS, adapter.tensors())
            self.manifest.write(folder / MANIFEST, mode=0o644)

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
