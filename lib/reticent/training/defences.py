"""The defences that act on tokens. The loop has those that act on gradients and weights."""

import hashlib
import math
import struct
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor, nn
from transformers import PreTrainedModel

from reticent.models.randomness import KeyedLayer
from reticent.settings.training import Goldfish
from reticent.training.sequences import CONTEXT, DROPPED, TokenRow


def drop_labels(rows: Sequence[TokenRow], goldfish: Goldfish) -> list[TokenRow]:
    """One record's rows, without each label whose `h` preceding ones hash below 1/k. Inputs stay whole.

    The hash has no key, so a passage loses the same labels wherever it occurs, at every silo.
    """
    places = [
        (r, at) for r, row in enumerate(rows) for at, mark in enumerate(row.loss_mask) if mark != CONTEXT
    ]
    labels = struct.pack(f"<{len(places)}i", *(rows[r].tokens[at] for r, at in places))
    loss_mask = [list(row.loss_mask) for row in rows]
    for start, (r, at) in enumerate(places[goldfish.h :]):
        digest = hashlib.blake2b(labels[4 * start : 4 * (start + goldfish.h)], digest_size=8).digest()
        if int.from_bytes(digest) * goldfish.k < 2**64:
            loss_mask[r][at] = DROPPED
    return [replace(row, loss_mask=own) for row, own in zip(rows, loss_mask, strict=True)]


class EmbeddingNoise(KeyedLayer):
    """NEFTune: uniform noise within ±alpha / √(length · width) on the token embeddings.

    The length is the job's, not the batch's. Otherwise short records, canaries among them, would get more.
    """

    def __init__(self, network: PreTrainedModel, alpha: float, length: int) -> None:
        super().__init__()
        self._scale = alpha / math.sqrt(length)
        network.get_input_embeddings().register_forward_hook(self._add_noise)

    def _add_noise(self, _: nn.Module, __: object, embedded: Tensor) -> Tensor:
        if self.key is None:
            return embedded
        bound = self._scale / math.sqrt(embedded.shape[-1])
        return embedded + bound * self.uniform(embedded.shape, embedded.device)
