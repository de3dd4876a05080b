"""The numbers of a question, each with its unit and its period."""

from dataclasses import dataclass, replace

from reticent.experts.reading import english
from reticent.experts.reading.clauses import Clauses
from reticent.experts.reading.units import (
    CURRENCIES,
    PER,
    RATES,
    UNITS,
    Unit,
    dimension,
    first_rate,
    rescaled,
)

_SYMBOLS = ("$", "€", "£")
_PERIOD_REACH = 3  # words, as in "miles driven each year"


@dataclass(frozen=True)
class Quantity:
    """A number as it was stated."""

    at: int  # the word that gives the number
    span: range  # with its unit
    number: float
    units: tuple[Unit, ...]  # each that its words may mean
    is_implied: bool = False  # as in "no children" and "a child"
    spread: float = 0  # to either end of a range such as "40-45", whose middle is `number`

    @property
    def is_bare(self) -> bool:
        return self.units == (Unit(),)

    def measures(self, what: str) -> bool:
        return any(dimension(unit.base) == what for unit in self.units)


def quantities_of(clauses: Clauses) -> list[Quantity]:
    found: list[Quantity] = []
    denials = {one.stop - 1 for one in clauses.find(english.DENIALS)}
    for at, word in enumerate(clauses.words):
        if found and at < found[-1].span.stop:
            continue
        span = range(at, at + 1)
        is_span = (
            word.text in ("a", "an") and dimension(UNITS.get(clauses.at(at + 1), (None,))[0]) == "[time]"
        )
        if _is_a_pronoun(clauses, at):
            continue
        if word.is_numeral or word.text in ("once", "twice") or (is_span and _counts_time(clauses, at)):
            quantity = _quantity(clauses, at)
            if found and (
                whole := _compound(clauses, found[-1], quantity) or _range(clauses, found[-1], quantity)
            ):
                found[-1] = whole
            else:
                found.append(quantity)
        elif at in denials or (word.text == "free" and clauses.clause(at).stop == at + 1):
            found.append(Quantity(at, span, 0.0, (Unit(),), is_implied=True))
        elif word.text in ("a", "an") and not is_span and not clauses.before(span, english.DENIALS, set()):
            found.append(Quantity(at, span, 1.0, (Unit(),), is_implied=True))
    return found


def _is_a_pronoun(clauses: Clauses, at: int) -> bool:
    """As "one" is in "a large one" and in "one of them"."""
    if clauses.texts[at] != "1" or clauses.quote(range(at, at + 1)).lower() != "one":
        return False
    clause, before = clauses.clause(at), clauses.at(at - 1)
    is_described = before not in english.PLAIN and bool({"a", "an"} & set(clauses.texts[clause.start : at]))
    return (
        before in ("this", "that", "the")
        or clauses.at(at + 1) == "of"
        or (is_described and clause.stop == at + 1)
    )


def _counts_time(clauses: Clauses, at: int) -> bool:
    """As in "for a year", and not in "a pack a day"."""
    before = clauses.at(at - 1)
    return (
        before in english.BEFORE_A_DURATION
        or before in english.PLAIN
        or before == "half"
        or before.endswith("ed")
    )


