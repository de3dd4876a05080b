"""Finds values that are known already, however a text spells them: declared cells, and earlier finds."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product

from reticent.identifiers import dates
from reticent.identifiers.patterns import CAPITAL
from reticent.identifiers.words import (
    ALSO_WORDS,
    NOT_NAMES,
    PARTICLES,
    TITLES,
    TOKEN,
    Span,
    fold_token,
    tokens,
    without_umlauts,
)
from reticent.normalization import fold
from reticent.records.record import Identifier

_MIN_LENGTH = 3  # bytes of letters and digits; a shorter value is in every text by chance
_MIN_SPLIT_LENGTH = 5  # a shorter one is not looked for across separators, or 1/20 would be bed 120
_MAX_GAP = 4
_INITIALS = re.compile(r"(?<![\w.])(?:[A-Z]\. ?){1,2}\Z")
_BETWEEN_PARTS = re.compile(r",? ?(?:[A-Z]\.? )?|[-^_'’]")
_SPLIT, _ASCII_SPLIT = re.compile(f"({TOKEN.pattern})"), re.compile(r"([A-Za-z]+|[0-9]+)")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_PIECES = re.compile(r"[,;|\n]")
# Where an export has run two words together: `seenAbbott`, or a line break left as a backslash and an n.
_JOINT = re.compile(r"[a-z](?=[A-Z])|\\[nrt](?=[^\W\d_])")
# A name that a register holds as one word: O'Brien, De La Cruz.
_SPLIT_NAME = re.compile(rf"(?:[^\W\d_]+[\s'’-]){{1,3}}{CAPITAL}[^\W\d_]+|[OoDd]['’][^\W\d_]+")
_PADDING = re.compile(r"0{1,12}\d")
_STREETS = "street st,avenue ave,road rd,boulevard blvd,lane ln,drive dr,court ct,place pl,terrace ter"
_STREETS += ",circle cir,parkway pkwy,highway hwy,square sq,way"
_STREET_WORDS, _DIRECTIONS = (
    {word: same.split() for same in listed.split(",") for word in same.split()}
    for listed in (_STREETS, "north n,south s,east e,west w")
)


class _TokenIndex:
    """A text's letters and digits alone, in which a value is found whatever separates its parts."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._joints = [joint.end() for joint in _JOINT.finditer(text)]
        pieces: list[str] = []  # gaps and tokens, in turn
        for start, end in pairwise([0, *self._joints, len(text)]):
            pieces[-1:] = (_ASCII_SPLIT if text.isascii() else _SPLIT).split(text[start:end])
        folded = pieces[1::2] if text.isascii() else list(map(fold_token, pieces[1::2]))
        self._edges = list(accumulate(map(len, pieces)))  # where token n starts is at 2n, and ends at 2n + 1
        self._joined = "".join(folded).lower()
        self._starts = [0, *accumulate(map(len, folded))]

    def find(self, wanted: str, cell: str = "") -> Iterator[tuple[int, int, int]]:
        """The start, the end and the count of each run of whole tokens that spells `wanted`.

        The gaps in a run are narrow, unless it stands just so in `cell`. A number may have zeros before it.
        """
        at = self._joined.find(wanted)
        while at >= 0:
            first, last = bisect_left(self._starts, at), bisect_left(self._starts, at + len(wanted))
            starts = self._starts[first] == at
            if not starts and _PADDING.fullmatch(self._joined, self._starts[first - 1], at + 1):
                starts, first = True, first - 1
            if starts and self._starts[last] == at + len(wanted):
                edges = self._edges[2 * first : 2 * last]
                narrow = all(edges[n + 1] - edges[n] <= _MAX_GAP for n in range(1, len(edges) - 1, 2))
                if narrow or self.text[edges[0] : edges[-1]] in cell:
                    joints = bisect_left(self._joints, edges[-1]) - bisect_left(self._joints, edges[0] + 1)
                    yield edges[0], edges[-1], last - first - joints
            at = self._joined.find(wanted, at + 1)


def find_known(text: str, known: Sequence[Identifier]) -> Iterator[Span]:
    if not known:
        return
    searched = _TokenIndex(text)
    for names in (True, False):
        yield from _find_names(
            searched, [one for one in known if one.kind == "name" and one.declared == names]
        )
    for one in known:
        if one.kind != "name":
            yield from _find_value(searched, one)
        if one.declared and one.kind in ("date", "other") and (written := dates.parse(one.value)):
            yield from _find_date(searched, written)


def _find_value(searched: _TokenIndex, known: Identifier) -> Iterator[Span]:
    text = searched.text
    for parts in _spellings(known):
        if len((wanted := "".join(parts)).encode()) < _MIN_LENGTH:
            continue
        # A date's digits may be one date's end and the next's start; `_find_date` tells them apart.
        exact = known.kind == "date" and wanted.isdigit() and dates.parse(known.value)
        for start, end, count in searched.find(wanted, known.value):
            if exact and count > 1 and text[start:end] not in known.value:
                continue
            if count <= len(parts) or (len(wanted) >= _MIN_SPLIT_LENGTH and not wanted.isalpha()):
                opened = text[start - 1 : start] == "(" and ")" in text[start:end]
                yield Span(start - opened, end, known.kind, known.declared)


