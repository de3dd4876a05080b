"""Writers of one table in each form that people save it in."""

import csv
import gzip
import io
import json
from collections.abc import Callable
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet

Rows = list[list[str]]  # the header first


def delimited(rows: Rows, delimiter: str = ",", end: str = "\n", quoting: int = csv.QUOTE_MINIMAL) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=quoting).writerows(rows)
    return text.getvalue().replace("\n", end)


def objects(rows: Rows) -> list[dict[str, str]]:
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def json_lines(rows: Rows) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in objects(rows)).encode()


def by_column(rows: Rows) -> dict[str, list[str]]:
    return {name: list(cells) for name, *cells in zip(*rows, strict=True)}


def parquet(rows: Rows) -> bytes:
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(by_column(rows)), data, row_group_size=2)
    return data.getvalue()


def workbook(rows: list[list]) -> bytes:
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(data)
    return data.getvalue()


def write(folder: Path, name: str, content: str | bytes) -> Path:
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def _keyed(rows: Rows) -> str:
    return json.dumps({row.pop("id"): row for row in objects(rows)}, indent=2)


def _frame(rows: Rows) -> str:
    return json.dumps({name: dict(enumerate(cells)) for name, cells in by_column(rows).items()})


FORMS: dict[str, Callable[[Rows], str | bytes]] = {
    "comma.csv": delimited,
    "semicolon.csv": lambda rows: delimited(rows, ";"),
    "tab.tsv": lambda rows: delimited(rows, "\t"),
    "pipe.txt": lambda rows: delimited(rows, "|"),
    "all-quoted.csv": lambda rows: delimited(rows, quoting=csv.QUOTE_ALL),
    "bom.csv": lambda rows: delimited(rows).encode("utf-8-sig"),
    "utf-16.txt": lambda rows: delimited(rows, "\t", "\r\n").encode("utf-16"),
    "utf-16-unmarked.csv": lambda rows: delimited(rows).encode("utf-16-be"),
    "windows-1252.csv": lambda rows: delimited(rows, ";", "\r\n").encode("cp1252"),
    "cr.csv": lambda rows: delimited(rows, end="\r"),
    "no-last-line-end.csv": lambda rows: delimited(rows)[:-1],
    "sep-line.csv": lambda rows: "sep=;\n" + delimited(rows, ";"),
    "title.csv": lambda rows: "Ward export\nMade on 1 May, by the night shift\n\n" + delimited(rows),
    "padded-title.csv": lambda rows: delimited([["Notes", "", ""], ["", "", ""], *rows], ";"),
    "empty-rows.csv": lambda rows: delimited([line for row in rows for line in (row, [], ["", "", ""])]),
    "empty-columns.csv": lambda rows: delimited([[*row, "", ""] for row in rows]),
    "loud-header.csv": lambda rows: delimited([[f" {name.upper()} " for name in rows[0]], *rows[1:]]),
    "joined-exports.csv": lambda rows: delimited([*rows[:2], rows[0], *rows[2:]]),
    "packed.csv.gz": lambda rows: gzip.compress(delimited(rows).encode()),
    "lines.jsonl": json_lines,
    "lines.json": json_lines,
    "lines.jsonl.gz": lambda rows: gzip.compress(json_lines(rows)),
    "list.json": lambda rows: json.dumps(objects(rows), indent=1).encode("utf-16"),
    "wrapped.json": lambda rows: json.dumps({"version": 1, "tags": ["a"], "data": objects(rows)}),
    "keyed.json": _keyed,
    "by-column.json": lambda rows: json.dumps(by_column(rows)),
    "frame.json": _frame,
    "split.json": lambda rows: json.dumps({"columns": rows[0], "data": rows[1:]}),
    "table.parquet": parquet,
    "table.parquet.gz": lambda rows: gzip.compress(parquet(rows)),
    "sheet.xlsx": workbook,
    "title.xlsx": lambda rows: workbook([[None, "Ward export"], [], *([None, *row] for row in rows)]),
}
