"""A frozen weight that computes as fp32, and takes only the memory of its file's type, or of 4 bits.

Widening bf16 or fp16 is exact. So every architecture runs as if it had been loaded in fp32.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from reticent.models.weights.products import linear, linear_transposed
from reticent.models.weights.stored import Deferred, InMemory, Stored

_aten = torch.ops.aten
# These move values and compute none, so they can wait until the values are read.
_REARRANGING = {
    getattr(_aten, name)
    for name in "cat permute select slice split split_with_sizes stack t transpose unsqueeze view".split()  # noqa: SIM905
}


class FrozenWeight(Tensor):
    """A tensor without memory of its own. Each operation on it reads `stored`, and keeps nothing.

    Linear layers and embeddings read a block at a time. Any other operation gets the whole weight.
    """

    stored: Stored
    narrowed: Stored | None  # a copy in the type that training computes in

    def __new__(
        cls, stored: Stored, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> "FrozenWeight":
        weight: FrozenWeight = Tensor._make_wrapper_subclass(cls, stored.shape, dtype=dtype, device=device)
        weight.stored, weight.narrowed = stored, None
        return weight

    def __repr__(self) -> str:  # type: ignore[override]
        return f"FrozenWeight({tuple(self.shape)}, {self.stored.dtype})"

    def __setattr__(self, name: str, value: object) -> None:
        if name == "data":
            raise RuntimeError("a write to a frozen weight's `data` would be lost")
        super().__setattr__(name, value)

    def widened(self) -> Tensor:
        """An ordinary tensor. It may be the stored one itself."""
        return self.stored.read().to(self.device).to(self.dtype)

    def stored_for(self, dtype: torch.dtype) -> Stored:
        return self.narrowed if self.narrowed is not None and self.narrowed.dtype == dtype else self.stored

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if not kwargs and (direct := _DIRECT.get(func)) and (result := direct(*args)) is not None:
                return result
            if func is functional.embedding:
                return _embedding(*args[:2])
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, first = kwargs or {}, args[0]
        if func.overloadpacket in (_aten.detach, _aten.alias, _aten.clone):
            return cls(first.stored, first.device, first.dtype)
        if func is _aten._to_copy.default and kwargs.keys() == {"dtype"}:  # autocast's, which autograd keeps
            return cls(first.stored, first.device, kwargs["dtype"])
        tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, Tensor)]
        if func.overloadpacket in _REARRANGING and all(isinstance(one, cls) for one in tensors):
            return _rearranged(partial(func, **kwargs), args, tensors)
        plain, options = tree_map_only(cls, cls.widened, (args, kwargs))
        if func._schema.is_mutable and isinstance(first, cls):  # as RWKV rescales its weights
            if not isinstance(first, nn.Parameter):
                raise RuntimeError("a write to a view of a frozen weight would be lost")
            changed = func(plain[0].clone(), *plain[1:], **options)
            narrow = changed.to(first.stored.dtype)
            first.stored = InMemory(narrow if torch.equal(narrow.to(changed.dtype), changed) else changed)
            return first
        return func(*plain, **options)


def stored_of(weight: Tensor) -> Stored:
    """Of a frozen weight or an ordinary one."""
    return weight.stored if isinstance(weight, FrozenWeight) else InMemory(weight.detach())


def frozen_weights(module: nn.Module) -> dict[str, FrozenWeight]:
    return {name: one for name, one in module.named_parameters() if isinstance(one, FrozenWeight)}


def replace_weight(parameter: Tensor, values: Tensor) -> None:
    """In place, so that every layer that is tied to `parameter` follows."""
    torch.utils.swap_tensors(parameter, nn.Parameter(values, requires_grad=parameter.requires_grad))


def unfreeze(parameter: Tensor) -> Tensor:
    """The fp32 parameter that holds its values from now on. Other models that shared them keep theirs.

    That is `parameter` itself, unless it rests away from its device. One that is still in its file stays
    there, for a process that shards it.
    """
    if not isinstance(parameter, FrozenWeight) or isinstance(parameter.stored, Deferred):
        return parameter
    values = parameter.stored.read().to(torch.float32, copy=True)
    if values.device == parameter.device:
        replace_weight(parameter, values)
        return parameter
    parameter.stored = stored = InMemory(values)
    return stored.values


class _Product(torch.autograd.Function):
    """Reads the weight again on the way back, where autograd would keep each layer's widened copy."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, stored: Stored, transposed: bool, total: Tensor | None) -> Tensor:
        ctx.stored, ctx.transposed = stored, transposed
        product = linear_transposed if transposed else linear
        if total is None:
            return product(x, stored)
        ctx.mark_dirty(total)
        product(x, stored, total.view(len(x), -1))
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, None, None, Tensor | None]:
        wants_x, _, _, wants_total = ctx.needs_input_grad
        product, rows = linear if ctx.transposed else linear_transposed, upstream.flatten(0, -2)
        return product(rows, ctx.stored) if wants_x else None, None, None, upstream if wants_total else None


def add_projection(total: Tensor, x: Tensor, weight: FrozenWeight, transposed: bool) -> Tensor:
    """Adds x·Wᵀ, or x·W, to `total` in place. That saves two passes over memory."""
    stored = weight.stored_for(x.dtype)
    return _Product.apply(x.flatten(0, -2), stored, transposed, total)  # type: ignore[no-any-return]


def _project(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, transposed: bool = False
) -> Tensor | None:
    if not isinstance(weight, FrozenWeight) or weight.dim() != 2 or isinstance(x, FrozenWeight):
        return None
    kind = x.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
    rows = x.to(dtype).reshape(-1, x.shape[-1])
    y: Tensor = _Product.apply(rows, weight.stored_for(dtype), transposed, None)
    if bias is not None:
        y = y.add_(bias)
    return y.view(*x.shape[:-1], y.shape[1])


def _embedding(tokens: Tensor, weight: FrozenWeight) -> Tensor:
    table = weight.stored.read()
    return functional.embedding(tokens.to(table.device), table).to(weight.device).to(weight.dtype)


_DIRECT: dict[Callable[..., Any], Callable[..., Tensor | None]] = {
    functional.linear: _project,
    torch.addmm: lambda bias, x, weight: _project(x, weight, bias, transposed=True),  # GPT-2's Conv1D
}


def _rearranged(func: Callable[..., Any], args: Sequence[Any], weights: Iterable[Any]) -> Any:
    first, *others = weights
    dtype = first.stored.dtype if all(w.stored.dtype == first.stored.dtype for w in others) else torch.float32
    sources = tree_map_only(FrozenWeight, lambda weight: weight.stored, args)
    shapes = func(*tree_map_only(Stored, lambda stored: torch.empty(stored.shape, device="meta"), sources))

    def weight(shape: torch.Size, pick: Callable[[Any], Tensor]) -> FrozenWeight:
        def read() -> Tensor:
            return pick(func(*tree_map_only(Stored, lambda stored: stored.read().contiguous(), sources)))

        return FrozenWeight(Deferred(shape, dtype, read), first.device, first.dtype)

    if isinstance(shapes, Tensor):
        return weight(shapes.shape, lambda whole: whole)
    return [weight(one.shape, partial(lambda at, parts: parts[at], at)) for at, one in enumerate(shapes)]
