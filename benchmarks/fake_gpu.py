"""A GPU made of torch's fake tensors, which have a shape, a type and a device, and no values.

Code takes its CUDA paths, backward passes included. An operation that mixes devices raises, as does an
allocation past the capacity. It cannot show a kernel's speed, rounding or workspace, nor the CUDA context.
"""

import gc
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_aten, _META = torch.ops.aten, torch.device("meta")
_BLOCK = 512  # bytes, to which CUDA's allocator rounds up


class FakeGpu(TorchDispatchMode):
    """What is read back is made up so that checks pass: `any` is false, other truths hold, a number is 1."""

    def __init__(self, capacity: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.capacity, self.used, self.peak = capacity, 0, 0
        self._fake, self._storages = FakeTensorMode(), set[int]()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which leaves `__torch_dispatch__` unwrapped

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Between its nodes, autograd waits on a CUDA tensor's stream. So it alone is told of another device.
        if func is torch.ops.prim.device.default:
            return _META if _called_by_autograd() else args[0].fake_device
        if kwargs.get("device") == _META and _called_by_autograd():
            kwargs["device"] = torch.device("cuda", 0)
        if any(kind not in (Tensor, FakeTensor, torch.nn.Parameter) for kind in types):
            return NotImplemented  # a subclass first turns it into operations on ordinary tensors
        target = torch.device(kwargs.get("device") or "meta").type
        if target != "cuda" and not any(isinstance(one, FakeTensor) for one in tree_leaves((args, kwargs))):
            return func(*args, **kwargs)
        if func is _aten._local_scalar_dense.default:
            return True if args[0].dtype == torch.bool else 1.0 if args[0].is_floating_point() else 1
        if func in (_aten.equal.default, _aten.allclose.default, _aten.any.default):
            return torch.tensor(False) if func is _aten.any.default else True
        if func is _aten.copy_.default and not isinstance(args[0], FakeTensor):
            return args[0].fill_(1)
        with self._fake:
            args, kwargs = tree_map_only(Tensor, _as_fake, (args, kwargs))
            if func is _aten.nonzero.default:
                return self._placed(_places(args[0]))
            if func is _aten.index.Tensor:
                masks = [one is not None and one.dtype == torch.bool for one in args[1]]
                parts = (
                    _places(one).unbind(1) if mask else [one]
                    for one, mask in zip(args[1], masks, strict=True)
                )
                args = args[0], [*chain(*parts)]
            return tree_map_only(FakeTensor, self._placed, func(*args, **kwargs))

    def _placed(self, tensor: FakeTensor) -> Tensor:
        if tensor.device.type == "cpu":
            with torch.utils._mode_utils.no_dispatch():
                return torch.ones(tensor.shape, dtype=tensor.dtype)
        storage = tensor.untyped_storage()
        if id(storage) not in self._storages:
            size = -(-storage.nbytes() // _BLOCK) * _BLOCK
            if self.used + size > self.capacity:
                raise torch.OutOfMemoryError("the fake GPU is out of memory")
            self._storages.add(id(storage))
            weakref.finalize(storage, self._freed, id(storage), size)
            self.used += size
            self.peak = max(self.peak, self.used)
        return tensor

    def _freed(self, storage: int, size: int) -> None:
        self._storages.remove(storage)
        self.used -= size


class _CpuGenerator(torch.Generator):
    def __new__(cls, device: object = None) -> Any:
        return super().__new__(cls)


def _called_by_autograd() -> bool:
    frame = sys._getframe(2)
    return frame.f_code.co_name == "_engine_run_backward"


def _places(mask: Tensor) -> Any:
    """`nonzero` of a mask that is true everywhere."""
    return mask.new_empty(mask.numel(), mask.dim(), dtype=torch.int64)


def _as_fake(tensor: Tensor) -> Tensor:
    if isinstance(tensor, FakeTensor):
        return tensor
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)


@contextmanager
def fake_gpu(capacity: int) -> Iterator[FakeGpu]:
    """For a machine without a GPU, and a process of its own: torch keeps its stand-in for CUDA's guards."""
    gc.collect()  # a model of an earlier fake GPU would share its weights, which this one has not counted
    gpu = FakeGpu(capacity)
    answers: dict[str, Any] = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_name": lambda _: "a fake GPU",
        "is_bf16_supported": lambda **_: True,
        "mem_get_info": lambda _: (gpu.capacity - gpu.used, gpu.capacity),
        "memory_allocated": lambda _: gpu.used,
        "memory_reserved": lambda _: gpu.used,
    }
    _replace_device_guards()
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **answers))
        stack.enter_context(patch("torch._subclasses.fake_tensor._avoid_device_init", return_value=True))
        stack.enter_context(patch("torch._subclasses.fake_tensor.init_gpu_context"))
        # `swap_tensors` refuses a tensor with a weak reference, and the fake mode keeps one to each.
        stack.enter_context(patch("torch.utils.weakref", SimpleNamespace(getweakrefs=lambda _: [])))
        stack.enter_context(patch("torch.Generator", _CpuGenerator))
        stack.enter_context(patch("torch.nn.functional.scaled_dot_product_attention", _attention))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        yield stack.enter_context(gpu)


@cache
def _replace_device_guards() -> None:
    _setup_privateuseone_for_python_backend("unused")  # so that autograd does not ask CUDA for streams
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch asks the device which kernel it can run. This is its choice on Ampere and later."""
    if torch.is_autocast_enabled("cuda"):
        query, key, value = (one.to(torch.get_autocast_dtype("cuda")) for one in (query, key, value))
    if attn_mask is None and query.dtype != torch.float32:
        outputs = _aten._scaled_dot_product_flash_attention(query, key, value, 0, is_causal, scale=scale)
    else:
        key, value = (one.repeat_interleave(query.shape[1] // one.shape[1], 1) for one in (key, value))
        bias = None if attn_mask is None else attn_mask.to(query.dtype).expand(*query.shape[:3], key.shape[2])
        outputs = _aten._scaled_dot_product_efficient_attention(query, key, value, bias, True, 0, is_causal)
    attended: Tensor = outputs[0]
    return attended
