"""A file's bytes and text, through gzip and whatever its encoding."""

import gzip
import io
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from reticent.decoding import detect_encoding
from reticent.errors import InputError
from reticent.records.sources.limits import check_expansion

_CHUNK = 2**18


def suffix(path: Path | str) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def printable(name: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)


class File:
    """A user's file, which may be gzipped, and can be read many times. Faults are raised as InputError."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = printable(name or str(path))
        self.suffix = suffix(self.name)
        self.gzipped = False
        with self._translated_errors():
            try:
                status = path.stat()
            except ValueError:
                raise InputError(
                    f"{self.name}: this system cannot spell the path; use a UTF-8 locale"
                ) from None
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{self.name}: a pipe or a device cannot be read twice; save it to a file")
        self.size = status.st_size
        if self.head(2) == b"\x1f\x8b":
            self._check_gzip()
            self.gzipped = True

    def head(self, count: int) -> bytes:
        with self.binary() as stream:
            return stream.read(count)

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        with (
            self._translated_errors(),
            gzip.open(self.path) if self.gzipped else self.path.open("rb") as stream,
        ):
            yield cast(IO[bytes], stream)

    @contextmanager
    def text(self, encoding: str) -> Iterator[IO[str]]:
        """Every kind of line end is read as a line feed."""
        with self.binary() as stream, io.TextIOWrapper(stream, encoding) as text:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text

    def encoding(self, given: str | None, *, warn: bool = True) -> str:
        with self.binary() as stream:
            fix = "save it as UTF-8, or give --encoding"
            return detect_encoding(stream, self.name, fix=fix, given=given, warn=warn)

    def _check_gzip(self) -> None:
        with self._translated_errors(), self.path.open("rb") as packed, gzip.open(packed) as stream:
            lines = 1
            try:
                while chunk := stream.read1(_CHUNK):
                    lines += chunk.count(b"\n")
                    check_expansion(self.name, packed.tell(), stream.tell())
            except (EOFError, zlib.error, gzip.BadGzipFile):
                raise InputError(
                    f"{self.name}, near line {lines}: the gzip file is cut off or damaged; copy it again"
                ) from None

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError):
            raise InputError(f"{self.name}: it changed while it was read; try again") from None
        except FileNotFoundError:
            raise InputError(
                f"{self.name}: no such file or folder; check the path (one on the hub is hf:OWNER/NAME)"
            ) from None
        except OSError as error:
            raise InputError(f"{self.name}: cannot be read ({error.strerror}); check the file") from None
