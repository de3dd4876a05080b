"""Who did what to which documents. It holds no query and no text, and names a document only by its tag."""

import json
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reticent.errors import InputError
from reticent.storage.files import needing_space

_FORMAT = 1


class AccessLog:
    """One JSON object a line. The file is opened for each write, so it may be rotated at any time."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, who: str, action: str, documents: Iterable[bytes], groups: Iterable[str] = ()) -> None:
        entry = {
            "format": _FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "who": who,
            "groups": sorted(groups),
            "action": action,
            "documents": [tag.hex() for tag in dict.fromkeys(documents)],
        }
        with needing_space(self.path):
            descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            with os.fdopen(descriptor, "ab") as file:
                size = os.fstat(descriptor).st_size
                torn = size and os.pread(descriptor, 1, size - 1) != b"\n"
                file.write(b"\n" * torn + json.dumps(entry).encode() + b"\n")

    def entries(self, document: bytes | None = None) -> Iterator[dict[str, Any]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for line in file:
                try:
                    entry = json.loads(line)
                except ValueError:  # a full disk cut it short, and the call that it records failed
                    continue
                if entry["format"] > _FORMAT:
                    raise InputError(f"{self.path} has format {entry['format']}; upgrade Reticent")
                if document is None or document.hex() in entry["documents"]:
                    yield entry
