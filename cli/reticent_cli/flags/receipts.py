"""A receipt's file, however its holder saved it."""

from pathlib import Path
from typing import TypeVar

from reticent.identity.receipts import SignedReceipt
from reticent.records.sources.files import File

T = TypeVar("T", bound=SignedReceipt)

_MAX_CHARACTERS = 2**22


def read_receipt(path: Path, kind: type[T]) -> T:
    file = File(path)
    with file.text(file.encoding(None)) as stream:
        return kind.parse(stream.read(_MAX_CHARACTERS), file.name)
