"""A benchmark file's columns, whatever their case and spacing, and the text in their cells."""

from reticent.errors import InputError
from reticent.records.columns import column_key
from reticent.records.table import Cell, Row, Table


def column(table: Table, *keys: str) -> str | None:
    """The first of these names that the table has, as the table spells it."""
    spelled = {column_key(name): name for name in table.columns}
    return next((spelled[key] for key in map(column_key, keys) if key in spelled), None)


def text_of(row: Row, cell: Cell, what: str) -> str:
    if cell is None:
        raise InputError(f"{row.where}: {what} is empty; fill it in, or delete the row")
    if not isinstance(cell, str):
        raise InputError(f"{row.where}: {what} is a list or an object; write it as text")
    return cell


def texts_of(row: Row, cell: Cell, what: str, key: str = "text") -> tuple[str, ...]:
    """One text, a list of them, or objects that hold them under `key`. There is at least one."""
    if isinstance(cell, dict):
        cell = cell.get(key)
    parts = [part.get(key) if isinstance(part, dict) else part for part in listed(cell)]
    texts = tuple(text_of(row, part, what) for part in parts if part is not None)
    return texts or (text_of(row, None, what),)  # which raises, and says that it is empty


def listed(cell: Cell) -> list[Cell]:
    return cell if isinstance(cell, list) else [cell]
