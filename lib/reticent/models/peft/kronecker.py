"""Compacter's own kinds of layer. DP-SGD imports them for every job, so they import no transformers."""

import torch
from torch import Tensor, nn


class KroneckerRule(nn.Module):
    """The n matrices Aᵢ, each [n, n], that all of Compacter's layers share."""

    def __init__(self, values: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(values)

    def forward(self, x: Tensor) -> Tensor:
        """[..., a, i] → [..., b, i]."""
        return torch.einsum("...ai,iab->...bi", x, self.weight)


class Bias(nn.Module):
    """A trained bias as a layer of its own, so that it has its own per-sample gradient."""

    def __init__(self, width: int, device: torch.device) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width, device=device))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight.to(x.dtype)
