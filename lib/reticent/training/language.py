"""The text task of a causal language model."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from reticent.evaluation.result import Utility
from reticent.models.causal import MICRO_BATCH_LOGITS, CausalModel
from reticent.models.runtime.scoring import score_uncached
from reticent.models.tokenizer import Tokenizer
from reticent.records import Record
from reticent.records.answers import OWN_TEXT
from reticent.records.repeats import MaskedRecord
from reticent.records.words import Span
from reticent.training.loss import TokenLoss, fusable_head
from reticent.training.omissions import Omission
from reticent.training.sequences import COUNTED, DROPPED, EncodedRecord, LongRecords, TokenRow

_MAX_EXPONENT = 700  # beyond it, exp overflows


class TextTask:
    """Next-token prediction over a record's whole text."""

    def __init__(self, model: CausalModel, tokenizer: Tokenizer, max_length: int) -> None:
        self._model, self._tokenizer, self._max_length = model, tokenizer, max_length

    def losses(self, dtype: torch.dtype, *, packed: bool = False) -> Callable[[Sequence[TokenRow]], Tensor]:
        return TokenLoss(self._model, dtype, packed=packed).of_rows

    def pass_tokens(self, wanted: int) -> int:
        """The tokens of a micro-batch: fewer than wanted where all its logits are held at once."""
        fused = fusable_head(self._model) is not None
        return wanted if fused else min(wanted, MICRO_BATCH_LOGITS // self._model.vocabulary)

    def dummy_row(self, tokens: list[int]) -> TokenRow:
        return TokenRow(tokens[1:], [COUNTED] * (len(tokens) - 1), tokens[0])

    def measure(self, rows: Sequence[TokenRow]) -> tuple[float, int]:
        """The summed negative log-likelihood in nats, and the tokens that it covers."""
        scored = [np.flatnonzero(row.loss_mask) for row in rows]  # all but the context
        firsts = [1 + int(own[0]) for own in scored]
        scores = score_uncached(self._model, [[row.begin, *row.tokens] for row in rows], firsts)
        sums = (
            score.logprobs[own - own[0]].sum(dtype="float64")
            for score, own in zip(scores, scored, strict=True)
        )
        return -math.fsum(sums), sum(map(len, scored))

    def utility(self, base: float, tuned: float, count: int) -> Utility:
        """From the means of what `measure` sums."""
        base, tuned = (math.exp(nats) if nats < _MAX_EXPONENT else math.inf for nats in (base, tuned))
        return Utility(base=base, tuned=tuned, tokens=count)

    def parts(self, record: Record, long_records: LongRecords) -> list[Record]:
        texts = self._tokenizer.windows(record.text, self._max_length)
        return [replace(record, text=text) for text in (texts if long_records == "split" else texts[:1])]

    def encode(self, record: Record, long_records: LongRecords) -> EncodedRecord:
        """The end token follows a record where its last sequence has room."""
        tokenizer, limit = self._tokenizer, self._max_length
        tokens = tokenizer.encode(record.text)
        length = len(tokens)
        if long_records == "truncate":
            del tokens[limit:]
        if len(tokens) % limit and tokenizer.end is not None:
            tokens.append(tokenizer.end)
        loss_mask = _loss_mask(record, len(tokens), lambda: tokenizer.spans(record.text))
        rows = [
            TokenRow(tokens[start : start + limit], loss_mask[start : start + limit], tokenizer.begin)
            for start in range(0, len(tokens), limit)
        ]
        long = {Omission.SPLIT if long_records == "split" else Omission.TRUNCATED} if length > limit else ()
        return EncodedRecord(record.subject, rows, frozenset(long), length)


def _loss_mask(record: Record, tokens: int, spans: Callable[[], Sequence[Span]]) -> list[int]:
    """A token is dropped if it touches masked text."""
    loss_mask = [COUNTED] * tokens
    if isinstance(record, MaskedRecord):
        masked = record.masked[OWN_TEXT]
        starts = [start for start, _ in masked]
        for at, (start, end) in enumerate(spans()[:tokens]):
            last = bisect_left(starts, end) - 1
            if last >= 0 and masked[last][1] > start:
                loss_mask[at] = DROPPED
    return loss_mask
