"""A table's rows, as its schema spells them."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from reticent.errors import InputError
from reticent.records.columns import column_key, find_column, require_column
from reticent.records.formats import read_table
from reticent.records.names import match_name
from reticent.records.prompts import Features, row_prompt
from reticent.records.reading import subject_of
from reticent.records.record import Record, fingerprint
from reticent.records.survey import survey
from reticent.records.table import Cell, Row, Table
from reticent.records.values import decimal_marks, is_placeholder, plain_number
from reticent.settings.policy import Dataset
from reticent.settings.schema import Schema

log = logging.getLogger(__name__)


def read_rows(
    dataset: Dataset, schema: Schema, *, require_subject: bool = False, lenient: bool = False
) -> Iterator[Record]:
    """Streams the labelled rows. The file and its columns are checked at once, and each row as it comes.

    Where another writes the schema, a refusal would answer a query about the rows. So `lenient` reads a cell
    that does not fit as missing, and lets neither the schema nor one row decide how others are read.
    """
    sheet = _open(dataset, schema, labelled=True, lenient=lenient)
    spare = tuple(name for name in sheet.table.columns if name not in sheet.columns.values())
    others = replace(sheet.table, columns=spare)
    identifier = find_column(sheet.table if dataset.id else others, dataset, "id")
    subject = find_column(sheet.table if dataset.subject else others, dataset, "subject")
    source = sheet.table.source
    if subject is None and require_subject:
        raise InputError(f"{source}: a subject is required; name its column with --subject")
    if subject is None:
        log.warning(
            "%s: no subject column, so each row is its own subject. If a person may have several rows, "
            "name their column with --subject",
            source,
        )

    def records() -> Iterator[Record]:
        number = unlabelled = nameless = 0
        alike: Counter[bytes] = Counter()
        for number, (row, features) in enumerate(sheet, 1):
            label = sheet.category(row, schema.label.name, schema.label.values)
            if label is None:
                unlabelled += 1
                continue
            person = subject_of(row, subject) if subject else None
            if person is None and require_subject:
                raise InputError(f"{row.where}: the row has no subject, and one is required; fill it in")
            nameless += person is None and subject is not None
            name = identifier.scalar(row, "id") if identifier else None
            prompt = row_prompt(features)
            # Not the row's number: one person's absence would then move other people across the hold-out.
            own = fingerprint(json.dumps([prompt, label, *(row.cells[column] for column in sorted(spare))]))
            # Two people may well have equal rows, so only an id makes them one.
            alike[own] += person is None and name is None
            yield Record(name or str(number), person or f"row-{own.hex()}-{alike[own]}", label, prompt)
        if unlabelled == number and not lenient:
            raise InputError(f"{source}: no row has a value for `{schema.label.name}`; check the export")
        if unlabelled:
            log.warning("%s: skipped %d row(s) with no label", source, unlabelled)
        if nameless:
            log.warning("%s: %d row(s) have no subject, so each is its own subject", source, nameless)

    return records()


def read_features(dataset: Dataset, schema: Schema) -> Iterator[Features]:
    """Every row's features, in order. The table needs no label."""
    return (features for _, features in _open(dataset, schema, labelled=False))


@lru_cache(maxsize=4096)
def match_value(spelling: str, values: tuple[str, ...]) -> str | None:
    """Case and spacing do not count, nor the `.0` that a data frame adds to a whole number."""
    return match_name(spelling, values) or match_name(re.sub(r"^(-?\d+)[.,]0+$", r"\1", spelling), values)


