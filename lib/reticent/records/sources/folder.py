"""A folder in which each text file is a record."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from reticent.decoding import is_unicode
from reticent.errors import InputError
from reticent.records.sources.files import File, suffix
from reticent.records.sources.limits import MAX_RECORD, record_too_large
from reticent.records.table import Cell, Row, Table, trim

log = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
TEXT_SUFFIXES = (".txt", ".text", ".md")


def read_folder(folder: Path, encoding: str | None) -> Table:
    texts = 0
    nested = False
    for path in files_in(folder):
        if suffix(path) in TEXT_SUFFIXES:
            texts += 1
            nested |= path.parent != folder
    if not texts:
        raise InputError(f"{folder}: the folder holds no .txt or .md files, and no tables; check the path")

    def scan(skipped: Counter[str]) -> Iterator[Row]:
        guessed: Counter[str] = Counter()
        for path in files_in(folder):
            if suffix(path) not in TEXT_SUFFIXES:
                skipped["linked folder(s), or file(s) that are not .txt or .md"] += 1
                continue
            file = File(path)
            found = file.encoding(encoding, warn=False)  # one warning counts them all
            guessed[found] += encoding is None and not is_unicode(found)
            with file.text(found) as stream:
                text = stream.read(MAX_RECORD + 1)
            if len(text) > MAX_RECORD:
                raise record_too_large(file.name)
            relative = path.relative_to(folder)
            cells: dict[str, Cell] = {"id": text_id(relative), "text": trim(text) or None}
            if nested:
                cells["folder"] = folder_cell(relative)
            yield Row(file.name, cells)
        for found, count in (+guessed).items():
            log.warning(
                "%s: %d file(s) are not valid UTF-8, so were read as %s, which is a guess; if wrong, save "
                "them as UTF-8, or give --encoding",
                folder,
                count,
                found,
            )

    columns = ("id", "text", "folder") if nested else ("id", "text")
    return Table(str(folder), columns, {"format": "folder", "files": texts}, scan)


def text_id(relative: Path) -> str:
    return trim(Path(relative.as_posix().removesuffix(".gz")).with_suffix("").as_posix())


def folder_cell(relative: Path) -> str | None:
    return trim(relative.parts[0]) if len(relative.parts) > 1 else None


def files_in(folder: Path) -> Iterator[Path]:
    """In a fixed order, without hidden files. A linked folder is not entered, since it may be a loop."""
    try:
        names = sorted(entry.name for entry in os.scandir(folder) if not entry.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror}); check its permissions") from None
    for path in (folder / name for name in names):
        if path.is_dir() and not path.is_symlink():
            yield from files_in(path)
        else:
            yield path
