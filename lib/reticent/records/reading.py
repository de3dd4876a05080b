"""A table's rows as records."""

import logging
import re
from collections.abc import Iterator

from reticent.errors import InputError
from reticent.records.columns import Column, find_column, unclear
from reticent.records.formats import read_table
from reticent.records.names import normalise
from reticent.records.record import Record, fingerprint
from reticent.records.table import Row, Table
from reticent.records.values import is_missing, is_placeholder
from reticent.settings.policy import Dataset

log = logging.getLogger(__name__)

_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+")  # what a spreadsheet leaves of a long id
_WHOLE = re.compile(r"\d+\.0")  # what a data frame makes of an id when another is missing


def read_records(dataset: Dataset, *, require_subject: bool = False) -> Iterator[Record]:
    """Streams the records. The file and its columns are checked at once, and each row as it comes.

    A record with no subject is its own subject, unless `require_subject` makes that an error, as any
    guarantee that is stated for subjects must.
    """
    table = read_table(dataset)
    text, identifier, subject = (find_column(table, dataset, role) for role in ("text", "id", "subject"))
    if text is None:
        raise unclear(table, "no column is obviously the text", "text")
    if subject is None:
        if require_subject:
            raise unclear(table, "a subject is required, and no column is obviously the subject", "subject")
        log.warning(
            "%s: no subject column, so each record is its own subject. If a person may have several records, "
            "name their column with --subject",
            table.source,
        )
    elif dataset.subject is None and str(subject) != "subject":
        log.warning(
            "%s: the column `%s` is taken as the subject; if it is not, give --subject", table.source, subject
        )
    return _records(table, text, identifier, subject, require_subject)


def _records(
    table: Table, text: Column, identifier: Column | None, subject: Column | None, require_subject: bool
) -> Iterator[Record]:
    number = empty = nameless = 0
    for number, row in enumerate(table, 1):
        body = _text(row, text)
        if body is None:
            empty += 1
            continue
        person = _subject(row, subject) if subject else None
        if person is None and subject:
            if require_subject:
                raise InputError(f"{row.where}: the record has no subject, and one is required; fill it in")
            nameless += 1
        name = _scalar(row, identifier, "id") if identifier else None
        yield Record(name or str(number), person or f"text-{fingerprint(body).hex()}", body)
    if empty == number:
        raise InputError(f"{table.source}: no row has any text; check the export, and --text")
    if empty:
        log.warning("%s: skipped %d row(s) with no text", table.source, empty)
    if nameless:
        log.warning("%s: %d record(s) have no subject, so each is its own subject", table.source, nameless)


def _text(row: Row, column: Column) -> str | None:
    cell = column.of(row)
    if isinstance(cell, list) and all(isinstance(part, str | None) for part in cell):
        return "\n\n".join(part for part in cell if isinstance(part, str)) or None
    return None if is_missing(cell) else _scalar(row, column, "text")


def _subject(row: Row, column: Column) -> str | None:
    subject = normalise(_scalar(row, column, "subject") or "")
    if _ROUNDED.fullmatch(subject):
        raise InputError(
            f"{row.where}: the subject is a number that has lost digits, so people cannot be told apart; "
            "export the column as text"
        )
    if _WHOLE.fullmatch(subject):
        return subject.removesuffix(".0")
    return None if not subject or is_placeholder(subject) else subject


def _scalar(row: Row, column: Column, role: str) -> str | None:
    cell = column.of(row)
    if isinstance(cell, list | dict):
        raise InputError(
            f"{row.where}: the {role} is a list or an object; name a key in it, as --{role} COLUMN.KEY"
        )
    return cell
