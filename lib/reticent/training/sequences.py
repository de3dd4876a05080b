"""Records as token sequences, on disk so that a data set need not fit in memory."""

import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from reticent.errors import UnavailableError
from reticent.records.record import CANARY_PREFIX
from reticent.training.omissions import Omission

LongRecords = Literal["split", "truncate"]
IntArray = NDArray[np.int64]

# The values of a loss mask. A dropped label counts in held-out perplexity, but not in training.
CONTEXT, COUNTED, DROPPED = 0, 1, 2

_CUT = (Omission.CUT, Omission.TRUNCATED, Omission.PROMPT)


@dataclass(frozen=True, repr=False)
class TokenRow:
    """One sequence. A language model's has a loss mask, and a classifier's has a label and token types."""

    tokens: Sequence[int]
    loss_mask: Sequence[int] = ()
    begin: int = 0  # a language model reads it before the tokens
    label: int | None = None
    token_type_ids: Sequence[int] = ()

    @property
    def terms(self) -> int:
        """How many terms its loss sums."""
        return self.loss_mask.count(COUNTED) if self.label is None else 1


@dataclass(frozen=True, repr=False)
class EncodedRecord:
    """One record's sequences."""

    subject: str
    rows: Sequence[TokenRow]
    omissions: frozenset[Omission] = frozenset()
    length: int = 0  # the `max_length` that would keep it whole, if that is known


@dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """A data set's sequences. Each `IntArray` has one entry for each sequence."""

    records: int
    split_records: int
    truncated_records: int
    tokens: NDArray[np.int32]  # [tokens, 2]: each token, and its loss mask or its type
    record_of: IntArray
    subject_of: IntArray
    starts: IntArray
    lengths: IntArray
    terms: IntArray
    begins: IntArray
    labels: IntArray  # −1 for a language model
    omissions: Mapping[Omission, int] = field(default_factory=dict)  # the real records that have each
    longest: int = 0
    # One entry for each real record, and none for a canary: its `EncodedRecord.length`.
    whole_lengths: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    def row(self, index: int) -> TokenRow:
        start, label = self.starts[index], int(self.labels[index])
        tokens, extra = self.tokens[start : start + self.lengths[index]].T.tolist()
        if label < 0:
            return TokenRow(tokens, extra, int(self.begins[index]))
        return TokenRow(tokens, label=label, token_type_ids=extra)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: np.asarray(values) for name, values in vars(self).items() if name != "omissions"}

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Any]) -> "Sequences":
        return cls(**{name: values if values.ndim else values.item() for name, values in arrays.items()})


def write_sequences(encoded: Iterable[EncodedRecord], folder: Path) -> Sequences:
    table, whole = array("q"), array("q")
    subjects: dict[str, int] = {}
    omissions: Counter[Omission] = Counter()
    records = split = truncated = tokens = longest = 0
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        # Tokens are as private as the text. A file with no name goes with its process, even a killed one.
        with tempfile.TemporaryFile(dir=folder) as file:
            for record in encoded:
                subject = subjects.setdefault(record.subject, len(subjects))
                for row in record.rows:
                    label, extra = (
                        (-1, row.loss_mask) if row.label is None else (row.label, row.token_type_ids)
                    )
                    file.write(np.array([row.tokens, extra], dtype=np.int32).T.tobytes())
                    table.extend((records, subject, tokens, len(row.tokens), row.terms, row.begin, label))
                    tokens += len(row.tokens)
                records, longest = records + 1, max(longest, record.length)
                split += Omission.SPLIT in record.omissions
                truncated += not record.omissions.isdisjoint(_CUT)
                if not record.subject.startswith(CANARY_PREFIX):
                    omissions.update(record.omissions)
                    whole.append(record.length)
            file.flush()
            stored = np.memmap(file, np.int32, "r") if tokens else np.empty(0, np.int32)
    except OSError as error:
        raise UnavailableError(f"cannot write tokens to {folder}: {error.strerror}") from None
    columns = np.array(table, np.int64).reshape(-1, 7).T.copy()  # safetensors takes only contiguous arrays
    return Sequences(
        records,
        split,
        truncated,
        stored.reshape(-1, 2),
        *columns,
        omissions=omissions,
        longest=longest,
        whole_lengths=np.array(whole, np.int64),
    )  # type: ignore[misc]
