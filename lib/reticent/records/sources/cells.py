"""A parser's values as cells, so that one table reads the same from every format."""

import datetime
import math
import re
from collections.abc import Mapping

from reticent.errors import InputError
from reticent.records.sources.limits import MAX_DEPTH, MAX_RECORD, record_too_large
from reticent.records.table import Cell, Row

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # left where an export cut an emoji in two


def trim(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return (text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)).strip()


def to_row(where: str, values: Mapping[str, object]) -> Row:
    cells = {name: to_cell(value, where) for name, value in values.items()}
    if sum(map(cell_size, cells.values())) > MAX_RECORD:
        raise record_too_large(where)
    return Row(where, cells)


def to_cell(value: object, where: str, depth: int = 0) -> Cell:
    if depth > MAX_DEPTH:
        raise InputError(f"{where}: nested beyond the limit of {MAX_DEPTH} levels; flatten it")
    match value:
        case str():
            return trim(value) or None
        case None:
            return None
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return None
        case float():
            # One missing id makes a data frame store the others as 7.0. From 1e15 on, digits may be lost.
            return repr(value).removesuffix(".0") if abs(value) < 1e15 else f"{value:.16e}"
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case bytes():
            try:
                return trim(value.decode()) or None
            except UnicodeError:
                return None  # an image or the like, beside the text
        case dict():
            return {trim(str(key)): to_cell(item, where, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [to_cell(item, where, depth + 1) for item in value]
        case _:
            return str(value)


def cell_size(cell: Cell) -> int:
    if isinstance(cell, str):
        return len(cell)
    if isinstance(cell, dict):
        return sum(len(key) + cell_size(item) for key, item in cell.items())
    return sum(1 + cell_size(item) for item in cell or ())
