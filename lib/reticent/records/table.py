"""What every format is read into."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

log = logging.getLogger(__name__)

# A number stays as it was written, since it may be an id or a code. An empty cell is None.
Cell: TypeAlias = "str | list[Cell] | dict[str, Cell] | None"


@dataclass(frozen=True, slots=True)
class Row:
    where: str  # "notes.csv, line 7": how a message names the row
    cells: dict[str, Cell] = field(repr=False)


@dataclass(frozen=True)
class Table:
    """Iterating streams the rows from the file, afresh each time."""

    source: str
    columns: tuple[str, ...] = field(repr=False)
    detected: Mapping[str, str | int | bool]
    scan: Callable[[Counter[str]], Iterator[Row]] = field(repr=False)
    sure_of_header: bool = True  # if not, the names may be a record's cells, and no message prints them
    _warned: set[str] = field(default_factory=set, repr=False)

    def __iter__(self) -> Iterator[Row]:
        skipped: Counter[str] = Counter()
        for row in self.scan(skipped):
            if any(cell is not None for cell in row.cells.values()):
                yield row
            else:
                skipped["empty row(s)"] += 1
        for what, count in (+skipped).items():
            if what not in self._warned:
                self._warned.add(what)
                log.warning("%s: skipped %d %s", self.source, count, what)
