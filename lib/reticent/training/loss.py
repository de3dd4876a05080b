"""Each token's cross-entropy, without ever holding a whole batch's logits."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reticent.models.causal import CausalModel
from reticent.models.padding import pad

_ROWS = 256


class TokenLoss:
    """Gives a loss for each token, never a batch's mean, which would couple the records in it."""

    def __init__(self, model: CausalModel, begin: int, dtype: torch.dtype) -> None:
        self._model, self._begin, self._dtype = model, begin, dtype
        self._head: tuple[Tensor, Tensor | None] | None = None
        if model.head is not None and not any(p.requires_grad for p in model.head.parameters()):
            weight: Tensor = model.head.weight
            if dtype != weight.dtype:
                # Softmax ignores a shift of all logits. GPT-2's lie near -100, where bf16 steps by 0.5.
                weight = (weight - weight.mean(dim=0)).to(dtype)
            self._head = weight, None if model.head.bias is None else model.head.bias.to(dtype)

    def __call__(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        """[tokens], in nats: the first sequence's tokens, then the second's, and so on."""
        device = self._model.device
        targets, real = pad(sequences, device)
        inputs = functional.pad(targets[:, :-1], (1, 0), value=self._begin)
        with torch.autocast(device.type, self._dtype, enabled=self._dtype != torch.float32):
            states = self._model.states(inputs)[real]
            if self._head is None:
                return functional.cross_entropy(
                    self._model.logits(states).float(), targets[real], reduction="none"
                )
        losses: Tensor = _FrozenHeadLoss.apply(states, targets[real], *self._head)
        return losses


class _FrozenHeadLoss(torch.autograd.Function):
    """With logits z = W·h + b and W frozen, the loss has the gradient Wᵀ·(softmax(z) − onehot) in h.

    It is computed on the way forward, a few rows at a time, so the logits need not be kept.
    """

    @staticmethod
    def forward(ctx: Any, states: Tensor, targets: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """states [tokens, width], targets [tokens], weight [vocabulary, width] → [tokens]."""
        losses = states.new_empty(len(states), dtype=torch.float32)
        gradient = torch.empty_like(states)
        for start in range(0, len(states), _ROWS):
            rows = slice(start, start + _ROWS)
            target = targets[rows, None]
            probabilities = functional.linear(states[rows].to(weight.dtype), weight, bias).softmax(dim=1)
            hit = probabilities.gather(1, target)
            # A probability can underflow. The reported loss then stops at 87 nats; the gradient stays right.
            losses[rows] = -hit[:, 0].float().clamp(min=torch.finfo(torch.float32).tiny).log()
            gradient[rows] = probabilities.scatter_(1, target, hit - 1) @ weight
        ctx.save_for_backward(gradient)
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        (gradient,) = ctx.saved_tensors
        return gradient * upstream[:, None], None, None, None
