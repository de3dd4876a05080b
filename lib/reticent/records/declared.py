"""The cells of a data set's identifier columns, and what kind of identifier each is."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from reticent.errors import InputError
from reticent.normalization import normalise
from reticent.records.columns import Column
from reticent.records.record import Identifier, IdentifierKind
from reticent.records.table import Cell, Row
from reticent.records.values import is_missing

_EXPONENT_FORM = re.compile(r"\d[.,]\d+[eE]\+?\d+")  # even with all its digits, no text spells it so
_WHOLE = re.compile(r"(\d+)[.,]00?")  # what a data frame makes of a number when another is missing
_NO_VALUE = {"unknown", "missing", "none", "n.a."}  # not `Na` or `Nan`, which are names

# The first that fits decides: `email address` is no street, and `phone number` no record number.
_BY_NAME: dict[IdentifierKind, str] = {
    "email": r"e ?mail",
    "phone": r"phone|\b(tel|fax|mobile|cell|pager)\b",
    "date": r"(?<!candi)(?<!man)date|birthday|\b(dob|dod|born|admitted|discharged)\b",
    "national_id": r"\b(ssn|nhs|nino|sin|tax)\b|social|national|passport",
    "account_number": r"acc(oun)?t|iban|card\b|policy|insurance|member",
    "address": r"addr|street|city|town|zip|post(al)? ?code",
    "record_number": r"mrn|record|chart|encounter|\b(id|no|nr|num|number)\b",
    "name": r"name|\b(patient|customer|client|person|kin|contact|doctor|physician|author|first|last)\b",
}
_EMAIL = re.compile(r"[^\s@]+@[^\s@]+")
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})([ T]\d\d?:.*)?")
_NAME = re.compile(r"[^\W\d_]+(?:[ ,.'’^()-]{1,3}[^\W\d_]+){1,6}[.)]?")


def declared_in(row: Row, columns: Iterable[Column]) -> tuple[Identifier, ...]:
    """Each value in these columns of the row; a cell may hold a list or an object of them."""
    found = (
        declared_identifier(value, column, row) for column in columns for value in texts_in(column.of(row))
    )
    return tuple(dict.fromkeys(filter(None, found)))


def declared_identifier(value: str, column: Column, row: Row) -> Identifier | None:
    """None for a cell that says that there is no value."""
    if is_missing(value) or value.casefold() in _NO_VALUE or not any(map(str.isalnum, value)):
        return None
    if _EXPONENT_FORM.fullmatch(value):
        raise InputError(
            f"{row.where}: an identifier is a number that has lost digits, so it cannot be found in the "
            "text; export its column as text"
        )
    value = whole[1] if (whole := _WHOLE.fullmatch(value)) else value
    return Identifier(kind_of(value, str(column)), value, declared=True)


def kind_of(value: str, column: str = "") -> IdentifierKind:
    if _EMAIL.fullmatch(value):
        return "email"
    if _DATE.fullmatch(value):
        return "date"
    kind, digits = kind_by_name(column), any(map(str.isdigit, value))
    if kind == "name" and digits and " " not in value:
        return "record_number"
    if kind in ("name", "address") or (kind and digits):
        return kind
    return "name" if _NAME.fullmatch(normalise(value)) else "other"


def texts_in(cell: Cell) -> Iterator[str]:
    if isinstance(cell, str):
        yield cell
    elif cell is not None:
        for inner in cell.values() if isinstance(cell, dict) else cell:
            yield from texts_in(inner)


@lru_cache(maxsize=256)
def kind_by_name(column: str) -> IdentifierKind | None:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z0-9])", " ", column).lower()
    return next((kind for kind, pattern in _BY_NAME.items() if re.search(pattern, words)), None)
