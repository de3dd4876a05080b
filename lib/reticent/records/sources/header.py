"""Finds the header among the first rows of a sheet or a delimited file, or finds that there is none.

A wrong guess either way does harm: a record taken for the header is lost, and its cells reach messages as
column names. So the header is judged against the rows under it, and a doubt is said aloud.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from reticent.records.columns import is_expected
from reticent.records.values import is_placeholder
from reticent.settings.policy import Dataset

MAX_TITLE_ROWS = 20
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|average|mean):?", re.IGNORECASE)
_NUMERIC = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d\s.,:/'+eET-]*[%)Z]?")


@dataclass(frozen=True, slots=True)
class Line:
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
