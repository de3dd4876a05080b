"""Rows of different lengths as one long row, with no padding, for a batch that cannot be sorted by length.

Attention runs on each row by itself. Every other layer treats each position alone, so no row sees another.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from reticent.models.causal import CausalModel

# By name, since a short trial would not show a sliding window, which the attention here would drop.
_PLAINLY_CAUSAL = ("gpt2", "gpt_neox", "llama")
_BY_ROW = "reticent_by_row"


def can_pack(model: CausalModel) -> bool:
    """Not on a GPU, where padding costs less than a kernel for each row."""
    config = model.network.config
    fits = config.model_type in _PLAINLY_CAUSAL and config._attn_implementation == "sdpa"
    return fits and model.head is not None and model.device.type == "cpu"


@contextmanager
def packed_states(model: CausalModel, rows: Sequence[Sequence[int]]) -> Iterator[Tensor]:
    """[tokens, width], row after row. Go backward within the block: checkpointing runs attention again."""
    config, lengths = model.network.config, [len(row) for row in rows]
    tokens, places = torch.tensor([[*chain(*rows)]]), torch.cat([*map(torch.arange, lengths)])[None]
    before, config._attn_implementation = config._attn_implementation, _BY_ROW
    try:
        body = model.network.base_model
        yield body(tokens, position_ids=places, use_cache=False, row_lengths=lengths).last_hidden_state[0]
    finally:
        config._attn_implementation = before


def _attend_by_row(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    row_lengths: list[int],
    **options: Any,
) -> tuple[Tensor, None]:
    """Each of the three is [1, heads, tokens, width] → [1, tokens, heads, width]."""
    rows = zip(*(part.split_with_sizes(row_lengths, dim=2) for part in (query, key, value)), strict=True)
    attended = [sdpa_attention_forward(module, q, k, v, None, **options)[0] for q, k, v in rows]
    return torch.cat(attended, dim=1), None


AttentionInterface.register(_BY_ROW, _attend_by_row)
