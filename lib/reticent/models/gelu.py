"""GELU's tanh form, which GPT-2 and Gemma use, computed faster than transformers computes it."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import FastGELUActivation, GELUTanh, NewGELUActivation

_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


class TanhGelu(nn.Module):
    """torch's one kernel, except where a CPU trains: its tanh is slow, and would run twice."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and x.device.type == "cpu" and x.dtype == torch.float32:
            return _BySigmoid.apply(x)  # type: ignore[no-any-return]
        return functional.gelu(x, approximate="tanh")


def replace_gelus(network: nn.Module) -> None:
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if isinstance(module, NewGELUActivation | FastGELUActivation | GELUTanh):
            network.set_submodule(name, TanhGelu())


class _BySigmoid(torch.autograd.Function):
    """(1 + tanh u) / 2 is sigmoid(2u). Only the derivative is kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        slope = torch.addcmul(x.new_tensor(_LINEAR), x, x, value=_CUBIC)
        gate = (slope * x).sigmoid_()
        slope.mul_(3).sub_(2 * _LINEAR).mul_(x)
        torch.ops.aten.sigmoid_backward(slope, gate, grad_input=slope)
        ctx.save_for_backward(slope.add_(gate))
        return gate.mul_(x)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        slope: Tensor = ctx.saved_tensors[0]
        return upstream * slope
