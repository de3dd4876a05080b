"""Dates as people write them: which days one may mean, and another day written the same way."""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress

from reticent.identifiers.words import cased_like, lowered, with_plain_spaces

_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_NUMBERS = {name[:3].lower(): number for number, name in enumerate(_MONTHS, 1)}
_SPELT = "|".join([*_MONTHS, "Sept", *(name[:3] for name in _MONTHS)])
_ANY_CASE = rf"(?P<month>(?i:{_SPELT}))(?![a-z])\.?"
_CAPITALISED = rf"(?P<month>{_SPELT}|{_SPELT.upper()})\b\.?"  # with no year, `may 2` is no date
_DAY = r"(?P<day>3[01]|[12]\d|0?[1-9])(?P<th>(?i:st|nd|rd|th))?"
_YEAR = r"(?P<year>(?:1[89]|20)\d\d)"
_START = r"(?<!\d)(?<!\d[./])"
_END = r"(?!\d|[./]\d)"
_GAP = r"(?:\s{0,2}|[-/])"  # a line may end inside a date
_NO_UNIT = r"(?!\w|[./:]\d| ?(?:%|(?:mg|mcg|m[lL]|cc|[cm]m|units?|times|days?|weeks?|months?|years?)\b))"

# `first` and `second` are the day and the month, in an order that the date may not show.
_IN_DIGITS = tuple(
    re.compile(form)
    for form in (
        rf"{_START}{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?){_END}",
        rf"(?<!\d){_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)(?!\d)",  # also in 2019-03-04/2019-03-14
        rf"{_START}(?P<first>\d\d?)(?P<mark>[-/]|\. ?)(?P<second>\d\d?)(?P=mark){_YEAR}(?!\d)",
        rf"(?<![\w/])(?:(?<!\d[.-])|(?<=/\d\d-))"  # the second may end a range, as in 3/4/19-3/14/19
        rf"(?P<first>\d\d?)(?P<mark>[-/]|\.(?=\d\d\.))(?P<second>\d\d?)(?P=mark)(?P<year>\d\d)(?!-\d+-){_NO_UNIT}",
    )
)
_IN_WORDS = tuple(
    re.compile(form)
    for form in (
        rf"{_START}{_DAY}(?:\sof\s|\. ?|{_GAP}){_ANY_CASE},?{_GAP}{_YEAR}(?!\d)",
        rf"{_START}{_YEAR}(?P<mark>[-/]){_ANY_CASE}(?P=mark){_DAY}(?!\d)",
        rf"{_START}{_DAY}(?P<mark>[-/]?){_ANY_CASE}(?P=mark)(?P<year>\d\d)\b",
        rf"\b{_ANY_CASE}[-/\s]{{0,2}}(?:the )?{_DAY}(?: ?,\s{{0,2}}| of |[-/]|\s\s?){_YEAR}(?!\d)",
        rf"\b{_ANY_CASE} {_DAY},? ['’](?P<year>\d\d)\b",
        rf"\b{_CAPITALISED} (?:the )?{_DAY}{_NO_UNIT}",
        rf"(?<![\w./-]){_DAY} (?:of )?{_CAPITALISED}(?<!\.)",
    )
)
# Every date holds one of these anchors, which are far quicker to scan for than the forms.
_DIGITS_ANCHOR = re.compile(r"[-/.](?<=\d.)(?= ?\d\d?[-/.] ?\d)")
_WORDS_ANCHOR = re.compile(
    rf"(?:{'|'.join(_NUMBERS)})"
    r"(?:(?=[a-z]{0,6}\W{0,3}(?:the )?\d)|(?<=\d ...)|(?<= of ...)|(?<=\d[tsnr][htd] ...))"
)
_BEFORE_ANCHOR, _AFTER_ANCHOR = 12, 48
MONTH_AND_YEAR = tuple(
    re.compile(form)
    for form in (rf"\b{_ANY_CASE},? (?:of )?{_YEAR}\b", rf"(?<![\w./-])(?P<month>\d\d?)/{_YEAR}{_END}")
)
# These pass for dates only where a label or a column says that they are.
_BARE = tuple(
    re.compile(form)
    for form in (
        rf"^{_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?:\d{{4}}|\d{{6}})?$",
        rf"^(?P<first>\d\d)(?P<second>\d\d){_YEAR}$",
        r"^(?P<first>\d\d?)/(?P<second>\d\d?)$",
        rf"^{_YEAR}\W{{1,3}}(?P<month>\d\d?)\W{{1,3}}(?P<day>\d\d?)$",
        r"^(?P<first>\d\d?)(?P<mark>\W{1,3})(?P<second>\d\d?)\W{1,3}(?P<year>(?:1[89]|20)?\d\d)$",
    )
)
# They stand in where no year is written. Most shifts cross no 29 February, so only that day gets a leap year.
_COMMON_YEAR, _LEAP_YEAR = 2002, 2000
_CENTURY_PIVOT = 40  # 39 is 2039, and 40 is 1940


