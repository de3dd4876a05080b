"""A record, and what makes two texts the same."""

import hashlib
from dataclasses import dataclass, field

from reticent.names import normalise


@dataclass(frozen=True, slots=True)
class Record:
    """What one person's row teaches: given `prompt`, produce `text`. `prompts.py` has each task's form.

    Its repr is empty, so that a stray log line or traceback leaks nothing.
    """

    id: str = field(repr=False)
    subject: str = field(repr=False)
    text: str = field(repr=False)
    prompt: str = field(default="", repr=False)

    @property
    def content(self) -> str:
        """All that training sees."""
        return f"{self.prompt}\0{self.text}" if self.prompt else self.text


def fingerprint(text: str) -> bytes:
    """Equal for texts that differ only in Unicode form and white space."""
    return hashlib.sha256(normalise(text).encode()).digest()[:16]
