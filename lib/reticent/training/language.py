"""The tasks of a causal language model: plain text, and responses to instructions."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from reticent.errors import InputError
from reticent.evaluation.result import Utility
from reticent.models.causal import MICRO_BATCH_LOGITS, CausalModel
from reticent.models.chat import ChatTokenizer
from reticent.models.runtime.scoring import score_uncached
from reticent.models.tokenizer import Tokenizer
from reticent.records import Record
from reticent.records.repeats import MaskedRecord
from reticent.records.words import Span
from reticent.tasks.prompts import Message, chat_prompt, read_chat
from reticent.training.loss import TokenLoss, fusable_head
from reticent.training.sequences import CONTEXT, COUNTED, DROPPED, EncodedRecord, LongRecords, TokenRow

_MAX_EXPONENT = 700  # beyond it, exp overflows
_MIN_ROOM = 8  # tokens that a chat template must leave of a sequence


class TextTask:
    """Next-token prediction over a record's whole text."""

    def __init__(self, model: CausalModel, tokenizer: Tokenizer, max_length: int) -> None:
        self._model, self._tokenizer, self._max_length = model, tokenizer, max_length

    def losses(self, dtype: torch.dtype) -> Callable[[Sequence[TokenRow]], Tensor]:
        return TokenLoss(self._model, dtype).of_rows

    def pass_tokens(self, wanted: int) -> int:
        """The tokens of a micro-batch: fewer than wanted where all its logits are held at once."""
        fused = fusable_head(self._model) is not None
        return wanted if fused else min(wanted, MICRO_BATCH_LOGITS // self._model.vocabulary)

    def dummy_row(self, tokens: list[int]) -> TokenRow:
        return TokenRow(tokens[1:], [COUNTED] * (len(tokens) - 1), tokens[0])

    def measure(self, rows: Sequence[TokenRow]) -> tuple[float, int]:
        """The summed negative log-likelihood in nats, and the tokens that it covers."""
        firsts = [1 + row.loss_mask.count(CONTEXT) for row in rows]
        scores = score_uncached(self._model, [[row.begin, *row.tokens] for row in rows], firsts)
        nats = -math.fsum(score.logprobs.sum(dtype="float64") for score in scores)
        return nats, sum(len(score.logprobs) for score in scores)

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
        long = len(tokens) > limit
        if long_records == "truncate":
            del tokens[limit:]
        if len(tokens) % limit and tokenizer.end is not None:
            tokens.append(tokenizer.end)
        loss_mask = _loss_mask(record, len(tokens), lambda: tokenizer.spans("", record.text))
        rows = [
            TokenRow(tokens[start : start + limit], loss_mask[start : start + limit], tokenizer.begin)
            for start in range(0, len(tokens), limit)
        ]
        return EncodedRecord(
            record.subject, rows, long and long_records == "split", long and long_records != "split"
        )


class InstructionTask(TextTask):
    """Only the response counts in the loss. Each part of a long one follows the prompt anew."""

    def __init__(self, model: CausalModel, tokenizer: ChatTokenizer, max_length: int) -> None:
        super().__init__(model, tokenizer, max_length)
        self._overhead = len(tokenizer.start(chat_prompt([{"role": "user", "content": ""}])))
        if max_length < self._overhead + _MIN_ROOM:
            raise InputError(
                f"the model's chat template alone takes {self._overhead} tokens; raise training.max_length"
            )

    def parts(self, record: Record, long_records: LongRecords) -> list[Record]:
        parts = self._all_parts(record)
        return parts if long_records == "split" else parts[:1]

    def encode(self, record: Record, long_records: LongRecords) -> EncodedRecord:
        """The token that ends a turn follows the response where its last sequence has room."""
        parts, rows = self._all_parts(record), []
        kept = parts if long_records == "split" else parts[:1]
        begins = 0
        for number, part in enumerate(kept, start=1):
            begins = max(record.text.find(part.text, begins), 0)
            tokens, first = self._tokenizer.row(part.prompt, part.text)
            if number == len(parts) and self._tokenizer.end is not None:
                tokens.append(self._tokenizer.end)
            del tokens[1 + self._max_length :]
            if first < len(tokens):
                spans = partial(self._tokenizer.spans, part.prompt, part.text)
                loss_mask = _loss_mask(record, len(tokens) - first, spans, begins)
                rows.append(TokenRow(tokens[1:], [CONTEXT] * (first - 1) + loss_mask, tokens[0]))
            begins += len(part.text)
        return EncodedRecord(
            record.subject, rows, len(kept) > 1, kept != parts or parts[0].prompt != record.prompt
        )

    def _all_parts(self, record: Record) -> list[Record]:
        tokens, first = self._tokenizer.row(record.prompt, record.text)
        if len(tokens) <= 1 + self._max_length:
            return [record]
        # The prompt keeps what the response leaves, and at least half of what the template leaves.
        limit = max(self._max_length - (len(tokens) - first), (self._max_length + self._overhead) // 2)
        prompt = record.prompt if first <= limit else self._shortened(read_chat(record.prompt), limit)
        room = max(1, self._max_length - len(self._tokenizer.start(prompt)))
        return [
            replace(record, prompt=prompt, text=text) for text in self._tokenizer.windows(record.text, room)
        ]

    def _shortened(self, messages: list[Message], limit: int) -> str:
        """Loses the oldest exchanges first, then the end of the longest message."""
        tokenizer = self._tokenizer
        while (excess := len(tokenizer.start(chat_prompt(messages))) - limit) > 0:
            asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
            longest = max(messages, key=lambda message: len(message["content"]))
            if len(asked) > 1:
                del messages[asked[0] : asked[1]]
            elif text := longest["content"]:
                room = max(0, len(tokenizer.encode(text)) - excess)
                longest["content"] = tokenizer.prefix(text, room)[: len(text) - 1]
            else:
                return chat_prompt([{"role": "user", "content": ""}])
        return chat_prompt(messages)


def _loss_mask(
    record: Record, tokens: int, spans: Callable[[], Sequence[Span]], begins: int = 0
) -> list[int]:
    """A token is dropped if it touches masked text. `spans` counts from the record's character `begins`."""
    loss_mask = [COUNTED] * tokens
    if isinstance(record, MaskedRecord):
        starts = [start for start, _ in record.masked]
        for at, (start, end) in enumerate(spans()[:tokens]):
            last = bisect_left(starts, begins + end) - 1
            if last >= 0 and record.masked[last][1] > begins + start:
                loss_mask[at] = DROPPED
    return loss_mask
