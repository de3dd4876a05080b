"""Running any causal language model, with its head run separately where that changes nothing."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.activations import FastGELUActivation, NewGELUActivation

from reticent.errors import DivergenceError, InputError

MICRO_BATCH_TOKENS = 2048
MICRO_BATCH_LOGITS = 2**27
_POSITION_SETTINGS = ("max_position_embeddings", "max_seq_len", "max_target_positions")


class TransformerModel:
    """A transformers network, with the limits that callers need to know."""

    def __init__(self, network: PreTrainedModel) -> None:
        self.network, self.device = network, network.device
        self.vocabulary = len(network.get_input_embeddings().get_parameter("weight"))
        self.positions = _positions_of(network)
        # torch's GELU is the same formula in one kernel, where transformers spells it out in eight.
        for name, module in list(network.named_modules(remove_duplicate=False)):
            if isinstance(module, NewGELUActivation | FastGELUActivation):
                network.set_submodule(name, nn.GELU(approximate="tanh"))

    def sample_tokens(self, length: int) -> list[int]:
        """Arbitrary valid tokens, for checking one way of running the model against another."""
        return [(101 + 37 * i * i) % self.vocabulary for i in range(length)]


class CausalModel(TransformerModel):
    """`logits(states(tokens))` are the model's logits, on every architecture.

    Logits are far wider than hidden states, so callers pick the positions they need between the two
    calls. Where the model does more than apply a linear head, `head` is None and the states are the logits.

    Batches are padded on the right and need no mask, since no position sees a later one.
    """

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__(network)
        self._require_causal()
        self.head = self._separable_head()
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

    def logits(self, states: Tensor) -> Tensor:
        """[..., width] → [..., vocabulary]."""
        return states if self.head is None else self.head.forward(states)

    def _run(self, tokens: Tensor, **options: Any) -> tuple[Tensor, Any]:
        module = self.network if self.head is None else self.network.base_model
        output = module(input_ids=tokens, return_dict=True, **options)
        return (output.logits if self.head is None else output.last_hidden_state), output

    @torch.no_grad()
    def _require_causal(self) -> None:
        a, b, c, d = self.sample_tokens(4)
        tokens = torch.tensor([[a, b, c], [a, b, d]], device=self.device)
        first, second = self.network(input_ids=tokens, use_cache=False, return_dict=True).logits[:, :2]
        if not first.isfinite().all():
            raise InputError("it computes NaN or infinity; its weights are damaged")
        if not torch.allclose(first, second, rtol=1e-4, atol=1e-4):
            raise InputError(
                "it looks ahead, so is not a causal language model; name one such as GPT-2 or Llama"
            )

    @torch.no_grad()
    def _separable_head(self) -> nn.Linear | None:
        """The head, if it reads the body's last state untouched and its output leaves the model untouched."""
        head = self.network.get_output_embeddings()
        if type(head) is not nn.Linear or self.network.base_model is self.network:
            return None
        tokens = torch.tensor([self.sample_tokens(3)], device=self.device)
        # A cap that the model's own logits barely feel today would bite after training. These feel any.
        extremes = torch.linspace(-1e4, 1e4, head.out_features, device=self.device).repeat(1, 3, 1)
        read: list[Tensor] = []

        def substitute(_: nn.Module, inputs: tuple[Tensor, ...], __: Tensor) -> Tensor:
            read.append(inputs[0])
            return extremes.clone()

        with head.register_forward_hook(substitute):
            logits = self.network(input_ids=tokens, use_cache=False, return_dict=True).logits
        body = self.network.base_model(input_ids=tokens, use_cache=False, return_dict=True)
        state = getattr(body, "last_hidden_state", None)
        if state is None or len(read) != 1:
            return None
        return head if torch.equal(read[0], state) and torch.equal(logits, extremes) else None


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
