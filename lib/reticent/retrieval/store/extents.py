"""passages.bin: the one place on disk for a passage's id, text and vector.

They are kept out of SQLite, which leaves stale copies of rows in its pages and journals. Here a passage is
written once, to one extent, and is erased by writing zeros over it.
"""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reticent.errors import RunError
from reticent.retrieval.binding import Vectors
from reticent.retrieval.documents import Passage
from reticent.storage.files import full_disk_errors, sync

_ALIGNMENT = 256  # sizes are multiples of it, so that freed extents fit later passages
_DETAILS = ("page", "section", "names", "subject", "metadata", "source", "version")  # since format 3
_to_json = json.JSONEncoder(ensure_ascii=False).encode


class Extent(NamedTuple):
    """A range of bytes in passages.bin."""

    start: int
    size: int


class ExtentFile:
    """Reads, writes and zeroes extents. Each holds a float32 vector, the passage as JSON, and padding."""

    def __init__(self, path: Path, dimensions: int) -> None:
        self._path = path
        self.dimensions = dimensions
        with full_disk_errors(path):
            self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
        sync(path.parent)

    @staticmethod
    def pack(passage: Passage, vector: Vectors) -> bytes:
        details = {name: value for name in _DETAILS if (value := getattr(passage, name))}
        fields = (passage.id, passage.part, passage.title, passage.text, passage.readers, details)
        data = vector.astype("<f4").tobytes() + _to_json(fields).encode()
        return data + bytes(-len(data) % _ALIGNMENT)

    def write(self, pieces: Iterable[tuple[int, bytes]]) -> None:
        with full_disk_errors(self._path):
            for start, data in pieces:
                done = 0
                while done < len(data):
                    done += os.pwrite(self._file.fileno(), data[done:], start + done)
            os.fsync(self._file.fileno())

    def zero(self, extents: Iterable[Extent]) -> None:
        """It never grows the file, so it works on a full disk."""
        end = os.fstat(self._file.fileno()).st_size
        self.write((start, bytes(min(size, end - start))) for start, size in extents if start < end)

    def vectors(self, starts: Sequence[int]) -> Vectors:
        descriptor, size = self._file.fileno(), 4 * self.dimensions
        data = b"".join([os.pread(descriptor, size, start) for start in starts])
        if len(data) != size * len(starts):
            raise self.damaged()
        return np.frombuffer(data, "<f4").reshape(len(starts), self.dimensions)

    def passage(self, extent: Extent) -> Passage:
        skipped = 4 * self.dimensions
        data = os.pread(self._file.fileno(), extent.size - skipped, extent.start + skipped)
        try:
            name, part, title, text, readers, *details = json.loads(data.rstrip(b"\0"))
            return Passage(name, part, title, text, tuple(readers), **(details[0] if details else {}))
        except (ValueError, TypeError):
            raise self.damaged() from None

    def damaged(self) -> RunError:
        return RunError(f"{self._path} is damaged; restore its whole folder from one backup")

    def close(self) -> None:
        self._file.close()