def possible_dates(written: re.Match[str], day_first: bool = False) -> list[datetime.date]:
    """The days that it may mean, the likelier first. With points between its parts, the day leads."""
    parts = written.groupdict()
    year = int(parts.get("year") or _COMMON_YEAR)
    if year < 100:
        year += 2000 if year < _CENTURY_PIVOT else 1900
    if "first" in parts:
        orders = [(int(parts["first"]), int(parts["second"])), (int(parts["second"]), int(parts["first"]))]
        if day_first or "." in parts.get("mark", ""):
            orders.reverse()
    else:
        month = parts["month"]
        number = int(month) if month.isdigit() else _NUMBERS.get(month[:3].casefold(), 0)
        orders = [(number, int(parts.get("day", 15)))]
    days = []
    for number, day in orders:
        leap = (number, day) == (2, 29) and "year" not in parts
        with suppress(ValueError):
            days.append(datetime.date(_LEAP_YEAR if leap else year, number, day))
    return days


def in_other_order(value: str, day_first: bool) -> bool:
    """Whether the date can only be read against the site's order, as 25/12/1950 where the month leads."""
    written = parse(value)
    if (
        written is None
        or written.groupdict().get("mark") not in ("/", "-")
        or "first" not in written.re.groupindex
    ):
        return False
    return int(written["second" if day_first else "first"]) > 12


def find_dates(text: str) -> Iterator[re.Match[str]]:
    """The dates that have a day. Matches may overlap."""
    text = with_plain_spaces(text)
    for anchor, searched, forms in (
        (_DIGITS_ANCHOR, text, _IN_DIGITS),
        (_WORDS_ANCHOR, lowered(text), _IN_WORDS),
    ):
        for at in (found.start() for found in anchor.finditer(searched)):
            for form in forms:
                for match in form.finditer(text, max(at - _BEFORE_ANCHOR, 0), at + _AFTER_ANCHOR):
                    if match.start() <= at < match.end() and possible_dates(match):
                        yield match


def parse(value: str) -> re.Match[str] | None:
    """The date in a value that is known to hold one."""
    found = (
        form.search(with_plain_spaces(value)) for form in (*_IN_DIGITS, *_IN_WORDS, *MONTH_AND_YEAR, *_BARE)
    )
    return max(
        (one for one in found if one and possible_dates(one)), key=lambda one: len(one[0]), default=None
    )


def shifted(written: re.Match[str], days: int, day_first: bool) -> str:
    """The matched date, so many days later, in the same format."""
    parts = {name: text for name, text in written.groupdict().items() if text and name != "mark"}
    old = possible_dates(written, day_first)[0]
    new = old + datetime.timedelta(days)
    numbers = {"day": new.day, "month": new.month}
    if "first" in parts:
        leads = day_first or "." in written.groupdict().get("mark", "")
        month_first = not leads if old.day == old.month else int(parts["first"]) == old.month
        numbers["first"], numbers["second"] = (new.month, new.day) if month_first else (new.day, new.month)
    small = [parts[name] for name in numbers if parts.get(name, "").isdigit()]
    padded = any(one[0] == "0" for one in small) or (" " not in written[0] and min(map(len, small)) == 2)

    def part(name: str) -> str:
        if name == "year":
            return str(new.year)[-len(parts[name]) :]
        if name == "th":
            return cased_like(parts[name], ordinal_ending(new.day))
        if parts[name].isdigit():
            return str(numbers[name]).zfill(2 if padded else 1)
        in_full = parts[name].title() in _MONTHS and (old.month != 5 or " " in written[0])
        return cased_like(parts[name], _MONTHS[new.month - 1][: None if in_full else 3])

    text = written[0]
    for name in sorted(parts, key=written.start, reverse=True):
        start, end = (place - written.start() for place in written.span(name))
        text = text[:start] + part(name) + text[end:]
    return text


def ordinal_ending(number: int) -> str:
    return "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
