"""Reparametrized gradient perturbation (Yu et al., 2021). It is a baseline, and no part of the product.

Each step finds carriers L [out, r] and R [r, in] of every linear layer's weight. Where G is one row's
gradient of that weight, only G·Rᵀ and Lᵀ·G are clipped and noised, all layers' as one vector. The carriers
come from weights that are already private, so a step is the sampled Gaussian mechanism of DP-SGD. It takes
the product's sampling, noise, price and schedule, so that the methods differ in nothing else.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from reticent.models.padding import SLACK, micro_batches, pad
from reticent.privacy.mechanism import Mechanism
from reticent.training.dp.noise import add_noise, poisson_sample
from reticent.training.loop import rate_factor

# The last layer is low in rank already, and is trained whole. As in the authors' code, its gradient is
# scaled down, or it would take most of the clip.
HEAD_SCALE = 0.1
_PASS_TOKENS = 2048

Example = tuple[Sequence[int], int]  # tokens, and the label's number


class Rgp:
    """Trains a classifier's linear weights and its last layer. All else stays as it is."""

    def __init__(self, model: Any, rank: int) -> None:
        self.model, self.rank = model.eval().requires_grad_(False), rank
        *self.layers, self.head = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
        self.parameters = [*(layer.weight for layer in self.layers), *self.head.parameters()]
        self.carriers: list[tuple[Tensor, Tensor]] = []
        self._shapes = [
            *(shape for one in self.layers for shape in ((one.out_features, rank), (rank, one.in_features))),
            *(parameter.shape for parameter in self.head.parameters()),
        ]
        self._sizes = [math.prod(shape) for shape in self._shapes]

    def train(self, examples: Sequence[Example], mechanism: Mechanism, learning_rate: float) -> None:
        optimizer = torch.optim.Adam(self.parameters, fused=True)
        for step in range(mechanism.steps):
            self.find_carriers()
            gradients = self.rebuild(self.private_gradient(examples, mechanism))
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient
            optimizer.param_groups[0]["lr"] = learning_rate * rate_factor(step, mechanism.steps, 1, 1)
            optimizer.step()

    def find_carriers(self) -> None:
        """One power iteration from a random start. L's columns are orthonormal, and so are R's rows."""
        self.carriers = []
        for layer in self.layers:
            weight = layer.weight
            left = _orthonormal(weight @ torch.randn(weight.shape[1], self.rank, device=weight.device))
            self.carriers.append((left, _orthonormal(weight.T @ left).T))

    def private_gradient(self, examples: Sequence[Example], mechanism: Mechanism) -> Tensor:
        drawn = [examples[i] for i in poisson_sample(len(examples), mechanism.sample_rate)]
        total = self.clipped_sum(drawn, mechanism.clip)
        add_noise(total, mechanism.noise_multiplier * mechanism.clip)
        return total / mechanism.expected_batch

    def clipped_sum(self, examples: Sequence[Example], clip: float) -> Tensor:
        total = self.head.weight.new_zeros(sum(self._sizes))
        lengths = [len(tokens) for tokens, _ in examples]
        for group in micro_batches(lengths, _PASS_TOKENS, SLACK[total.device.type]):
            rows = self._row_gradients([examples[i] for i in group])
            norms = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
            rows[~norms.isfinite()] = 0
            total += (clip / norms.nan_to_num(math.inf).clamp(min=clip)).float() @ rows
        return total

    def rebuild(self, vector: Tensor) -> list[Tensor]:
        """Each parameter's gradient. A weight's is ∂L·R + L·∂R − L·Lᵀ·∂L·R: G, projected on the carriers."""
        parts = [
            part.view(shape) for part, shape in zip(vector.split(self._sizes), self._shapes, strict=True)
        ]
        count = 2 * len(self.layers)
        weights = [
            of_left @ right + left @ (of_right - left.T @ of_left @ right)
            for (left, right), of_left, of_right in zip(
                self.carriers, parts[:count:2], parts[1:count:2], strict=True
            )
        ]
        return [*weights, *(part / HEAD_SCALE for part in parts[count:])]

    def _row_gradients(self, examples: Sequence[Example]) -> Tensor:
        """[rows, values], from one backward pass. No row's G is ever formed."""
        count, device = len(examples), self.head.weight.device
        rows = torch.zeros(count, sum(self._sizes), device=device)
        slots = rows.split(self._sizes, dim=1)

        def receive(number: int, x: Tensor, g: Tensor) -> None:
            x, g = x.reshape(count, -1, x.shape[-1]), g.reshape(count, -1, g.shape[-1])
            if number < len(self.layers):
                left, right = self.carriers[number]
                parts = g.mT @ (x @ right.T), (g @ left).mT @ x
            else:
                parts = HEAD_SCALE * g.mT @ x, HEAD_SCALE * g.sum(dim=1)
            for slot, part in zip(slots[2 * number : 2 * number + 2], parts, strict=False):
                slot.add_(part.flatten(1))

        def tap(number: int, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            output.requires_grad_().register_hook(partial(receive, number, inputs[0].detach()))

        tokens, real = pad([tokens for tokens, _ in examples], device)
        labels = torch.tensor([label for _, label in examples], device=device)
        with ExitStack() as hooks:
            for number, layer in enumerate([*self.layers, self.head]):
                hooks.enter_context(layer.register_forward_hook(partial(tap, number)))
            padded = tokens.masked_fill(~real, self.model.config.pad_token_id)
            logits = self.model(input_ids=padded, attention_mask=real.long()).logits
        nn.functional.cross_entropy(logits, labels, reduction="sum").backward()
        return rows


def _orthonormal(columns: Tensor) -> Tensor:
    if columns.shape[1] == 1:
        return nn.functional.normalize(columns, dim=0)
    return torch.linalg.qr(columns).Q  # type: ignore[no-any-return]
