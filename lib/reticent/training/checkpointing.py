"""Gradient checkpointing: a block's activations are computed again in the backward pass, and not kept."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from reticent.training.precision import autocast


@contextmanager
def activation_checkpointing(
    blocks: Sequence[nn.Module], dtype: torch.dtype, device: torch.device
) -> Iterator[None]:
    """transformers' own switch needs training mode, which would also turn on the model's dropout."""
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
