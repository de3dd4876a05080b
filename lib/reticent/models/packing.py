"""Rows of different lengths as one long row, with no padding.

Attention runs on each row by itself. Every other layer treats each position alone, so no row sees another.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward

from reticent.models.causal import CausalModel
from reticent.models.layout import text_body
from reticent.models.padding import SLACK, micro_batches

# By name: these tell attention of their window and their cap, and mix positions nowhere else. A short trial
# would not show a window that only a mask describes.
PACKABLE = (
    "cohere",
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt2",
    "gpt_neox",
    "granite",
    "llama",
    "ministral3",
    "mistral",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen3",
    "smollm3",
)
_BY_ROW = "reticent_by_row"
_QUERIES = 512  # whose capped scores are held at once


@dataclass(frozen=True)
class _Rows:
    """The rows' lengths, and the groups of rows that share one call of attention."""

    lengths: list[int]
    groups: list[list[int]]


def can_pack(model: CausalModel) -> bool:
    return model.network.config.get_text_config().model_type in PACKABLE and model.head is not None


@contextmanager
def packing(model: CausalModel) -> Iterator[None]:
    """Within it, the model takes only `packed_states`. Go backward within it too, for checkpointing."""
    config = model.network.config.get_text_config()
    before, config._attn_implementation = config._attn_implementation, _BY_ROW
    try:
        yield
    finally:
        config._attn_implementation = before


def packed_states(model: CausalModel, rows: Sequence[Sequence[int]]) -> Tensor:
    """[tokens, width], row after row."""
    lengths, device = [len(row) for row in rows], model.device
    tokens = torch.tensor([[*chain(*rows)]], device=device)
    places = torch.cat([*map(torch.arange, lengths)])[None].to(device)
    # On a GPU, padding within attention costs less than a kernel for each row.
    slack = 0 if device.type == "cpu" else SLACK[device.type]
    layout = _Rows(lengths, list(micro_batches(lengths, sum(lengths) + slack, slack)))
    output = text_body(model.network)(tokens, position_ids=places, use_cache=False, packed_rows=layout)
    states: Tensor = output.last_hidden_state[0]
    return states


def _attend_by_row(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packed_rows: _Rows,
    **options: Any,
) -> tuple[Tensor, None]:
    """Each of the three is [1, heads, tokens, width] → [1, tokens, heads, width]."""
    lengths = packed_rows.lengths
    parts = [part[0].transpose(0, 1).split_with_sizes(lengths) for part in (query, key, value)]
    attended: dict[int, Tensor] = {}
    for group in packed_rows.groups:
        # Padding is zeros, and follows each row. So no row attends to it, and it cannot overflow.
        q, k, v = (_stacked([rows[i] for i in group]).transpose(1, 2) for rows in parts)
        outputs = _attend(module, q, k, v, **options).unbind()
        attended |= {i: output[: lengths[i]] for i, output in zip(group, outputs, strict=True)}
    return torch.cat([attended[i] for i in range(len(lengths))])[None], None


def _stacked(rows: list[Tensor]) -> Tensor:
    return rows[0][None] if len(rows) == 1 else pad_sequence(rows, batch_first=True)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    sliding_window: int | None = None,
    softcap: float | None = None,
    scaling: float | None = None,
    **_: Any,
) -> Tensor:
    """Causal attention. Each of the three is [rows, heads, length, width] → [rows, length, heads, width]."""
    length = query.shape[2]
    window = min(sliding_window or length, length)
    if softcap is None:
        mask = _visible(0, 0, length, window, query.device)[None, None] if window < length else None
        return sdpa_attention_forward(module, query, key, value, mask, scaling=scaling, is_causal=True)[0]
    key, value = (repeat_kv(part, query.shape[1] // key.shape[1]) for part in (key, value))
    attend = partial(_capped, scale=scaling or query.shape[3] ** -0.5, cap=softcap)
    if length > _QUERIES:  # no fused kernel caps its scores, and keeping them takes the square of the length
        attend = partial(checkpoint, attend, use_reentrant=False, preserve_rng_state=False)
    outputs = []
    for start in range(0, length, _QUERIES):
        first, stop = max(0, start - window + 1), min(start + _QUERIES, length)
        visible = _visible(start, first, stop, window, query.device)
        outputs.append(
            attend(query[:, :, start:stop], key[:, :, first:stop], value[:, :, first:stop], visible)
        )
    return torch.cat(outputs, dim=2).transpose(1, 2)


def _capped(query: Tensor, key: Tensor, value: Tensor, visible: Tensor, scale: float, cap: float) -> Tensor:
    scores = ((query @ key.mT).float() * (scale / cap)).tanh() * cap
    return functional.softmax(scores.masked_fill(~visible, -torch.inf), dim=-1).to(value.dtype) @ value


def _visible(first_query: int, first_key: int, stop: int, window: int, device: torch.device) -> Tensor:
    """[queries, keys]: which of the keys each query sees."""
    queries, keys = (torch.arange(first, stop, device=device) for first in (first_query, first_key))
    return (keys <= queries[:, None]) & (keys > queries[:, None] - window)


AttentionInterface.register(_BY_ROW, _attend_by_row)
