"""The frozen LLM, and the one way into it: embeddings that replace placeholders before a layer."""

import copy
import string
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from reticent.errors import InputError
from reticent.inference.decoding import GREEDY, Decoding, Piece
from reticent.models.chat import ChatTokenizer
from reticent.models.devices import device_of
from reticent.models.layout import blocks
from reticent.models.loading import load_base_model
from reticent.models.runtime.generation import stream_text
from reticent.models.runtime.kv_cache_checks import can_share_prompts
from reticent.models.weights.placement import Placement
from reticent.settings.service import DEFAULT_LLM
from reticent.tasks.chats import Message
from reticent.tasks.prompts import chat_prompt

EMBEDDINGS = 10
MAX_NEW_TOKENS = 1024

Prefix = Any  # the keys and values of a prompt
Question = str | Sequence[Message]


class FrozenLlm:
    """A causal model that is never trained, and that can take embeddings at one of its layers.

    Safe to share between threads, which take turns at each forward pass.
    """

    def __init__(self, name: str = DEFAULT_LLM, revision: str | None = None) -> None:
        base = load_base_model(name, revision, Placement(device_of()))
        self.identity, self.model, self._tokenizer = base.identity, base.model, base.tokenizer
        self._chat = ChatTokenizer(base.tokenizer, base.template)
        self._lock = threading.RLock()
        try:
            self._blocks = list(blocks(self.model.network).values())
        except InputError:  # its advice is about fine-tuning
            self._blocks = []
        if not self._blocks or not can_share_prompts(self.model):
            raise InputError(f"model {name}: experts cannot enter it; name one such as GPT-2 or Llama")
        self.layers = len(self._blocks)
        self.width: int = self.model.network.config.get_text_config().hidden_size

    def prompt(self, question: Question, room: int = EMBEDDINGS) -> list[int]:
        turns = [Message(role="user", content=question)] if isinstance(question, str) else question
        tokens = self._chat.start(chat_prompt(turns))
        if (limit := self.model.positions) and len(tokens) + room > limit:
            raise InputError(f"the question and its answer exceed the model's {limit} positions; shorten it")
        return tokens

    def map_tokens(self, text: str) -> str:
        """The paper's token mapping, at the only layer where it keeps digits: the LLM's input."""
        return self._tokenizer.decode_continuation([], self._tokenizer.encode(text))

    def label_tokens(self, labels: Sequence[str]) -> tuple[int, ...]:
        """Each label's first token, or a letter where an earlier label has taken that."""
        letters = [self._tokenizer.encode(letter)[0] for letter in string.ascii_uppercase]
        tokens: list[int] = []
        for label in labels:
            choices = chain(self._tokenizer.encode(label)[:1], letters, range(self._tokenizer.size))
            tokens.append(next(token for token in choices if token not in tokens))
        return tuple(tokens)

    def stream(self, question: Question, count: int, decoding: Decoding = GREEDY) -> Iterator[Piece]:
        """The LLM's own answer."""
        if not 1 <= count <= MAX_NEW_TOKENS:
            raise InputError(f"an answer may have from 1 to {MAX_NEW_TOKENS} tokens, not {count}")
        tokens = self.prompt(question, count)
        return stream_text(self.model, self._chat, tokens, count, decoding, self._inference)

    def reply(self, question: Question, count: int, decoding: Decoding = GREEDY) -> str:
        return "".join(piece.text for piece in self.stream(question, count, decoding))

    def logits(self, tokens: Sequence[int], embeddings: Tensor | None = None, layer: int = 0) -> Tensor:
        """[vocabulary], for the token after the prompt and any embeddings [1, EMBEDDINGS, width]."""
        row = [*tokens, *self._placeholders] if embeddings is not None else list(tokens)
        with self._inference(), self._injecting(layer, embeddings):
            return self.model.logits(self.model.states(self._tensor([row]))[0, -1]).cpu()

    def prefix(self, tokens: Sequence[int]) -> Prefix:
        with self._inference():
            return self.model.cached_states(self._tensor([tokens]))[1]

    def logits_after(self, prefix: Prefix, embeddings: Tensor, layer: int) -> Tensor:
        """As `logits`, for a batch of embeddings after one prompt. Gradients reach the embeddings alone."""
        cache = copy.deepcopy(prefix)
        cache.reorder_cache(self._tensor([0] * len(embeddings)))
        with self._lock, self._skipping(layer), self._injecting(layer, embeddings):
            states, _ = self.model.cached_states(self._tensor([self._placeholders] * len(embeddings)), cache)
            return self.model.logits(states[:, -1]).cpu()

    def scale(self, layer: int, tokens: Sequence[int]) -> float:
        """The size of a typical token's state as it enters the layer."""
        inputs: list[Tensor] = []
        with (
            self._inference(),
            self._blocks[layer].register_forward_pre_hook(lambda _, x: inputs.append(x[0])),
        ):
            self.model.states(self._tensor([tokens]))
        return float(inputs[0].square().mean(dim=-1).sqrt().median())

    @property
    def _placeholders(self) -> list[int]:
        """Fixed, where the paper's are noise, so that an answer is the same on every run."""
        return [self._tokenizer.begin] * EMBEDDINGS

    @contextmanager
    def _injecting(self, layer: int, embeddings: Tensor | None) -> Iterator[None]:
        def replace(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            if embeddings is None:
                return inputs
            return torch.cat([inputs[0][:, :-EMBEDDINGS], embeddings.to(inputs[0])], dim=1), *inputs[1:]

        with self._blocks[layer].register_forward_pre_hook(replace):
            yield

    @contextmanager
    def _skipping(self, layer: int) -> Iterator[None]:
        """For a pass of placeholders alone, whose states before the layer are replaced anyway.

        The first block runs, and the others up to the layer hand on its output, whatever form that has.
        """
        outputs: list[Any] = []
        skipped = [block for block in self._blocks[1:layer] if "forward" not in vars(block)]
        try:
            for block in skipped:
                vars(block)["forward"] = lambda *_, **__: outputs[0]
            with self._blocks[0].register_forward_hook(lambda _, __, output: outputs.append(output)):
                yield
        finally:
            for block in skipped:
                del vars(block)["forward"]

    @contextmanager
    def _inference(self) -> Iterator[None]:
        with self._lock, torch.no_grad():
            yield

    def _tensor(self, rows: Sequence[Any]) -> Tensor:
        return torch.tensor(rows, device=self.model.device)
