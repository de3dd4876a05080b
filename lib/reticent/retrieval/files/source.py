"""Whether a source is a table of documents, or files that are each one."""

import logging
import os
import re
from pathlib import Path

from reticent.errors import InputError
from reticent.records.columns import find_column, is_expected
from reticent.records.sources.files import File, printable, suffix
from reticent.records.sources.folder import TABLE_SUFFIXES, files_in
from reticent.records.sources.formats import read_table
from reticent.records.sources.grid import MAX_TITLE_ROWS
from reticent.retrieval.files.folder import MAX_NAMED, TYPES, Folder
from reticent.retrieval.files.limits import MAX_BYTES
from reticent.settings.policy import Dataset

log = logging.getLogger(__name__)

_TABLE_OPTIONS = ("columns", "header_row", "delimiter", "quotes", "sheet", "json_key", "split", "sql")
_EXPORTS = (".jsonl", ".ndjson", ".parquet")  # unlike a workbook, none lies among documents by chance
_DELIMITERS = ",;\t|"


def document_files(dataset: Dataset) -> Folder | None:
    """None if the source is a table, in one file or in parts."""
    if (path := dataset.path) is None or not os.path.exists(path):  # noqa: PTH110 (never raises)
        return None
    if _holds_a_table(path, dataset) if path.is_dir() else _is_table(path, dataset):
        return None
    for option in _table_options(dataset):
        name = "query" if option == "sql" else option
        raise InputError(f"{path}: `{name}` has no meaning for a file that is one document; leave it out")
    return Folder(path, dataset.encoding)


def _holds_a_table(folder: Path, dataset: Dataset) -> bool:
    paths = list(files_in(folder))
    if not (tables := [path for path in paths if suffix(path) in TABLE_SUFFIXES]):
        return False
    documents = [path for path in paths if suffix(path) in TYPES and path.stem.lower() != "readme"]
    is_export = any(suffix(path) in _EXPORTS for path in tables)
    if documents and not (is_export or _is_described(dataset) or _has_id_and_text(tables[0], dataset)):
        return False
    cause = "skipped: the folder is read as a table; keep documents in a folder of their own"
    for path in documents[:MAX_NAMED]:
        log.warning("%s: %s", printable(str(path)), cause)
    return True


def _is_table(path: Path, dataset: Dataset) -> bool:
    """A database's export is often named .txt."""
    if (kind := TYPES.get(suffix(path))) is None:
        return suffix(path) != ".doc"
    if kind in ("pdf", "docx"):
        return False
    if _is_described(dataset):
        return True
    if kind == "md":
        return False
    file = File(path)
    if kind == "html" and (file.size > MAX_BYTES[kind] or b"<" in file.head(8)):
        return False
    try:
        with file.text(file.encoding(dataset.encoding, warn=False)) as stream:
            start = stream.read(2**16).lstrip()
    except InputError:
        return kind == "txt"
    lines = list(filter(str.strip, start.split("\n")))[: MAX_TITLE_ROWS + 1]
    if re.match(r'(\[\s*)?\{\s*"', start) or any(_is_header(line, dataset) for line in lines):
        return True
    if len(lines) > 1 and any(_is_in_each(mark, lines) for mark in _DELIMITERS):
        log.warning("%s: it is read as one document; if it is a table, give --id and --text", file.name)
    return False


def _table_options(dataset: Dataset) -> list[str]:
    return [option for option in _TABLE_OPTIONS if getattr(dataset, option) is not None]


def _is_described(dataset: Dataset) -> bool:
    """Whether the flags speak of a table."""
    return bool(_table_options(dataset) or {dataset.text, dataset.id} - {None, "text", "id"})


def _has_id_and_text(path: Path, dataset: Dataset) -> bool:
    try:
        table = read_table(dataset.model_copy(update={"path": path, "where": None}))
        return all(find_column(table, dataset, role) for role in ("id", "text"))
    except InputError:
        return False


def _is_header(line: str, dataset: Dataset) -> bool:
    return sum(is_expected(name.strip(' "'), dataset) for name in re.split(f"[{_DELIMITERS}]", line)) > 1


def _is_in_each(delimiter: str, lines: list[str]) -> bool:
    return all(delimiter in line for line in lines)
