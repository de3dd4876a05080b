"""Rows of cells, from a sheet or a delimited file, as a table with named columns.

A wrong guess about the header does harm either way: a record taken for the header is lost, and its cells
reach messages as column names. So the header is compared with the rows under it, and a doubt gives a warning.
"""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from reticent.errors import InputError
from reticent.records.columns import column_key, distinct_names, is_expected
from reticent.records.sources.limits import MAX_EMPTY_ROWS, check_columns
from reticent.records.table import Cell, Row, Table
from reticent.records.values import is_placeholder
from reticent.settings.policy import Dataset

log = logging.getLogger(__name__)

MAX_TITLE_ROWS = 20
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|average|mean):?", re.IGNORECASE)
_NUMERIC = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d\s.,:/'+eET-]*[%)Z]?")


@dataclass(frozen=True, slots=True)
class Line:
    """One row of a sheet or a delimited file, before the header is known."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if cell]


def count_titles(lines: Sequence[Line], dataset: Dataset) -> int:
    """How many of these non-empty lines lie above the header."""
    top = lines[: MAX_TITLE_ROWS + 1]
    for index, line in enumerate(top[:-1]):
        rest = lines[index + 1 :]
        width = max(len(below.filled) for below in rest)
        named = [
            below
            for below in top[index + 1 :]
            if _names_columns(below, dataset) and below.cells != line.cells
        ]
        alone = len(line.filled) == 1 and line.filled[0] <= min(below.filled[0] for below in rest)
        if len(line.filled) >= width or _names_columns(line, dataset):
            return index
        if alone:
            if not named and is_expected(line.cells[line.filled[0]], dataset):
                return index
        else:
            before_gap = rest[0].number > line.number + 1 and is_header(rest[0], rest[1:], dataset)
            if not (named or before_gap or line.cells[0].startswith("#")):
                return index
    return len(top) - 1


def is_header(line: Line, body: Sequence[Line], dataset: Dataset) -> bool | None:
    """True if `line` is surely a header, False if it looks like a record, and None if it could be either."""
    body = [row for row in body if row.cells != line.cells]
    expected = 0
    differs = resembles = prose = False
    for place in line.filled:
        name = line.cells[place]
        below = [row.cells[place] for row in body if place < len(row.cells) and row.cells[place]]
        expected += is_expected(name, dataset) and below.count(name) <= len(below) / 10
        resembles |= _resembles_cells(name, below)
        differs |= _differs_from_cells(name, below)
        prose |= len(name.split()) > 4 or (" " in name and name.endswith((".", "!")))
    if expected > resembles:  # one obvious name may be a record's word; two are not
        return True
    if resembles or (prose and not differs):
        return False
    return True if differs and not prose else None


def looks_like_units(line: Line, below: Sequence[Line]) -> bool:
    """Whether the first row is a second header, with `kg` or `$` over a column of numbers."""
    if not below or any(len(cell) > 12 or _NUMERIC.fullmatch(cell) for cell in line.cells):
        return False
    return any(
        all(_NUMERIC.fullmatch(cell) for cell in cells) and not is_placeholder(line.cells[place])
        for place in line.filled
        if (cells := [row.cells[place] for row in below if place < len(row.cells) and row.cells[place]])
    )


def looks_like_totals(line: Line) -> bool:
    label, *rest = (line.cells[place] for place in line.filled)
    return bool(_TOTAL.fullmatch(label) and rest and all(_NUMERIC.fullmatch(cell) for cell in rest))


def _names_columns(line: Line, dataset: Dataset) -> bool:
    cells = [cell for cell in line.cells if cell]
    return (
        len(cells) > 1
        and any(is_expected(cell, dataset) for cell in cells)
        and not any(len(cell) > 200 or _NUMERIC.fullmatch(cell) for cell in cells)
    )


def _resembles_cells(name: str, below: list[str]) -> bool:
    if len(name) > 200 or name in below or _NUMERIC.fullmatch(name):
        return True
    shape = _shape(name)
    return "9" in shape and sum(_shape(cell[:200]) == shape for cell in below) > len(below) / 2


def _differs_from_cells(name: str, below: list[str]) -> bool:
    if not below:
        return False
    if sum(bool(_NUMERIC.fullmatch(cell[:200])) for cell in below) > 0.8 * len(below):
        return True
    return (
        name.isidentifier() and min(map(len, below)) > len(name) and median(c.count(" ") for c in below) > 2
    )


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))


def sample(lines: Iterable[Line], gap: float = math.inf) -> list[Line]:
    """The first non-empty lines: enough to judge by, and few enough to hold. A long gap ends them."""
    taken: list[Line] = []
    size = last = 0
    for line in lines:
        if any(line.cells):
            last = line.number
            taken.append(line)
            size += sum(map(len, line.cells)) + len(line.cells)
        if len(taken) == 200 or (size > 2**20 and len(taken) > 3) or line.number - last > gap:
            break
    return taken


def grid_table(
    source: str,
    lines: Callable[[], Iterator[Line]],
    dataset: Dataset,
    detected: dict[str, str | int | bool],
    *,
    is_sheet: bool,
) -> Table:
    unit = f"{source}, {'row' if is_sheet else 'line'}"

    def checked() -> Iterator[Line]:
        empty = 0
        for line in lines():
            empty = 0 if any(line.cells) else empty + 1
            if empty > MAX_EMPTY_ROWS:
                raise InputError(
                    f"{unit} {line.number}: over the limit of {MAX_EMPTY_ROWS:,} empty rows; delete them"
                )
            yield line

    top = sample(line for line in checked() if line.number >= (dataset.header_row or 0))
    for line in top:
        check_columns(f"{unit} {line.number}", len(line.cells))
    if not top:
        raise InputError(f"{source}: it holds no rows; check the export")
    header, sure = _header(unit, top, dataset)
    start = header.number if header else 0
    body = [line for line in top if line.number > start]
    names = distinct_names(
        f"{unit} {start}" if header else source, list(dataset.columns or ()) or _cells(header)
    )
    while names and not names[-1]:
        names.pop()
    used = {place for line in body for place in line.filled}
    names = [name or (f"column {place + 1}" if place in used else "") for place, name in enumerate(names)]
    distinct_names(source, names)
    # A row that is longer only by an empty cell may still be shifted, unless the other rows are as long.
    widths = {len(names), len(_cells(header))}
    widths.update(width for width, _ in Counter(len(line.cells) for line in body).most_common(1))

    if header and body and looks_like_units(body[0], body[1:]):
        log.warning("%s %d: looks like units, and is read as a record; delete it if so", unit, body[0].number)

    def scan(skipped: Counter[str]) -> Iterator[Row]:
        last = None
        for line in checked():
            if line.number <= start:
                skipped["row(s) above the header"] += line.number < start and any(line.cells)
            elif not any(line.cells):
                skipped["empty row(s)"] += 1
            elif header and [cell.lstrip("\ufeff") for cell in line.cells] == header.cells:
                skipped["repeat(s) of the header"] += 1
            else:
                where, count = f"{unit} {line.number}", len(line.cells)
                if not is_sheet and (
                    count < len(names) or count not in widths or any(line.cells[len(names) :])
                ):
                    raise InputError(
                        f"{where}: the row has {count} cell(s), where there are {len(names)} columns; "
                        "quote any text that holds the delimiter or a line break, or mend the row"
                    )
                last = line
                yield Row(where, _by_name(where, names, line.cells))
        if last and looks_like_totals(last):
            log.warning(
                "%s %d: looks like totals, and is read as a record; delete it if so", unit, last.number
            )

    return Table(source, tuple(filter(None, names)), detected | {"header_row": start}, scan, sure)


def _cells(header: Line | None) -> list[str]:
    return header.cells if header else []


def _header(unit: str, top: list[Line], dataset: Dataset) -> tuple[Line | None, bool]:
    if dataset.header_row:
        return top[0], True
    titles = count_titles(top, dataset)
    line = top[titles]
    if dataset.columns:
        given = [column_key(name) for name in dataset.columns]
        found = [column_key(cell) for cell in line.cells if cell]
        if found == given:
            return line, True
        if sorted(found) == sorted(given):
            raise InputError(
                f"{unit} {line.number}: the header has these names in another order; drop --columns"
            )
        return None, True
    verdict = is_header(line, top[titles + 1 :], dataset)
    if verdict is False:
        raise InputError(
            f"{unit} {line.number}: this looks like a record, so the file seems to have no header; name its "
            f"{len(line.cells)} column(s) with --columns, or give the header's place with --header-row"
        )
    if verdict is None:
        log.warning("%s %d: taken as the header; if it is a record, give --columns", unit, line.number)
    return line, bool(verdict)


def _by_name(where: str, names: list[str], cells: list[str]) -> dict[str, Cell]:
    named: dict[str, Cell] = dict.fromkeys(filter(None, names))
    for place, cell in enumerate(cells):
        if cell:
            if place >= len(names) or not names[place]:
                raise InputError(f"{where}: column {place + 1} has a value and no name; name it, or clear it")
            named[names[place]] = cell
    return named
