"""Missing values and numbers, as exports spell them."""

import re

from reticent.records.table import Cell

# Matched in this case only: `Na` is sodium, and `Nan` is a name.
_MISSING = {"NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "(null)", "\\N"}
# Among categories these may be real values, but no number or person is called so.
_PLACEHOLDERS = {word.casefold() for word in _MISSING} | {"none", "nil", "n.a.", "unknown", "missing"}
_PLACEHOLDERS |= {"-", "--", "–", "—", "?", "."}


def _notation(mark: str, separators: str) -> re.Pattern[str]:
    # A leading zero makes a code, not a number. Groups of two are India's.
    whole = rf"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?P<s>[{separators}])(?:[0-9]{{3}}(?P=s))*[0-9]{{3}}"
    whole += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    return re.compile(rf"[-+−]?(?:(?:{whole})(?:[{mark}][0-9]+)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_SPACES = " '’\u00a0\u202f\u2009"
_NOTATIONS = {".": _notation(".", "," + _SPACES), ",": _notation(",", "." + _SPACES)}


def is_missing(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and len(cell) < 8 and cell in _MISSING)


def is_placeholder(cell: Cell) -> bool:
    """Missing, where a number or a subject is expected."""
    return cell is None or (isinstance(cell, str) and len(cell) < 8 and cell.casefold() in _PLACEHOLDERS)


def decimal_marks(cell: Cell) -> set[str]:
    """The marks under which a cell is a number: both for 12 and for 1,234, and neither for text."""
    if not isinstance(cell, str) or len(cell) > 64:
        return set()
    return {mark for mark, notation in _NOTATIONS.items() if notation.fullmatch(cell)}


def plain_number(text: str, mark: str) -> str:
    """The same digits, with a decimal point and no separators. 250.00 and 250.0 may be different codes."""
    return re.sub(rf"[^-+0-9eE{mark}]", "", text.replace("−", "-")).replace(mark, ".")
