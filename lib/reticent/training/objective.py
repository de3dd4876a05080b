"""What the loop trains, whatever the task: a module, and a loss for each example."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from reticent.errors import InputError
from reticent.models.padding import SLACK, micro_batches, packs
from reticent.models.randomness import KeyedLayer
from reticent.training.sequences import IntArray

T = TypeVar("T")

# Under DP, a unit of so many tokens gains little by sharing a micro-batch, and much by bf16.
LONG_UNIT = 256


@dataclass(frozen=True, eq=False, repr=False)
class Objective:
    """`losses(indices)` is [len(indices)]: each example's own loss, summed over its terms.

    An example's loss may depend on no other example, or one unit could move other units' gradients.

    `per_sample` promises that each layer with trained parameters takes one tensor, whose first dimension
    is `indices`; or with `packed`, [1, tokens, ...], the examples end to end. DP can then put several units
    in a micro-batch. With `long_losses`, a unit of `LONG_UNIT` tokens or more runs alone, through those.
    """

    module: nn.Module  # its parameters that require a gradient are trained
    losses: Callable[[Sequence[int]], Tensor]
    record_of: IntArray  # [examples]: equal numbers are one record
    subject_of: IntArray
    lengths: IntArray | None = None  # [examples]: tokens, which micro-batches are sized by; 1 if unset
    terms: IntArray | None = None  # [examples]: how many terms each loss sums; 1 if unset
    per_sample: bool = False
    packed: bool = False
    long_losses: Callable[[Sequence[int]], Tensor] | None = None
    trained: list[nn.Parameter] | None = None  # this process's shards, in place of the module's parameters
    save_memory: Callable[[], bool] | None = None  # true if a step that ran out of it may now fit

    def __len__(self) -> int:
        return len(self.record_of)

    @cached_property
    def parameters(self) -> list[nn.Parameter]:
        return self.trained or [p for p in self.module.parameters() if p.requires_grad]

    @cached_property
    def length_of(self) -> IntArray:
        return np.ones(len(self), np.int64) if self.lengths is None else self.lengths

    @cached_property
    def terms_of(self) -> IntArray:
        return np.ones(len(self), np.int64) if self.terms is None else self.terms

    @cached_property
    def slack(self) -> int:
        return SLACK[self.parameters[0].device.type]

    def micro_batches(self, indices: IntArray, pass_tokens: int) -> Iterable[list[int]]:
        lengths = self.length_of[indices].tolist()
        groups = (
            packs(lengths, pass_tokens) if self.packed else micro_batches(lengths, pass_tokens, self.slack)
        )
        return (indices[group].tolist() for group in groups)

    def retried(self, step: Callable[[], T]) -> T:
        """Computes a step's gradient, and again if it ran out of memory and some could be saved."""
        try:
            return step()
        except torch.OutOfMemoryError:
            if self.save_memory is None or not self.save_memory():
                raise
        return step()

    def set_key(self, key: bytes | None) -> None:
        """Fixes what dropout and the like draw in the next micro-batch. None turns them off."""
        for number, layer in enumerate(self.keyed):
            layer.key = None if key is None else b"%d/%s" % (number, key)

    @torch.no_grad()
    def mean_loss(self, pass_tokens: int) -> float:
        groups = self.micro_batches(np.arange(len(self)), pass_tokens)
        return sum(float(self.losses(group).sum()) for group in groups) / max(1, int(self.terms_of.sum()))

    @cached_property
    def keyed(self) -> list[KeyedLayer]:
        return [layer for layer in self.module.modules() if isinstance(layer, KeyedLayer)]


def numbered(names: Iterable[str]) -> IntArray:
    """A number for each name, equal for equal names."""
    numbers: dict[str, int] = {}
    return np.fromiter((numbers.setdefault(name, len(numbers)) for name in names), np.int64)


class FlatBuffer:
    """One value for each trained value, as one vector and as views shaped like the parameters."""

    BLOCK = 4096  # the vector is padded to a multiple of this

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        sizes = [parameter.numel() for parameter in parameters]
        self._padded = parameters[0].new_zeros(sum(sizes) + -sum(sizes) % self.BLOCK)
        self.values = self._padded[: sum(sizes)]
        self.of = {p: part.view_as(p) for p, part in zip(parameters, self.values.split(sizes), strict=True)}

    def norm(self) -> float:
        """In blocks, because a running fp32 sum over millions of squares comes out too low."""
        blocks = torch.linalg.vector_norm(self._padded.view(-1, self.BLOCK), dim=1)
        return float(torch.linalg.vector_norm(blocks.double()))


def flat_weights(parameters: Iterable[Tensor]) -> NDArray[np.float32]:
    return torch.cat([parameter.detach().flatten().cpu() for parameter in parameters]).numpy()


@torch.no_grad()
def load_weights(parameters: Sequence[Tensor], weights: NDArray[np.floating]) -> bool:
    """The reverse of `flat_weights`. Returns whether any value changed."""
    sizes = [parameter.numel() for parameter in parameters]
    if weights.shape != (sum(sizes),):
        raise InputError(f"this job has {sum(sizes)} trainable values, not an array of {weights.shape}")
    values = torch.tensor(weights, dtype=torch.float32)
    if not values.isfinite().all():
        raise InputError("the weights to load hold NaN or infinity")
    changed = not np.array_equal(values.numpy(), flat_weights(parameters))
    for parameter, part in zip(parameters, values.split(sizes), strict=True):
        parameter.copy_(part.view_as(parameter))
    return changed
