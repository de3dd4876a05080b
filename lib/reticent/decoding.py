"""Which encoding a user's file has. Records and settings are both read by this one rule.

UTF-8, UTF-16 and UTF-32 are recognised. Anything else is Windows-1252, with a warning, unless it looks like
damaged UTF-8 or another code page, which is refused. chardet's best guess is never used to decode: it takes
`naïve` in a short Windows-1252 file for Baltic text.
"""

import codecs
import logging
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

from reticent.errors import InputError

log = logging.getLogger(__name__)

WESTERN = "cp1252"
_CHUNK = 2**18
# By how much chardet must prefer another code page. Western text gives under 0.03, and a sentence of Polish,
# Czech or Turkish over 0.05.
_MARGIN = 0.04
# These bytes begin accents and punctuation in UTF-8, and nothing in Western words.
_UTF8_LETTER = re.compile(rb"[\xc2\xc3][\x80-\xbf]|[\xe2\xef\xf0][\x80-\xbf]{2}")


def detect_encoding(
    stream: IO[bytes], source: str, *, fix: str, given: str | None = None, warn: bool = True
) -> str:
    """An encoding that decodes the whole of a seekable stream, whose one accent may be in its last line.

    `given` is checked, and never replaced. `fix` tells the user what to do about a guess or a refusal.
    """
    encoding, hint = given or "utf-8", "The file is cut off, holds a NUL, or has other encodings in it"
    if (line := _first_bad_line(stream, encoding)) and not given:
        import chardet

        head = next(_chunks(stream))[:4096] * 5  # chardet finds no UTF-16 in under 10 bytes
        found = chardet.detect(head, compat_names=False)["encoding"] or ""
        if found.startswith(("utf-16", "utf-32")):
            encoding, line = found, _first_bad_line(stream, found)
        elif other := _other_code_page(stream):
            hint = f"It may be {other}"
        elif _looks_western(stream) and not _first_bad_line(stream, WESTERN):
            if warn:
                log.warning("%s: not UTF-8, so read as Windows-1252; if it is not that, %s", source, fix)
            return WESTERN
    if line:
        raise InputError(f"{source}, line {line}: not {encoding} text. {hint}; {fix}")
    return encoding


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    stream.seek(0)
    return iter(lambda: stream.read(_CHUNK), b"")


def _first_bad_line(stream: IO[bytes], encoding: str) -> int | None:
    """The first line that does not decode, or that holds a NUL."""
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    for chunk in chain(_chunks(stream), [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            good = chunk[: getattr(error, "start", 0)]
            return line + (good.count(b"\n") or good.count(b"\r"))
        before, nul, _ = text.partition("\0")
        line += before.count("\n") or before.count("\r")
        if nul:
            return line
    return None


def _other_code_page(stream: IO[bytes]) -> str | None:
    """The code page that fits the first non-ASCII lines clearly better than Windows-1252 does, if any."""
    import chardet

    sample = b""
    for chunk in _chunks(stream):
        sample += b"".join(line for line in chunk.splitlines(keepends=True) if not line.isascii())
        if len(sample) > _CHUNK:
            break
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False
    )
    scores = {guess["encoding"]: guess["confidence"] for guess in guesses if guess["encoding"]}
    western = sample.decode(WESTERN, "replace")
    alike = (score for name, score in scores.items() if sample.decode(name, "replace") == western)
    needed = max(alike, default=0) + _MARGIN
    return next((name for name, score in scores.items() if score > needed and "utf" not in name), None)


def _looks_western(stream: IO[bytes]) -> bool:
    """False for damaged UTF-8, and for a few words of another script, which chardet cannot judge."""
    high = in_runs = 0
    for chunk in _chunks(stream):
        if _UTF8_LETTER.search(chunk):
            return False
        for run in re.findall(rb"[\x80-\xff]+", chunk):
            high += len(run)
            in_runs += len(run) if len(run) > 3 and len(set(run)) > 2 else 0
    cut_in_a_letter = high == 1 and chunk[-1] in (0xC2, 0xC3, 0xE2)
    return not cut_in_a_letter and in_runs <= high / 4
