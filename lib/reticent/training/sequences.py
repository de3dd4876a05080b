"""Records as token sequences, on disk so that a data set need not fit in memory."""

import tempfile
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from reticent.errors import UnavailableError

LongRecords = Literal["split", "truncate"]

# A language model's marks. A dropped label counts in held-out perplexity, but not in training.
CONTEXT, COUNTED, DROPPED = 0, 1, 2
_RECORD, _SUBJECT, _START, _LENGTH, _TERMS, _BEGIN, _LABEL = _COLUMNS = range(7)


@dataclass(frozen=True, repr=False)
class TokenRow:
    """One sequence. A classifier's marks are its token types."""

    tokens: Sequence[int]
    marks: Sequence[int]
    begin: int = 0  # a language model reads it before the tokens
    label: int | None = None  # a classifier's

    @property
    def terms(self) -> int:
        return self.marks.count(COUNTED) if self.label is None else 1


@dataclass(frozen=True, repr=False)
class EncodedRecord:
    """One record's sequences."""

    subject: str
    rows: Sequence[TokenRow]
    split: bool = False
    truncated: bool = False


@dataclass(frozen=True, eq=False)
class Sequences:
    records: int
    split_records: int
    truncated_records: int
    _table: NDArray[np.int64] = field(repr=False)  # [sequences, columns]
    _tokens: NDArray[np.int32] = field(repr=False)  # [tokens, 2]: each token and its mark

    @property
    def tokens(self) -> int:
        return len(self._tokens)

    @property
    def record_of(self) -> NDArray[np.int64]:
        return self._table[:, _RECORD]

    @property
    def subject_of(self) -> NDArray[np.int64]:
        return self._table[:, _SUBJECT]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self._table[:, _LENGTH]

    @property
    def terms(self) -> NDArray[np.int64]:
        return self._table[:, _TERMS]

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> list[int]:
        return list(self.row(index).tokens)

    def row(self, index: int) -> TokenRow:
        _, _, start, length, _, begin, label = self._table[index].tolist()
        tokens, marks = self._tokens[start : start + length].T.tolist()
        return TokenRow(tokens, marks, begin, None if label < 0 else label)

    def arrays(self) -> dict[str, NDArray[Any]]:
        counts = np.array([self.records, self.split_records, self.truncated_records])
        return {"counts": counts, "table": self._table, "tokens": np.asarray(self._tokens)}

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Sequences":
        records, split, truncated = arrays["counts"].tolist()
        return cls(records, split, truncated, arrays["table"], arrays["tokens"])


def write_sequences(encoded: Iterable[EncodedRecord], folder: Path) -> Sequences:
    table = array("q")
    subjects: dict[str, int] = {}
    records = split = truncated = tokens = 0
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        # Tokens are as private as the text. A file with no name goes with its process, even a killed one.
        with tempfile.TemporaryFile(dir=folder) as file:
            for record in encoded:
                subject = subjects.setdefault(record.subject, len(subjects))
                for row in record.rows:
                    file.write(np.array([row.tokens, row.marks], dtype=np.int32).T.tobytes())
                    label = -1 if row.label is None else row.label
                    table.extend((records, subject, tokens, len(row.tokens), row.terms, row.begin, label))
                    tokens += len(row.tokens)
                records, split, truncated = records + 1, split + record.split, truncated + record.truncated
            file.flush()
            stored = np.memmap(file, np.int32, "r") if tokens else np.empty(0, np.int32)
    except OSError as error:
        raise UnavailableError(f"cannot write tokens to {folder}: {error.strerror}") from None
    columns = np.array(table, np.int64).reshape(-1, len(_COLUMNS))
    return Sequences(records, split, truncated, columns, stored.reshape(-1, 2))
