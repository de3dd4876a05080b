"""How much a document's file may ask of its reader. docs/guide/documents.md states each of these."""

from reticent.errors import InputError
from reticent.records.sources.limits import MAX_RECORD

MAX_BYTES = {"pdf": 128 * 2**20, "docx": 128 * 2**20, "html": 32 * 2**20}
MAX_TEXT_BYTES = 4 * MAX_RECORD  # of .txt and .md, in which a character takes up to 4
MAX_PAGES = 2_000
MAX_XML = 64 * 2**20  # bytes in a Word file, unpacked; parsed, they take some ten times as much
MAX_SECONDS = 120  # of processor time, so that a busy machine reads the same files as an idle one
MAX_MEMORY = 2 * 2**30  # bytes
MAX_CACHED = 256 * 2**20  # bytes of compressed text, kept between the check of a folder and its import


def check_bytes(count: int, kind: str) -> None:
    if count > (most := MAX_BYTES.get(kind, MAX_TEXT_BYTES)):
        raise InputError(f"it passes the limit of {most // 2**20} MiB; split it")


def check_characters(count: int) -> None:
    if count > MAX_RECORD:
        raise InputError(f"its text passes the limit of {MAX_RECORD:,} characters; split it")
