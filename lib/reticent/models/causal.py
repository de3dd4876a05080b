"""Running any causal language model, with its head run separately where that changes nothing."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from reticent.errors import DivergenceError, InputError
from reticent.models.gelu import replace_gelus

MICRO_BATCH_TOKENS = 2048
MICRO_BATCH_LOGITS = 2**27
_POSITION_SETTINGS = ("max_position_embeddings", "max_seq_len", "max_target_positions")


class TransformerModel:
    """A transformers network, with the limits that callers need to know."""

    def __init__(self, network: PreTrainedModel) -> None:
        self.network, self.device = network, network.device
        self.vocabulary = len(network.get_input_embeddings().get_parameter("weight"))
        self.positions = _positions_of(network)
        replace_gelus(network)

    def sample_tokens(self, length: int) -> list[int]:
        """Arbitrary valid tokens, for checking one way of running the model against another."""
        return [(101 + 37 * i * i) % self.vocabulary for i in range(length)]


@dataclass(frozen=True)
class Head:
    """A language model's output layer. Its logits are cap · tanh(scale · linear(h) / cap), or have no cap."""

    linear: nn.Linear
    scale: float = 1
    cap: float | None = None

    def transformed(self, outputs: Tensor) -> Tensor:
        """The logits, from the linear layer's outputs, which it overwrites unless autograd follows them."""
        if self.cap is not None:
            if outputs.requires_grad:
                return (outputs * (self.scale / self.cap)).tanh() * self.cap
            return outputs.mul_(self.scale / self.cap).tanh_().mul_(self.cap)
        return outputs if self.scale == 1 else outputs * self.scale


class CausalModel(TransformerModel):
    """`logits(states(tokens))` are the model's logits, on every architecture.

    Logits are far wider than hidden states, so callers pick the positions they need between the two
    calls. Where the model does more than a `Head` can, `head` is None and the states are the logits.

    Batches are padded on the right and need no mask, since no position sees a later one.
    """

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__(network)
        self.head = self._examine()
        self.micro_batch_tokens = MICRO_BATCH_TOKENS
        if self.head is None:
            self.micro_batch_tokens = min(MICRO_BATCH_TOKENS, MICRO_BATCH_LOGITS // self.vocabulary)

    def states(self, tokens: Tensor) -> Tensor:
        """[batch, length] → [batch, length, width]."""
        return self._run(tokens, use_cache=False)[0]

    def cached_states(self, tokens: Tensor, cache: Any = None, **placement: Tensor) -> tuple[Tensor, Any]:
        """As `states`, for tokens that follow those in `cache`. The cache grows in place, and is returned."""
        states, output = self._run(tokens, use_cache=True, cache=cache, **placement)
        return states, output.cache

    def packed_states(self, tokens: Tensor, positions: Tensor, **batch: Any) -> Tensor:
        """[1, length] → [length, width], for several texts in one row, which `batch` keeps apart."""
        return self._run(tokens, position_ids=positions, **batch)[0][0]

    def logits(self, states: Tensor) -> Tensor:
        """[..., width] → [..., vocabulary]."""
        return states if self.head is None else self.head.transformed(self.head.linear.forward(states))

    def _run(self, tokens: Tensor, **options: Any) -> tuple[Tensor, Any]:
        module = self.network if self.head is None else self.network.base_model
        output = module(input_ids=tokens, return_dict=True, **options)
        return (output.logits if self.head is None else output.last_hidden_state), output

    @torch.no_grad()
    def _examine(self) -> Head | None:
        """Refuses a model that is not causal. Gives its head, if that reads the body's last state untouched.

        One forward pass shows both, since a pass over a large model's files is slow.
        """
        a, b, c, d = self.sample_tokens(4)
        tokens = torch.tensor([[a, b, c], [a, b, d]], device=self.device)
        layer, body = self.network.get_output_embeddings(), self.network.base_model
        states: list[Tensor | None] = []
        calls: list[tuple[Tensor, Tensor]] = []

        def substitute(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            calls.append((inputs[0], output))
            return _extremes(output)

        with ExitStack() as hooks:
            if type(layer) is nn.Linear and body is not self.network:
                hooks.enter_context(layer.register_forward_hook(substitute))
                hooks.enter_context(
                    body.register_forward_hook(lambda *call: states.append(call[2].get("last_hidden_state")))
                )
            logits = self.network(input_ids=tokens, use_cache=False, return_dict=True).logits
        _require_causal(calls[-1][1] if calls else logits)
        if len(calls) != 1 or len(states) > 1 or logits.shape != calls[0][1].shape:
            return None
        if not states:  # the network calls a part of its body
            states.append(body(input_ids=tokens, use_cache=False, return_dict=True).get("last_hidden_state"))
        if states[0] is None or not torch.equal(calls[0][0], states[0]):
            return None
        config = self.network.config.get_text_config()
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        heads = Head(layer, scale, getattr(config, "final_logit_softcapping", None)), Head(layer)
        fits = (h for h in heads if torch.allclose(h.transformed(_extremes(logits)), logits, rtol=1e-6))
        return next(fits, None)


def _extremes(like: Tensor) -> Tensor:
    """A cap that the model's own logits barely feel today would bite after training. These feel any."""
    return (torch.linspace(-1, 1, like.shape[-1], device=like.device) ** 7 * 1e4).expand_as(like).clone()


def _require_causal(logits: Tensor) -> None:
    """Of two rows that begin with the same two tokens."""
    first, second = logits[:, :2]
    if not first.isfinite().all():
        raise InputError("it computes NaN or infinity; its weights are damaged")
    if not torch.allclose(first, second, rtol=1e-4, atol=1e-4):
        raise InputError("it looks ahead, so is not a causal language model; name one such as GPT-2 or Llama")


def _positions_of(network: PreTrainedModel) -> int | None:
    """The longest input, if there is a limit."""
    config = network.config.get_text_config()
    limits = (getattr(config, setting, None) for setting in _POSITION_SETTINGS)
    limit: int | None = next((limit for limit in limits if limit and limit > 0), None)
    # RoBERTa and its kin count positions from the one after their padding token.
    table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
    unused = getattr(table, "padding_idx", None)
    return limit if limit is None or unused is None else limit - int(unused) - 1


def refuse_nan(values: Tensor) -> Tensor:
    """NaN loses every comparison, which an audit could mistake for a model that knows nothing."""
    if values.isnan().any():
        raise DivergenceError("the model computes NaN; train it again with a lower learning rate")
    return values
