"""Per-sample gradients from one backward pass, by Opacus's formula for each kind of layer."""

from collections import Counter
from contextlib import ExitStack
from typing import Any

import torch
from opacus.grad_sample import GradSampleModule, register_grad_sampler
from torch import Tensor, nn

from reticent.errors import RunError
from reticent.models.peft.kronecker import Bias, KroneckerRule
from reticent.training.objective import Objective


class PerSampleGradients:
    """The gradients of `scales[row] · loss[row]`.

    `grad_sample[p]` is [rows, *p.shape]. A linear layer that read one vector x a row, and got back g, has the
    gradient g·xᵀ. It is kept as `outer_factors[layer] = (x, g)`, and never multiplied out for each row.
    """

    def __init__(
        self, objective: Objective, layers: list[nn.Module], rows: list[int], scales: Tensor
    ) -> None:
        self.grad_sample: dict[Tensor, Tensor] = {}
        self.outer_factors: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._lengths: list[int] | None = objective.length_of[rows].tolist() if objective.packed else None
        first = 1 if objective.packed else len(rows)
        # Every layer's output depends on the anchor, so asking for its gradient alone reaches them all,
        # and autograd skips the parameters' summed gradients.
        anchor = torch.zeros((), device=scales.device, requires_grad=True)

        def capture(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            if len(inputs) != 1 or not len(inputs[0]) == len(output) == first:
                raise RunError(f"a {type(layer).__name__} mixes the rows of a micro-batch")
            captured: Tensor = _CaptureGradient.apply(output, inputs[0].detach(), anchor, layer, self._add)
            return captured

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(capture))
            torch.autograd.grad(objective.losses(rows), anchor, scales, allow_unused=True)

    def materialize(self) -> None:
        while self.outer_factors:
            layer, (x, g) = self.outer_factors.popitem()
            self._add_grad_sample(layer, x, g)

    def _add(self, layer: nn.Module, x: Tensor, g: Tensor) -> None:
        x, g = x.float(), g.float()
        if layer in self.outer_factors:  # used again, so its gradient is no longer one product
            self._add_grad_sample(layer, *self.outer_factors.pop(layer))
        if (
            type(layer) is nn.Linear
            and x.dim() == 2
            and not any(p in self.grad_sample for p in layer.parameters())
        ):
            self.outer_factors[layer] = (x, g)
        else:
            self._add_grad_sample(layer, x, g)

    def _add_grad_sample(self, layer: nn.Module, x: Tensor, g: Tensor) -> None:
        formula = GradSampleModule.GRAD_SAMPLERS.get(type(layer), _row_by_row)
        if isinstance(layer, nn.LayerNorm) and layer.bias is None:
            formula = _row_by_row
        if self._lengths is None:
            found = formula(layer, [x], g)
        else:
            found = _of_packed(layer, formula, x, g, self._lengths)
        for parameter, gradient in found.items():
            self.grad_sample[parameter] = (
                self.grad_sample[parameter] + gradient if parameter in self.grad_sample else gradient
            )


def trained_layers(module: nn.Module) -> list[nn.Module] | None:
    """The layers that hold trained parameters. None if one is tied, or has layers within it."""
    own = {
        layer: [p for p in layer.parameters(recurse=False) if p.requires_grad] for layer in module.modules()
    }
    layers = [layer for layer, parameters in own.items() if parameters]
    holders = Counter(parameter for parameters in own.values() for parameter in parameters)
    if max(holders.values()) > 1 or any(list(layer.children()) for layer in layers):
        return None
    return layers


class _CaptureGradient(torch.autograd.Function):
    """Hands a layer's input and its output's gradient to `receive`. Unlike a hook, it can be checkpointed."""

    @staticmethod
    def forward(
        ctx: Any, output: Tensor, x: Tensor, anchor: Tensor, layer: nn.Module, receive: Any
    ) -> Tensor:
        ctx.save_for_backward(x)
        ctx.layer, ctx.receive = layer, receive
        return output.detach()

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, None, None, None, None]:
        ctx.receive(ctx.layer, *ctx.saved_tensors, g)
        return g, None, None, None, None


def _of_packed(
    layer: nn.Module, formula: Any, x: Tensor, g: Tensor, lengths: list[int]
) -> dict[Tensor, Tensor]:
    """`x` and `g` are [1, tokens, ...], with rows of these lengths end to end."""
    pieces = zip(x.split_with_sizes(lengths, dim=1), g.split_with_sizes(lengths, dim=1), strict=True)
    if type(layer) is nn.Linear and layer.bias is None:  # LoRA's factors: Opacus's copies would be slow
        gradients = x.new_empty(len(lengths), *layer.weight.shape)
        for row, (own, back) in enumerate(pieces):
            torch.mm(back.flatten(0, -2).T, own.flatten(0, -2), out=gradients[row])
        return {layer.weight: gradients}
    rows = [formula(layer, [own], back) for own, back in pieces]
    return {parameter: torch.cat([row[parameter] for row in rows]) for parameter in rows[0]}


def _row_by_row(layer: nn.Module, inputs: list[Tensor], g: Tensor) -> dict[Tensor, Tensor]:
    """For a layer that Opacus has no formula for, such as a model's own kind of norm."""
    parameters = [p for p in layer.parameters() if p.requires_grad]
    with torch.enable_grad():
        rows = [
            torch.autograd.grad(layer.forward(x), parameters, back)
            for x, back in zip(inputs[0].split(1), g.split(1), strict=True)
        ]
    return dict(zip(parameters, map(torch.stack, zip(*rows, strict=True)), strict=True))


def _rule(layer: KroneckerRule, inputs: list[Tensor], g: Tensor) -> dict[Tensor, Tensor]:
    return {layer.weight: torch.einsum("n...ai,n...bi->niab", inputs[0], g)}


def _bias(layer: Bias, inputs: list[Tensor], g: Tensor) -> dict[Tensor, Tensor]:
    return {layer.weight: torch.einsum("n...k->nk", g)}


register_grad_sampler(KroneckerRule)(_rule)
register_grad_sampler(Bias)(_bias)
