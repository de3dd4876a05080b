"""Attention over a batch of packed requests, in which each request reads its own keys and values alone.

Without flash attention, transformers multiplies every query with every request's keys, and masks the rest.
That work grows with the square of the batch, and one request's NaN would reach all the others.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

_NAME = "reticent_each_request"
_Attention = Callable[..., tuple[Tensor, Any]]


@contextmanager
def attention_per_request(network: PreTrainedModel) -> Iterator[dict[str, str]]:
    """Gives the keywords that the forward pass must be given. The caller has sole use of the network."""
    config = network.config.get_text_config()
    own, config._attn_implementation = config._attn_implementation, _NAME
    try:
        yield {"own_attention": own}
    finally:
        config._attn_implementation = own


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    *,
    own_attention: str,
    cu_seq_lens_q: Tensor,
    cu_seq_lens_k: Tensor,
    **options: Any,
) -> tuple[Tensor, None]:
    """[1, heads, tokens, width] → [1, tokens, heads, width], by the model's own attention."""
    attend: _Attention = (
        sys.modules[type(module).__module__].eager_attention_forward
        if own_attention == "eager"
        else ALL_ATTENTION_FUNCTIONS[own_attention]
    )
    outputs = []
    for asking, read in zip(_spans(cu_seq_lens_q), _spans(cu_seq_lens_k), strict=True):
        # A request's newest token reads all that the cache gave for it.
        own_mask = None if asking.stop - asking.start == 1 else mask[:, :, asking, read]
        parts = query[:, :, asking], key[:, :, read], value[:, :, read]
        outputs.append(attend(module, *parts, own_mask, **options)[0])
    return torch.cat(outputs, dim=1), None


def _spans(ends: Tensor) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(ends.tolist())]


AttentionInterface.register(_NAME, _attend)
