"""Records as token sequences, on disk so that a data set need not fit in memory."""

import tempfile
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from reticent.errors import UnavailableError
from reticent.models.tokenizer import Tokenizer

LongRecords = Literal["split", "truncate"]


@dataclass(frozen=True, eq=False)
class Sequences:
    """Every stored token counts in the loss. The begin token that precedes each sequence is not stored."""

    records: int
    split_records: int
    truncated_records: int
    record_of: NDArray[np.int64] = field(repr=False)  # [sequences]: its record's place among the texts
    _bounds: NDArray[np.int64] = field(repr=False)  # [sequences + 1]
    _tokens: NDArray[np.int32] = field(repr=False)

    @property
    def tokens(self) -> int:
        return len(self._tokens)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self._bounds)

    def __len__(self) -> int:
        return len(self.record_of)

    def __getitem__(self, index: int) -> list[int]:
        tokens: list[int] = self._tokens[self._bounds[index] : self._bounds[index + 1]].tolist()
        return tokens


def write_sequences(
    texts: Iterable[str], tokenizer: Tokenizer, max_length: int, long_records: LongRecords, folder: Path
) -> Sequences:
    """No sequence mixes records. The end token follows a record where its last sequence has room."""
    bounds, record_of = array("q", [0]), array("q")
    records = long = 0
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        # Tokens are as private as the text. A file with no name goes with its process, even a killed one.
        with tempfile.TemporaryFile(dir=folder) as file:
            for records, text in enumerate(texts, start=1):
                tokens = tokenizer.encode(text)
                long += len(tokens) > max_length
                if long_records == "truncate":
                    del tokens[max_length:]
                if len(tokens) % max_length and tokenizer.end is not None:
                    tokens.append(tokenizer.end)
                file.write(np.array(tokens, dtype=np.int32).tobytes())
                for start in range(0, len(tokens), max_length):
                    bounds.append(bounds[-1] + min(max_length, len(tokens) - start))
                    record_of.append(records - 1)
            file.flush()
            stored = np.memmap(file, np.int32, "r") if record_of else np.empty(0, np.int32)
    except OSError as error:
        raise UnavailableError(f"cannot write tokens to {folder}: {error.strerror}") from None
    split, truncated = (0, long) if long_records == "truncate" else (long, 0)
    return Sequences(records, split, truncated, np.array(record_of), np.array(bounds), stored)
