"""Activation checkpointing, for as many layers as a micro-batch needs to fit. It changes no result."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from reticent.models.devices import free_bytes
from reticent.runtime import reclaim_memory
from reticent.training.precision import autocast

log = logging.getLogger(__name__)

# On a CPU, running short of memory kills the process, and the machine has other uses.
_MOST_ON_CPU, _PART_ON_CPU = 2**30, 2**28
_BYTES_PER_VALUE = 5  # fp32, and a quarter more for the norms and for attention
_TRAINED_COPIES = 4  # a gradient, Adam's two moments, and DP's sum

_ROOMS: ContextVar[list[int] | None] = ContextVar("rooms", default=None)


@contextmanager
def noting_rooms() -> Iterator[list[int]]:
    """Collects, from the passes in the block, how many tokens a micro-batch may have and keep every layer.

    A micro-batch of just that size can take more memory than any larger one.
    """
    rooms: list[int] = []
    token = _ROOMS.set(rooms)
    try:
        yield rooms
    finally:
        _ROOMS.reset(token)


class Checkpointing:
    """Keeps the activations of the top layers, as far as memory allows, and recomputes the others.

    transformers' own switch needs training mode, which would also turn on the model's dropout.
    """

    def __init__(self, blocks: Sequence[nn.Module], config: Any, *, always: bool) -> None:
        self._blocks, self._always = blocks, always
        self._heads = getattr(config, "num_attention_heads", 0)
        self._config, self._budget = config, 0.0
        # A layer keeps about as many values for a token as its projections read and write.
        experts = getattr(config, "num_experts_per_tok", None) or 1
        self._values = max(
            (
                sum(sum(p.shape[-2:]) * (experts if p.dim() > 2 else 1) for p in _base_matrices(block))
                for block in blocks
            ),
            default=0,
        )

    def save_memory(self) -> bool:
        """After running out of it. Returns whether there was any left to save."""
        saves, self._always = bool(self._blocks) and not self._always, True
        if saves:
            log.warning("training ran out of memory, and goes on with every layer checkpointed")
            reclaim_memory()
        return saves

    @contextmanager
    def applied(self, device: torch.device, trained: Sequence[Tensor]) -> Iterator[None]:
        free = free_bytes(device) - _TRAINED_COPIES * sum(parameter.nbytes for parameter in trained)
        self._budget = free / 2
        try:
            for above, block in enumerate(reversed(self._blocks)):
                vars(block)["forward"] = partial(self._run, block.forward, above)
            yield
        finally:
            for block in self._blocks:
                vars(block).pop("forward", None)

    def _run(self, forward: Callable[..., Any], above: int, *args: Any, **kwargs: Any) -> Any:
        states = next(one for one in (*args, *kwargs.values()) if isinstance(one, Tensor))
        if not torch.is_grad_enabled() or (not self._always and above < self._layers_that_fit(states)):
            return forward(*args, **kwargs)
        kind = states.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        return checkpoint(
            partial(forward, **kwargs),
            *args,
            use_reentrant=False,
            preserve_rng_state=False,
            context_fn=lambda: (nullcontext(), autocast(dtype, states.device)),
        )

    def _layers_that_fit(self, states: Tensor) -> float:
        """`states` are a layer's input, [rows, length, width]."""
        keeps_scores = self._config._attn_implementation == "eager" or getattr(
            self._config, "attn_logit_softcapping", None
        )
        values = self._values + (3 * self._heads * states.shape[-2] if keeps_scores else 0)
        layer = _BYTES_PER_VALUE * max(values, 1) * states.shape[:-1].numel()
        budget = min(self._budget, _MOST_ON_CPU) if states.device.type == "cpu" else self._budget
        if (rooms := _ROOMS.get()) is not None:
            rooms.append(int(budget * states.shape[:-1].numel() / (layer * len(self._blocks))))
        if layer * len(self._blocks) <= budget:
            return len(self._blocks)
        if states.device.type == "cpu":  # a few more layers would save little time, and fragment the heap
            budget = min(budget, _PART_ON_CPU)
        # Every checkpointed layer keeps its input, and one at a time has its activations again.
        return (budget - len(self._blocks) * states.nbytes) // layer - 1


def _base_matrices(block: nn.Module) -> list[Tensor]:
    return [p for name, p in block.named_parameters() if p.dim() >= 2 and ".lora_" not in name]
