"""CSV and its kin: finds the delimiter, and whether quotation marks quote."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from reticent.errors import InputError
from reticent.records.columns import is_expected
from reticent.records.sources import limits
from reticent.records.sources.files import File
from reticent.records.sources.grid import Line, count_titles, grid_table, is_header, sample
from reticent.records.table import Table
from reticent.settings.policy import Dataset

_ONE_COLUMN = "\0"  # no text file holds it
_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t|]*\n?', re.IGNORECASE)


@dataclass(frozen=True)
class _Dialect:
    file: File
    encoding: str
    first_line: int
    delimiter: str = _ONE_COLUMN
    quotes: bool = True

    def lines(self) -> Iterator[Line]:
        start, size, delimiters = self.first_line, 0, 0

        def feed() -> Iterator[str]:
            nonlocal size, delimiters
            with self.file.text(self.encoding) as stream:
                for _ in range(1, self.first_line):
                    stream.readline(limits.MAX_RECORD)
                while text := stream.readline(limits.MAX_RECORD + 2):
                    size += len(text)
                    if size > limits.MAX_RECORD + 1:
                        raise limits.record_too_large(f"{self.file.name}, line {start}")
                    delimiters += text.count(self.delimiter)
                    if delimiters > limits.MAX_VALUES:  # before the parser makes a cell of each
                        raise limits.too_many_values(f"{self.file.name}, line {start}")
                    if text != "\x1a":  # the end-of-file mark of DOS
                        yield text

        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD + 1))
        reader = csv.reader(
            feed(),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for cells in reader:
                yield Line(start, [cell.strip() for cell in cells])
                start, size, delimiters = self.first_line + reader.line_num, 0, 0
        except csv.Error:
            raise InputError(
                f"{self.file.name}, line {start}: a quotation mark is left open, or text follows its close. "
                "If the file is whole, double the marks in quoted text, or give --no-quotes"
            ) from None

    def top(self) -> list[Line]:
        """The first lines, as far as they can be read this way."""

        def readable() -> Iterator[Line]:
            with suppress(InputError):
                yield from self.lines()

        return sample(readable(), gap=self.first_line + 1000)


def read_delimited(file: File, encoding: str, dataset: Dataset) -> Table:
    with file.text(encoding) as stream:
        declared = _SEP_LINE.fullmatch(stream.readline(2**15))
    dialect = _Dialect(
        file, encoding, max(2 if declared else 1, dataset.header_row or 1), quotes=dataset.quotes is not False
    )
    dialect = replace(
        dialect, delimiter=dataset.delimiter or (declared[1] if declared else _delimiter(dialect, dataset))
    )
    if dataset.quotes is None and dialect.delimiter in "\t|" and _has_bare_quotes(dialect, dataset):
        dialect = replace(dialect, quotes=False)
    detected: dict[str, str | int | bool] = {
        "format": "delimited",
        "encoding": encoding,
        "delimiter": dialect.delimiter.strip(_ONE_COLUMN),
        "quotes": dialect.quotes,
    }
    # From the top again, so that the rows above a given header are counted.
    whole = replace(dialect, first_line=2 if declared else 1)
    return grid_table(file.name, whole.lines, dataset, detected, is_sheet=False)


def _delimiter(dialect: _Dialect, dataset: Dataset) -> str:
    if dataset.columns and len(dataset.columns) == 1:
        return _ONE_COLUMN
    scores = {}
    for delimiter in _DELIMITERS:
        quotings = (True, False) if delimiter in "\t|" and dataset.quotes is None else (dialect.quotes,)
        scores[delimiter] = max(
            _delimiter_score(replace(dialect, delimiter=delimiter, quotes=quotes).top(), dataset)
            for quotes in quotings
        )
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if not any(scores[best[0]]):
        return _ONE_COLUMN
    if len(best) > 1 and not (dialect.file.suffix == ".tsv" and "\t" in best):
        raise InputError(
            f"{dialect.file.name}: the delimiter could be {' or '.join(map(repr, best))}; give --delimiter"
        )
    return best[0] if len(best) == 1 else "\t"


def _delimiter_score(top: list[Line], dataset: Dataset) -> tuple[float, ...]:
    """How well one delimiter explains the first lines; greater is better."""
    if not top:
        return (0,)
    titles = 0 if dataset.header_row or dataset.columns else count_titles(top, dataset)
    header, *body = top[titles:]
    width = len(header.cells)
    even = sum(len(line.cells) == width for line in body) / len(body) if body else 1
    named = any(is_expected(cell, dataset) for cell in header.cells)
    if width < 2 or (titles and not named and (even < 0.9 or not body)):
        return (0,)
    if dataset.columns:
        return (1, width == len(dataset.columns), even)
    return (1, named, even > 0.9, bool(is_header(header, body, dataset)), even, -titles, width)


def _has_bare_quotes(dialect: _Dialect, dataset: Dataset) -> bool:
    """True if every line is a whole row, and some quotation mark is where no writer that quotes puts one.

    Read as quoting, such marks would join the rows between them into one record.
    """
    bare = replace(dialect, quotes=False)
    if not (top := bare.top()):
        return False
    body = top if dataset.columns or dataset.header_row else top[count_titles(top, dataset) :]
    columns = len(dataset.columns) if dataset.columns else body[0].filled[-1] + 1
    widths = {len(body[0].cells), Counter(len(line.cells) for line in body).most_common(1)[0][0]}
    stray, last = False, body[0].number
    for line in bare.lines():
        if line.number - last > limits.MAX_EMPTY_ROWS:
            break
        if line.number >= body[0].number and any(line.cells):
            if len(line.cells) not in widths or len(line.cells) < columns or any(line.cells[columns:]):
                return False
            last = line.number
            stray = stray or any('"' in cell and not _is_quoted(cell) for cell in line.cells)
    return stray


def _is_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
