"""Trading exactness or time for memory and speed: mixed precision, and activation checkpointing.

Trainable weights and the optimizer stay in fp32.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

_SHORT = 256  # positions


def compute_type(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        return torch.bfloat16 if _has_fast_bf16(device) else torch.float32
    return torch.bfloat16 if precision == "bf16" else torch.float32


def _has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if not torch.backends.mkldnn.is_available():
        return False
    if torch.cpu._is_amx_tile_supported():
        # A kernel or a sandbox can refuse the AMX registers of a processor that has them.
        return bool(torch.cpu._init_amx())
    return bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def autocast(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    if dtype == torch.float32:
        yield
        return
    with (
        torch.autocast(device.type, dtype),
        _ShortAttentionInFp32() if device.type == "cpu" else nullcontext(),
    ):
        yield


class _ShortAttentionInFp32(TorchFunctionMode):
    """On a CPU, attention over short sequences is a run of small products, which are slower in bf16."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is not scaled_dot_product_attention or not args or args[0].shape[-2] > _SHORT:
            return func(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):
            return func(*map(_to_fp32, args), **{key: _to_fp32(value) for key, value in kwargs.items()})


def _to_fp32(value: object) -> object:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value


@contextmanager
def cast_frozen_weights(weights: Sequence[Tensor], dtype: torch.dtype) -> Iterator[None]:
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


@contextmanager
def activation_checkpointing(
    blocks: Sequence[nn.Module], dtype: torch.dtype, device: torch.device
) -> Iterator[None]:
    """Each block's activations are not kept, but computed again in the backward pass, under `autocast`.

    transformers' own switch needs training mode, which would also turn on the model's dropout.
    """
    try:
        for block in blocks:
            vars(block)["forward"] = partial(
                checkpoint,
                block.forward,
                use_reentrant=False,
                preserve_rng_state=False,
                context_fn=lambda: (nullcontext(), autocast(dtype, device)),
            )
        yield
    finally:
        for block in blocks:
            vars(block).pop("forward", None)
