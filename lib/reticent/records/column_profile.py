"""What each column of a table holds, judged over all of its rows."""

from collections.abc import Collection
from dataclasses import dataclass, field

from reticent.errors import InputError
from reticent.records.table import Cell, Row, Table
from reticent.records.values import decimal_marks, is_missing, is_placeholder, plain_number


@dataclass(frozen=True)
class ColumnProfile:
    """Which columns of a table hold numbers, and with which decimal mark."""

    rows: int
    numbers: dict[str, str]  # the decimal mark of each column of numbers
    doubts: dict[str, str]  # columns of numbers that are left as written, and why
    verbatim: frozenset[str]

    def tidy(self, row: Row) -> dict[str, Cell]:
        """The row with None for each missing value, and its numbers in one notation."""
        return {name: self._tidy(name, cell) for name, cell in row.cells.items()}

    def _tidy(self, name: str, cell: Cell) -> Cell:
        if name in self.verbatim:
            return cell
        if name in self.numbers:
            return None if is_placeholder(cell) else plain_number(str(cell), self.numbers[name])
        return None if is_missing(cell) else cell


@dataclass
class _MarkEvidence:
    only: dict[str, str] = field(default_factory=dict)  # for each mark, a row that no other mark explains
    either: dict[str, str] = field(default_factory=dict)  # a row such as 1,234, by the sign in it
    seen: bool = False


def profile_columns(
    table: Table, verbatim: Collection[str] = (), decimal: str | None = None
) -> ColumnProfile:
    """`verbatim` columns, such as ids, are never read as numbers. `decimal` settles the mark."""
    if decimal not in (None, ".", ","):
        raise InputError("the decimal mark is . or ,")
    candidates = {name: _MarkEvidence() for name in table.columns if name not in verbatim}
    rows = 0
    for row in table:
        rows += 1
        for name, evidence in list(candidates.items()):
            if is_placeholder(cell := row.cells[name]):
                continue
            marks = decimal_marks(cell)
            evidence.seen = True
            if not marks:
                del candidates[name]
            elif len(marks) == 1:
                evidence.only.setdefault(marks.pop(), row.where)
            elif sign := next((sign for sign in ".," if sign in str(cell)), None):
                evidence.either.setdefault(sign, row.where)

    in_file = {mark for evidence in candidates.values() for mark in evidence.only}
    numbers, doubts = {}, {}
    for name, evidence in candidates.items():
        marks = set(evidence.only) | set(decimal or "") or in_file
        if not evidence.seen:
            continue
        if len(marks) == 1:
            numbers[name] = next(iter(marks))
        elif evidence.only:
            doubts[name] = f"{max(evidence.only.values())}: the column mixes decimal points and commas"
        elif evidence.either and not ("," not in evidence.either and table.detected.get("delimiter") != ";"):
            where = next(iter(evidence.either.values()))
            doubts[name] = f"{where}: a number could have three decimals or a thousands separator"
        else:
            numbers[name] = "."
    return ColumnProfile(rows, numbers, doubts, frozenset(verbatim))
