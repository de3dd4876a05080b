"""Where a frozen weight's values are kept: in its file, in memory as the file has them, or in 4 bits."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from reticent.errors import InputError
from reticent.models.devices import device_of
from reticent.models.hub_kernels import import_bitsandbytes

_NF4_BLOCK = 64  # values that share a scale
_QUANTIZED_AT_ONCE = 2**21


class Stored(nn.Module):
    """A weight's values. They never change, so several models may share them.

    It is a module so that FSDP can shard its parameters.
    """

    def __init__(self, shape: torch.Size, dtype: torch.dtype) -> None:
        super().__init__()
        self.shape, self.dtype = shape, dtype  # the type is the file's

    @property
    def size(self) -> int:
        """The bytes that it takes, once it is loaded."""
        return self.shape.numel() * self.dtype.itemsize

    def loaded(self, device: torch.device) -> "Stored":
        """The same values, in that device's memory."""
        # Always a copy: the file reader's memory is neither aligned nor in huge pages.
        return InMemory(self.read().to(device, copy=True, memory_format=torch.contiguous_format))

    def read(self) -> Tensor:
        raise NotImplementedError

    def is_ready(self, like: Tensor) -> bool:
        """Whether `read` gives the type and the device of `like`, at no cost."""
        return False

    def blocks(self, rows: int) -> Iterator[Tensor]:
        """The values, so many rows at a time."""
        return iter(torch.split(self.read(), rows))


class Deferred(Stored):
    """Values that take no memory until they are read: those in a file, or a rearrangement of others."""

    def __init__(self, shape: torch.Size, dtype: torch.dtype, read: Callable[[], Tensor]) -> None:
        super().__init__(shape, dtype)
        self._read = read

    def read(self) -> Tensor:
        return self._read()


class InMemory(Stored):
    """Values on a device, or in main memory."""

    def __init__(self, values: Tensor) -> None:
        super().__init__(values.shape, values.dtype)
        self.values = nn.Parameter(values, requires_grad=False)

    def read(self) -> Tensor:
        return self.values

    def is_ready(self, like: Tensor) -> bool:
        return self.dtype == like.dtype and self.values.device == like.device


class _FourBits(Stored):
    @property
    def size(self) -> int:
        return self.shape.numel() // 2 + 4 * self.shape.numel() // _NF4_BLOCK


class ToQuantize(_FourBits):
    """A projection that is quantized as it is loaded. `transposed` says that it is [inputs, outputs]."""

    def __init__(self, source: Stored, transposed: bool) -> None:
        super().__init__(source.shape, source.dtype)
        self._source, self._transposed = source, transposed

    def loaded(self, device: torch.device) -> Stored:
        return Nf4(self._source.read(), self._transposed, device)

    def read(self) -> Tensor:
        return self.loaded(device_of()).read()


class Nf4(_FourBits):
    """A projection in 4 bits, by bitsandbytes."""

    def __init__(self, values: Tensor, transposed: bool, device: torch.device) -> None:
        super().__init__(values.shape, values.dtype)
        self._transposed, count = transposed, values.numel()
        packed = torch.empty(-(-count // 2), 1, dtype=torch.uint8, device=device)
        scales = torch.empty(-(-count // _NF4_BLOCK), device=device)
        flat = (values.T if transposed else values).reshape(-1)
        for start in range(0, count, _QUANTIZED_AT_ONCE):
            part = flat[start : start + _QUANTIZED_AT_ONCE].to(device).float()
            bits, state = _bitsandbytes().quantize_4bit(part, blocksize=_NF4_BLOCK, quant_type="nf4")
            packed[start // 2 :][: len(bits)] = bits
            scales[start // _NF4_BLOCK :][: len(state.absmax)] = state.absmax
        self.packed = nn.Parameter(packed, requires_grad=False)
        self.scales = nn.Parameter(scales, requires_grad=False)

    def read(self) -> Tensor:
        if self._transposed:
            return self._dequantize(0, *reversed(self.shape)).T
        return self._dequantize(0, *self.shape)

    def blocks(self, rows: int) -> Iterator[Tensor]:
        count, width = self.shape
        if self._transposed or rows * width % _NF4_BLOCK:
            return super().blocks(rows)
        return (self._dequantize(at, min(rows, count - at), width) for at in range(0, count, rows))

    def _dequantize(self, first: int, rows: int, width: int) -> Tensor:
        start, stop, library = first * width, (first + rows) * width, _bitsandbytes()
        state = library.QuantState(
            self.scales[start // _NF4_BLOCK : -(-stop // _NF4_BLOCK)],
            torch.Size((rows, width)),
            blocksize=_NF4_BLOCK,
            quant_type="nf4",
            dtype=torch.float32,
        )
        values: Tensor = library.dequantize_4bit(self.packed[start // 2 : -(-stop // 2)], state)
        return values.view(rows, width)


def _bitsandbytes() -> Any:
    if (functional := import_bitsandbytes()) is None:
        raise InputError("`method.base_bits: 4` needs bitsandbytes; install reticent[4bit]")
    return functional
