"""Mixed precision. Trained weights, the residual stream and the optimizer stay in fp32."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from reticent.models.layout import LayerScope
from reticent.models.weights.frozen import FrozenWeight
from reticent.models.weights.stored import InMemory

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
def narrowed_weights(network: PreTrainedModel, dtype: torch.dtype) -> Iterator[None]:
    """Keeps a copy in `dtype` of each fp32 projection, where converting it at every step would be slow."""
    weights = [layer.weight for layer in LayerScope().projections(network).values()]
    wide = [w for w in weights if isinstance(w, FrozenWeight) and isinstance(w.stored, InMemory)]
    wide = [w for w in wide if w.device.type == "cpu" and w.stored.dtype.itemsize > dtype.itemsize]
    try:
        for weight in wide:
            weight.narrowed = InMemory(weight.stored.read().to(dtype))
        yield
    finally:
        for weight in wide:
            weight.narrowed = None
