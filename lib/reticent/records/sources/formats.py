"""Chooses a file's reader by what it holds, since its name may say otherwise."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reticent.errors import InputError
from reticent.records.sources.delimited import read_delimited
from reticent.records.sources.files import File
from reticent.records.sources.folder import read_folder
from reticent.records.sources.json_records import read_json
from reticent.records.table import Row, Table
from reticent.settings.base import HUB_PREFIX
from reticent.settings.policy import Dataset

_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password; save it as plain .xlsx or CSV",
    rb"%PDF-": "a PDF; export its text",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|\x1f\x8b|.{257}ustar[\0 ]": "an archive; unpack it",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|!DOCTYPE|html)": "XML or HTML; export it as CSV or JSON Lines",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[{\["\]])')


def read_table(source: Dataset | Path | str) -> Table:
    """Opens a file, a folder of text files or `hf:OWNER/NAME`. A Dataset settles what a file leaves open."""
    dataset = source if isinstance(source, Dataset) else Dataset(path=Path(source))
    if str(dataset.path).startswith(HUB_PREFIX):
        from reticent.records.sources.hub import fetch

        files = fetch(dataset.path.as_posix(), dataset.split)
        return _joined(str(dataset.path), [_read_file(file, dataset) for file in files])
    if os.path.isdir(dataset.path):  # noqa: PTH112 (never raises)
        _refuse_unused(dataset, "a folder", "encoding")
        return read_folder(dataset.path, dataset.encoding)
    if dataset.split is not None:
        raise InputError(f"{dataset.path}: `split` is for a data set on the hub; leave it out")
    file = File(dataset.path)
    table = _read_file(file, dataset)
    return replace(table, detected={**table.detected, "gzip": file.gzipped})


def _read_file(file: File, dataset: Dataset) -> Table:
    head = file.head(512)
    # Their libraries are slow to import, and most files need neither.
    if head.startswith(b"PAR1") and (b"\0" in head or file.suffix == ".parquet"):
        from reticent.records.sources.parquet import read_parquet

        _refuse_unused(dataset, "Parquet", "split")
        return read_parquet(file)
    if head.startswith(b"PK\x03\x04"):
        from reticent.records.sources.workbook import read_workbook

        _refuse_unused(dataset, "a workbook", "split", "columns", "header_row", "sheet")
        return read_workbook(file, dataset)
    for magic, what in _REFUSED.items():
        if re.match(magic, head, re.DOTALL):
            raise InputError(f"{file.name}: this is {what}")
    encoding = file.encoding(dataset.encoding)
    with file.text(encoding) as stream:
        is_json = file.suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(stream.read(4096))
    if is_json and dataset.delimiter is None:
        _refuse_unused(dataset, "JSON", "split", "encoding", "columns", "json_key")
        return read_json(file, encoding, dataset)
    _refuse_unused(
        dataset, "delimited text", "split", "encoding", "columns", "header_row", "delimiter", "quotes"
    )
    return read_delimited(file, encoding, dataset)


def _refuse_unused(dataset: Dataset, form: str, *used: str) -> None:
    for option in ("columns", "header_row", "delimiter", "encoding", "quotes", "sheet", "json_key", "split"):
        if option not in used and getattr(dataset, option) is not None:
            raise InputError(f"{dataset.path}: `{option}` has no meaning for {form}; leave it out")


def _joined(source: str, parts: list[Table]) -> Table:
    first = parts[0]
    for part in parts:
        if set(part.columns) != set(first.columns):
            raise InputError(f"{part.source}: its columns differ from those of {first.source}; name one file")

    def scan(skipped: Counter[str]) -> Iterator[Row]:
        for part in parts:
            yield from part.scan(skipped)

    return replace(first, source=source, detected={**first.detected, "files": len(parts)}, scan=scan)
