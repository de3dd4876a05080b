"""Matrix products with stored weights, which are widened a block at a time."""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from reticent.models.weights.stored import Stored

# Values widened at once. With few rows the product is bound by memory, and a block should stay in the cache.
_FEW_ROWS, _BLOCK_FOR_FEW, _BLOCK_FOR_MANY, _BLOCK_ON_GPU = 64, 2**20, 2**22, 2**26
_ALIGN = 64  # rows


def linear(x: Tensor, stored: Stored, total: Tensor | None = None) -> Tensor:
    """x·Wᵀ, in the type of x [rows, inputs], for W [outputs, inputs]. It is added to any `total` in place."""
    if total is None and stored.shape.numel() <= _BLOCK_FOR_FEW:
        return matmul(x, stored.read().to(x.device).to(x.dtype).T)  # one block, with less to interpret
    if total is None:
        parts = [matmul(x, block.T) for block in widened_blocks(stored, x)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
    start = 0
    for block in widened_blocks(stored, x):
        matmul(x, block.T, total[:, start : start + len(block)])
        start += len(block)
    return total


def linear_transposed(x: Tensor, stored: Stored, total: Tensor | None = None) -> Tensor:
    """As `linear`, for W [inputs, outputs]."""
    start = 0
    for block in widened_blocks(stored, x):
        total = matmul(x[:, start : start + len(block)], block, total)
        start += len(block)
    assert total is not None
    return total


def widened_blocks(stored: Stored, like: Tensor, rows: int | None = None) -> Iterator[Tensor]:
    """The weight's rows, in the type and on the device of `like`. Each block may overwrite the one before."""
    scratch = None
    for block in stored.blocks(rows or _rows(stored, like)):
        if block.dtype != like.dtype or block.device != like.device:
            scratch = like.new_empty(block.shape) if scratch is None else scratch[: len(block)]
            block = scratch.copy_(block.to(like.device))
        yield block


def _rows(stored: Stored, like: Tensor) -> int:
    if stored.is_ready(like):
        return stored.shape[0]
    on_cpu = _BLOCK_FOR_FEW if len(like) <= _FEW_ROWS else _BLOCK_FOR_MANY
    return max(_ALIGN, (on_cpu if like.is_cpu else _BLOCK_ON_GPU) // stored.shape[1] // _ALIGN * _ALIGN)


def matmul(a: Tensor, b: Tensor, total: Tensor | None = None) -> Tensor:
    """a·b, which is added to `total` in place if there is one."""
    if a.dtype == torch.float32 and a.is_cpu and prefers_onednn():
        product = onednn_matmul(a, b)
        return product if total is None else total.add_(product)
    return torch.mm(a, b) if total is None else total.addmm_(a, b)


def onednn_matmul(a: Tensor, b: Tensor) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(a.detach(), b.detach().T, None, "none", [], "")
    return product


@cache
def prefers_onednn() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors. Choosing by a timing would make results vary."""
    found = torch.cpu.get_capabilities()
    is_amd = "AMD" in str(found.get("cpu_name"))
    return is_amd and bool(found.get("avx512_f")) and torch.backends.mkldnn.is_available()
