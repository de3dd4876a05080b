"""Rows of cells, from a sheet or a delimited file, as a table with named columns."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from reticent.errors import InputError
from reticent.records.columns import column_key, distinct_names
from reticent.records.sources.header import Line, count_titles, is_header, looks_like_totals, looks_like_units
from reticent.records.sources.limits import MAX_EMPTY_ROWS, check_columns
from reticent.records.table import Cell, Row, Table
from reticent.settings.policy import Dataset

log = logging.getLogger(__name__)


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
