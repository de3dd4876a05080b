"""The classification of a text, or of a pair of texts."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from reticent.evaluation.result import Utility
from reticent.models.classifier import Classifier, PairTokenizer
from reticent.records import Record
from reticent.tasks.prompts import read_texts, texts_prompt
from reticent.training.omissions import Omission
from reticent.training.precision import autocast
from reticent.training.sequences import EncodedRecord, LongRecords, TokenRow


class ClassificationTask:
    """Predicting a text's label. A long text is truncated, never split: the label belongs to all of it."""

    def __init__(self, model: Classifier, tokenizer: PairTokenizer, max_length: int) -> None:
        self._model, self._tokenizer, self._max_length = model, tokenizer, max_length

    def parts(self, record: Record, long_records: LongRecords) -> list[Record]:
        texts = read_texts(record.prompt)
        kept = self._tokenizer.encode(texts, self._max_length).kept
        return [record if kept == texts else replace(record, prompt=texts_prompt(*kept))]

    def encode(self, record: Record, long_records: LongRecords) -> EncodedRecord:
        texts = read_texts(record.prompt)
        pair = self._tokenizer.encode(texts, self._max_length)
        row = TokenRow(pair.tokens, label=self._model.number_of(record.text), token_type_ids=pair.types)
        if pair.kept == texts:
            return EncodedRecord(record.subject, [row], length=len(pair.tokens))
        whole = self._tokenizer.encode(texts, sys.maxsize)
        return EncodedRecord(record.subject, [row], frozenset([Omission.CUT]), len(whole.tokens))

    def losses(self, dtype: torch.dtype, *, packed: bool = False) -> Callable[[Sequence[TokenRow]], Tensor]:
        assert not packed

        def of_rows(rows: Sequence[TokenRow]) -> Tensor:
            with autocast(dtype, self._model.device):
                logits = self._model.logits(
                    [row.tokens for row in rows], [row.token_type_ids for row in rows]
                )
            return functional.cross_entropy(logits.float(), self._labels(rows), reduction="none")

        return of_rows

    def pass_tokens(self, wanted: int) -> int:
        return wanted

    def dummy_row(self, tokens: list[int]) -> TokenRow:
        return TokenRow(tokens, label=len(tokens) % len(self._model.labels), token_type_ids=[0] * len(tokens))

    def measure(self, rows: Sequence[TokenRow]) -> tuple[float, int]:
        """How many rows get their own label, and how many there are."""
        logprobs = self._model.logprobs([row.tokens for row in rows], [row.token_type_ids for row in rows])
        return float((logprobs.argmax(dim=1) == self._labels(rows)).sum()), len(rows)

    def utility(self, base: float, tuned: float, count: int) -> Utility:
        return Utility(metric="accuracy", base=base, tuned=tuned, tokens=count)

    def _labels(self, rows: Sequence[TokenRow]) -> Tensor:
        return torch.tensor([row.label for row in rows], device=self._model.device)