def _quantity(clauses: Clauses, at: int) -> Quantity:
    word, clause = clauses.words[at], clauses.clause(at)
    assert word.number is not None
    number, start, stop = word.number, at, at + 1
    bases: tuple[str | None, ...] = (None,)

    def text(index: int) -> str:
        return clauses.at(index) if index in clause else ""

    def half(index: int) -> bool:
        return [text(index), text(index + 1), text(index + 2)] == ["and", "a", "half"]

    if text(at - 1) == "half" and not word.is_numeral:
        number, start = 0.5, at - 1
    if half(stop):
        number, stop = number + 0.5, stop + 3
    if at and clauses.quote(range(at - 1, at)) in _SYMBOLS:
        bases, start = tuple(unit for unit in UNITS[clauses.at(at - 1)] if unit in CURRENCIES), at - 1
        if text(stop) == "m":
            number, stop = number * 1e6, stop + 1
    elif clauses.text[word.end : word.end + 1] in ("'", "’", '"', "”") and text(stop) not in UNITS:
        is_feet = clauses.text[word.end] in "'’"
        is_quoted = clauses.text[word.start - 1 : word.start] in ("'", "‘", '"', "“")
        if number < (9 if is_feet else 100) and not is_quoted:
            bases = ("foot" if is_feet else "inch",)
    stop += text(stop) == "degrees" and text(stop + 1) in UNITS
    is_next_amount = (
        text(stop) and clauses.quote(range(stop, stop + 1)) in _SYMBOLS and text(stop + 1)[:1].isdigit()
    )
    if (
        bases == (None,)
        and word.kind != "ordinal"
        and text(stop) in UNITS
        and not is_next_amount
        and text(stop + 1) != ":"
    ):
        bases, stop = UNITS[text(stop)], stop + 1
        if half(stop):
            number, stop = number + 0.5, stop + 3
    per = None
    for index in range(stop, stop + _PERIOD_REACH):
        if text(index) in RATES and (index == stop or not text(index + 1)):
            per, stop = RATES[text(index)], index + 1 if index == stop else stop
        elif index == stop and clauses.texts[index : index + 3] == ["every", "2", "weeks"]:
            per, stop = "fortnight", index + 3
        elif text(index) in PER and text(index + 1) in UNITS:
            per, stop = UNITS[text(index + 1)][0], index + 2 if index == stop else stop
        if per or not text(index).isalpha() or text(index) in ("and", "for", "over", "with", "after"):
            break
    lead = start
    while (
        lead > max(clause.start, start - 4)
        and not clauses.words[lead - 1].is_numeral
        and text(lead - 1) != "and"
    ):
        lead -= 1
    if not any(dimension(base) == "[time]" and base != "hour" for base in bases):
        per = per or first_rate(
            clauses.texts[lead + (lead > 0 and clauses.words[lead - 1].is_numeral) : start]
        )
    return Quantity(at, range(start, stop), number, tuple(Unit(base, per) for base in bases))


def _range(clauses: Clauses, first: Quantity, second: Quantity) -> Quantity | None:
    between = clauses.text[clauses.words[first.span.stop - 1].end : clauses.words[second.span.start].start]
    is_range = between in ("-", "–", " to ", " or ") or (
        between == " and " and clauses.at(first.span.start - 1) == "between"
    )
    is_alike = first.is_bare or second.is_bare or first.units[0].base == second.units[0].base
    if (
        first.is_implied
        or not (is_range and is_alike)
        or not first.number < second.number <= 5 * first.number + 5
    ):
        return None
    spread = (second.number - first.number) / 2
    units = first.units if second.is_bare else second.units
    return Quantity(
        second.at, range(first.span.start, second.span.stop), first.number + spread, units, spread=spread
    )


def _compound(clauses: Clauses, first: Quantity, second: Quantity) -> Quantity | None:
    """Such as "5 ft 10" and "2 years and 3 months", in the smaller unit."""
    large, small = first.units[0].base, second.units[0].base
    if first.is_implied or clauses.texts[first.span.stop : second.span.start] not in ([], ["and"]):
        return None
    small = small or {"foot": "inch", "stone": "pound"}.get(large or "")
    steps = (
        ("foot", "inch"),
        ("stone", "pound"),
        ("pound", "ounce"),
        ("year", "month"),
        ("hour", "minute"),
        ("week", "day"),
    )
    if (
        large is None
        or small is None
        or (large, small) not in steps
        or second.number >= rescaled(1, large, small)
    ):
        return None
    number = round(rescaled(first.number, large, small) + second.number, 6)
    return replace(first, span=range(first.span.start, second.span.stop), number=number, units=(Unit(small),))
