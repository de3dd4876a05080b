"""A file's bytes and text, through gzip and whatever its encoding."""

import codecs
import gzip
import io
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from reticent.errors import InputError
from reticent.records.sources.limits import check_expansion

_CHUNK = 2**18
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def suffix(path: Path | str) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


class File:
    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name or str(path))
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

    def encoding(self, given: str | None) -> str:
        """Tries the whole file, since its one accented letter may be in the last row."""
        head = self.head(4096)
        marked = next((name for mark, name in _MARKS if head.startswith(mark)), None)
        if not marked and head.count(0) > len(head) / 8:
            marked = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        encoding = given or marked or "utf-8"
        line = self._first_bad_line(encoding)
        if line is None:
            return encoding
        if not (given or marked) and self._looks_western() and self._first_bad_line("cp1252") is None:
            return "cp1252"
        raise InputError(
            f"{self.name}, line {line}: not {encoding} text. The file is cut off, holds a NUL, or has "
            "another encoding or a mix of them; save it as UTF-8, or give --encoding"
        )

    def _first_bad_line(self, encoding: str) -> int | None:
        decoder = codecs.getincrementaldecoder(encoding)()
        line = 1
        with self.binary() as stream:
            while True:
                chunk = stream.read(_CHUNK)
                try:
                    text = decoder.decode(chunk, final=not chunk)
                except UnicodeError as error:
                    good = chunk[: getattr(error, "start", 0)]
                    return line + (good.count(b"\n") or good.count(b"\r"))
                before, nul, _ = text.partition("\0")
                line += before.count("\n") or before.count("\r")
                if nul:
                    return line
                if not chunk:
                    return None

    def _looks_western(self) -> bool:
        """Any bytes pass for Windows-1252, but damaged UTF-8 and other scripts must not."""
        high = in_runs = in_utf8 = 0
        with self.binary() as stream:
            while chunk := stream.read(_CHUNK):
                for run in re.findall(rb"[\x80-\xff]+", chunk):
                    high += len(run)
                    in_runs += len(run) if len(run) > 3 and len(set(run)) > 2 else 0
                    # These leads begin accents and punctuation in UTF-8, and nothing in Western words.
                    in_utf8 += bool(re.search(rb"[\xc2\xc3][\x80-\xbf]|[\xe2\xef\xf0][\x80-\xbf]{2}", run))
                last = chunk[-1]
        cut_in_a_letter = high == 1 and last in (0xC2, 0xC3, 0xE2)
        return not in_utf8 and not cut_in_a_letter and in_runs <= high / 4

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