def _spellings(known: Identifier) -> Iterator[list[str]]:
    parts = tokens(known.value)
    yield parts
    if not known.declared or known.kind == "date":
        return
    for piece in map(tokens, _PIECES.split(known.value)):  # a street without its town; one phone of two
        if piece != parts and len("".join(piece)) >= _MIN_SPLIT_LENGTH:
            yield piece
        if known.kind == "address":
            yield from _street_spellings(piece)
    digits = "".join(filter(str.isdigit, parts))
    if known.kind == "phone":  # without the country's or the area's code
        yield from ([digits[-length:]] for length in (10, 9, 8, 7) if len(digits) > length)
    elif known.kind == "address":  # the postal code
        yield from ([part] for part in parts if part.isdigit() and len(part) >= _MIN_SPLIT_LENGTH)
    else:  # without its letters, or its leading zeros
        yield from ([one] for one in (digits, digits.lstrip("0")) if len(one) >= _MIN_SPLIT_LENGTH)


def _street_spellings(parts: list[str]) -> Iterator[list[str]]:
    """With and without its house number, in full and abbreviated."""
    end = max((at + 1 for at, part in enumerate(parts[:7]) if at and part in _STREET_WORDS), default=0)
    for spelt in product(*(_STREET_WORDS.get(part) or _DIRECTIONS.get(part, [part]) for part in parts[:end])):
        yield list(spelt)
        if end > 2 and spelt[0].isdigit() and len("".join(spelt[1:])) >= _MIN_SPLIT_LENGTH:
            yield list(spelt[1:])


def _find_date(searched: _TokenIndex, written: re.Match[str]) -> Iterator[Span]:
    days = dates.possible_dates(written)
    dated: set[int] = set()
    for match in dates.find_dates(searched.text):
        dated.update(range(*match.span()))
        # The last two digits of the year, since a text may leave the century out.
        if any(f"{a:%y%m%d}" == f"{b:%y%m%d}" for a in dates.possible_dates(match) for b in days):
            yield Span(*match.span(), "date", True)
    for day in days:  # its three numbers, run together or with anything between them: 19500201, 2 / 1 / 50
        spelt = ({str(day.month), f"{day:%m}"}, {str(day.day), f"{day:%d}"}, {f"{day:%Y}", f"{day:%y}"})
        for order in sorted({o for m, d, y in product(*spelt) for o in ((m, d, y), (d, m, y), (y, m, d))}):
            for start, end, _ in searched.find(digits := "".join(order)):
                fits = len(digits) == 8 or tuple(tokens(searched.text[start:end])) == order
                if fits and dated.isdisjoint(range(start, end)):  # not one date's end and the next's start
                    yield Span(start, end, "date", True)


def _find_names(searched: _TokenIndex, names: list[Identifier]) -> Iterator[Span]:
    """Each run of these names' parts, in any order, with the initials among and before them."""
    if not names:
        return
    text, declared = searched.text, names[0].declared
    places = set()
    folded = {fold(one.value) for one in names}
    for name in {spelt for one in folded for spelt in (one, one.translate(_UMLAUTS), without_umlauts(one))}:
        parts = [part for part in tokens(name) if part not in TITLES]
        if len("".join(parts)) < 2:  # a title and an initial are looked for together
            parts = tokens(name)
        plurals = [f"{part}s" for part in parts if declared and len(part) > 3 and part not in ALSO_WORDS]
        for wanted in {*parts, *plurals, "".join(parts), *(a + b for a, b in pairwise(parts))}:
            if len(wanted) > 1:
                most = 1 if wanted in parts + plurals else len(parts)
                may_split = declared and len(wanted) > 3 and wanted not in plurals
                places |= {
                    (start, end)
                    for start, end, count in searched.find(wanted)
                    if count <= most or (may_split and _SPLIT_NAME.fullmatch(text, start, end))
                }
    runs: list[tuple[int, int]] = []
    for start, end in sorted(places):
        if runs and (start <= runs[-1][1] or _BETWEEN_PARTS.fullmatch(text, runs[-1][1], start)):
            runs[-1] = runs[-1][0], max(end, runs[-1][1])
        else:
            runs.append((start, end))
    for start, end in runs:
        if _is_the_name(text[start:end], declared):
            initials = _INITIALS.search(text, max(start - 6, 0), start)
            yield Span(initials.start() if initials else start, end, "name", declared)


def _is_the_name(written: str, declared: bool) -> bool:
    words = tokens(written)
    if len(set(words)) > 1:
        return declared or not written.islower()
    word = words[0]
    if not declared:
        return not written.islower() and len(word) > 2 and word not in NOT_NAMES and word not in PARTICLES
    ordinary = len(word) < 3 or word in ALSO_WORDS or word in NOT_NAMES or word in PARTICLES
    return not (ordinary and written.islower())