@dataclass(frozen=True)
class _Sheet:
    table: Table
    schema: Schema
    columns: dict[str, str]  # the file's name for each of the schema's
    marks: dict[str, str]  # the decimal mark of each column of numbers
    lenient: bool = False
    unfit: Counter[str] = field(default_factory=Counter)

    def __iter__(self) -> Iterator[tuple[Row, Features]]:
        clipped: Counter[str] = Counter()
        for row in self.table:
            features: dict[str, float | str | None] = {}
            for name, feature in self.schema.features.items():
                if feature.type == "category":
                    features[name] = self.category(row, name, feature.values)
                elif (value := self._number(row, name)) is None:
                    features[name] = None
                else:
                    features[name] = min(max(value, feature.bounds[0]), feature.bounds[1])
                    clipped[name] += features[name] != value
            yield row, features
        for name, count in (+clipped).items():
            log.warning("%s: clipped %d value(s) of `%s` to its range", self.table.source, count, name)
        for name, count in self.unfit.items():
            log.warning("%s: %d value(s) of `%s` do not fit, and are missing", self.table.source, count, name)

    def category(self, row: Row, name: str, values: tuple[str, ...]) -> str | None:
        cell = row.cells[self.columns[name]]
        if not _is_among(cell, values):
            self._refuse(row, name, "has a value that the schema does not list; mend the row, or the schema")
            return None
        return match_value(cell, values) if isinstance(cell, str) else None

    def _number(self, row: Row, name: str) -> float | None:
        cell = row.cells[self.columns[name]]
        if is_placeholder(cell):
            return None
        marks = decimal_marks(cell)
        mark = self.marks.get(self.columns[name]) or ("," if marks == {","} else ".")
        if mark in marks and math.isfinite(value := float(plain_number(str(cell), mark))):
            return value
        self._refuse(row, name, "is not a number; mend the cell, or leave it empty")
        return None

    def _refuse(self, row: Row, name: str, cause: str) -> None:
        if not self.lenient:
            raise InputError(f"{row.where}: `{name}` {cause}")
        self.unfit[name] += 1


def _is_among(cell: Cell, values: tuple[str, ...]) -> bool:
    return is_placeholder(cell) or (isinstance(cell, str) and match_value(cell[:200], values) is not None)


def _open(dataset: Dataset, schema: Schema, *, labelled: bool, lenient: bool = False) -> _Sheet:
    table = read_table(dataset) if lenient else _table(dataset, schema, labelled)
    wanted = [*schema.features, schema.label.name] if labelled else list(schema.features)
    columns = {schema.label.name: require_column(table, dataset, "label").name} if dataset.label else {}
    for name in (name for name in wanted if name not in columns):
        found = [column for column in table.columns if column_key(column) == column_key(name)]
        if len(found) > 1 and name not in found:
            raise InputError(f"{table.source}: {len(found)} columns could be `{name}`; rename all but one")
        if found:
            columns[name] = name if name in found else found[0]
    if absent := [name for name in wanted if name not in columns]:
        raise InputError(
            f"{table.source}: it lacks the schema's column(s) {', '.join(absent)}; rename or add them. "
            "A file with no header holds the features in the schema's order and then the label, "
            "or else needs --columns"
        )
    if len(set(columns.values())) < len(columns):
        raise InputError(f"{table.source}: --label names a column that is a feature; name another")
    numeric = {columns[name]: name for name, feature in schema.features.items() if feature.type == "number"}
    if lenient or not numeric:
        marks = dict.fromkeys(numeric, str(dataset.decimal)) if dataset.decimal else {}
        return _Sheet(table, schema, columns, marks, lenient)
    seen = survey(table, set(table.columns) - set(numeric), dataset.decimal)
    for column, doubt in seen.doubts.items():
        raise InputError(f"{doubt} (`{numeric[column]}`); mend the column, or give --decimal")
    for column in numeric.keys() - seen.numbers.keys():
        for row in table:
            if not is_placeholder(cell := row.cells[column]) and not decimal_marks(cell):
                raise InputError(
                    f"{row.where}: `{numeric[column]}` is not a number; mend the cell, or leave it empty"
                )
    return _Sheet(table, schema, columns, seen.numbers)


def _table(dataset: Dataset, schema: Schema, labelled: bool) -> Table:
    names = list(schema.features)
    if dataset.columns is None and dataset.header_row is None:
        for columns in [[*names, schema.label.name], *([] if labelled else [names])]:
            if table := _headerless(dataset, schema, columns):
                return table
    # The reader knows a header by the names that it is told to expect.
    return read_table(
        dataset.model_copy(update={"text": names[0], "label": dataset.label or schema.label.name})
    )


def _headerless(dataset: Dataset, schema: Schema, columns: Sequence[str]) -> Table | None:
    """The file under these names, if its first row is then a row of the schema."""
    try:
        table = read_table(dataset.model_copy(update={"columns": tuple(columns)}))
        if table.detected.get("header_row") != 0:
            return None
        cells = list(next(iter(table)).cells.values())
    except (InputError, StopIteration):
        return None
    lists = [*(feature.values for feature in schema.features.values()), schema.label.values]
    fits = all(
        _is_among(cell, values) if values else is_placeholder(cell) or decimal_marks(cell)
        for cell, values in zip(cells, lists, strict=False)
    )
    if not fits or sum(cell is not None for cell in cells) * 2 < len(cells):
        return None
    log.warning("%s: no header, so its columns are taken in the schema's order", table.source)
    return table
