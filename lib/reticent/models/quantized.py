"""A frozen projection held in 4 bits (NF4, by bitsandbytes), and widened only while it is used."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from reticent.errors import InputError


class QuantizedLinear(nn.Module):
    """A frozen linear layer whose weight is stored in 4 bits."""

    weight: Tensor  # empty: architectures look at it only for its type or its device
    bias: Tensor | None

    def __init__(self, layer: nn.Linear | Conv1D, device: torch.device) -> None:
        super().__init__()
        try:
            from bitsandbytes.functional import dequantize_4bit, quantize_4bit
        except ImportError:
            raise InputError("`method.base_bits: 4` needs bitsandbytes; install reticent[4bit]") from None
        self.transposed = isinstance(layer, Conv1D)
        weight = (layer.weight.T if self.transposed else layer.weight).to(device).contiguous()
        self.out_features, self.in_features = weight.shape
        self._packed, self._state = quantize_4bit(weight, quant_type="nf4")
        self._dequantize = dequantize_4bit
        self.register_buffer("weight", weight.new_empty(0), persistent=False)
        self.register_parameter("bias", layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = _DequantizedProduct.apply(x, self)
        return y if self.bias is None else y + self.bias.to(y.dtype)

    def dequantized(self) -> Tensor:
        """[outputs, inputs], in fp32."""
        weight: Tensor = self._dequantize(self._packed, self._state)
        return weight.view(self.out_features, self.in_features)

    def plain(self) -> nn.Linear | Conv1D:
        """The layer that it came from, with the values that it computes with."""
        with torch.device("meta"):
            sizes = self.in_features, self.out_features
            layer = Conv1D(*sizes[::-1]) if self.transposed else nn.Linear(*sizes)
        weight = self.dequantized().T.contiguous() if self.transposed else self.dequantized()
        layer.weight = nn.Parameter(weight, requires_grad=False)
        layer.register_parameter("bias", self._parameters["bias"])
        return layer


class _DequantizedProduct(torch.autograd.Function):
    """Widens the weight again on the way back, where autograd would keep every layer's in full."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: QuantizedLinear) -> Tensor:
        ctx.layer = layer
        return functional.linear(x, layer.dequantized().to(x.dtype))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream @ ctx.layer.dequantized().to(upstream.dtype), None
