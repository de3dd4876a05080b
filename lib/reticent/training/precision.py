"""The number type of training's matrix products. Trainable weights and the optimizer stay in fp32."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


def compute_type(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        return torch.bfloat16 if _has_fast_bf16(device) else torch.float32
    return torch.bfloat16 if precision == "bf16" else torch.float32


def _has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # A kernel or a sandbox can refuse the AMX registers of a processor that has them.
    return (
        torch.backends.mkldnn.is_available() and torch.cpu._is_amx_tile_supported() and torch.cpu._init_amx()
    )


@contextmanager
def lowered(weights: Sequence[Tensor], dtype: torch.dtype) -> Iterator[None]:
    """Holds frozen weights in `dtype` for a while, which autocast would convert again at every step.

    The originals come back bit for bit, so that the audit sees the model that users will load.
    """
    originals: list[tuple[Tensor, Tensor]] = []
    try:
        for weight in weights:
            if weight.dtype != dtype:
                originals.append((weight, weight.data.cpu()))
                weight.data = weight.data.to(dtype)
        yield
    finally:
        for weight, original in originals:
            weight.data = original.to(weight.device)
