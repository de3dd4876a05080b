"""Candidates from a question's numbers: which features each may belong to, and in what unit."""

import re
from collections.abc import Iterator

from reticent.experts.reading import english
from reticent.experts.reading.ages import age_evidence, age_from_birth
from reticent.experts.reading.asides import is_aside, label_of
from reticent.experts.reading.evidence import NAME_WEIGHT, POINTER_WEIGHT, READ, SURE, Candidate, Evidence
from reticent.experts.reading.quantities import Quantity
from reticent.experts.reading.terms import Column
from reticent.experts.reading.units import Unit, converted, dimension, is_period, other_readings

_BARELY_NAMED, _CLEARLY_NAMED = 0.3, 0.6
_COUNTS = range(2, 500)  # the upper ends of a range that may count things
_REACH = 12  # words
_NEGLIGIBLE = 0.001  # of the largest value that a feature can have
_AMBIGUOUS = ("[time]", "[mass]", "[length]", "[temperature]")  # have several units in common use


def number_candidates(evidence: Evidence, quantity: Quantity) -> Iterator[Candidate]:
    if is_aside(evidence, quantity):
        return
    nearby = evidence.nearby(quantity.span)
    if (
        quantity.is_implied
        and evidence.clauses.at(quantity.at - 1) != ":"
        and evidence.clauses.at(quantity.at) != "free"
    ):
        nearby = {at: weight for at, weight in nearby.items() if at > quantity.at and weight > 0.7}
    naming = evidence.naming(nearby)
    for place, column in enumerate(evidence.terms.columns):
        if not column.takes_numbers:
            continue
        # A feature that the words name less well than another is probably not the one meant.
        named = max(float(naming[place] - 0.3 * (naming.max() - naming[place])), 0)
        found = (_implied if quantity.is_implied else _stated)(evidence, quantity, place, named)
        if found:
            yield found


def fits(column: Column, quantity: Quantity) -> bool:
    """Whether the feature could have this value, going by its unit and its range."""
    return any(
        (number := converted(quantity.number, unit, column.unit)) is not None
        and column.value_for(number) is not None
        for unit in quantity.units
    )


def is_negligible(column: Column, number: float) -> bool:
    """Whether it is next to nothing beside the feature's range, as 5 is for an income."""
    return abs(number) <= _NEGLIGIBLE * max(map(abs, column.feature.range or (0,)))


def _implied(evidence: Evidence, quantity: Quantity, place: int, named: float) -> Candidate | None:
    """A count that is given with no numeral, as in "no children" and "a child"."""
    column, clauses = evidence.terms.columns[place], evidence.clauses
    value, pointed = column.value_for(quantity.number), evidence.pointed(place, quantity.span)
    clause = clauses.clause(quantity.at)
    words = [
        at
        for at in range(quantity.at - 2, quantity.at + 5)
        if at in clause and evidence.names[at, place] > 0.7
    ]
    if value is None or column.is_age or not words or clauses.has(english.UNKNOWN, clause):
        return None
    if quantity.number:
        is_count = column.unit == Unit() and (column.bins or column.feature.bounds[1] in _COUNTS)
        is_counted = not any(
            word.is_numeral for word in clauses.words[quantity.at : min(clause.stop, words[-1] + 4)]
        )
        if not (is_count and is_counted and pointed > 0.5 and words[-1] > quantity.at):
            return None
    elif named + pointed < _CLEARLY_NAMED:
        return None
    span = range(min(quantity.at, *words), max(quantity.at, *words) + 1)
    at = max(words, key=lambda one: (evidence.likeness[one] * evidence.terms.cues[place]).max())
    return Candidate(place, value, at, span, 0.8 + named + pointed / 2, is_inferred=True)


def _stated(evidence: Evidence, quantity: Quantity, place: int, named: float) -> Candidate | None:
    column, clauses, at = evidence.terms.columns[place], evidence.clauses, quantity.at
    span, said = quantity.span, clauses.quote(quantity.span)
    score = NAME_WEIGHT * named + POINTER_WEIGHT * evidence.pointed(place, range(at, at + 1))
    unit = max(quantity.units, key=lambda one: _agreement(one, column))
    if (number := converted(quantity.number, unit, column.unit)) is None:
        is_same_kind = dimension(unit.base) == dimension(column.unit.base)
        if named < _CLEARLY_NAMED and not (is_same_kind and score > 0.5):
            return None
        differs = f'{column.name} is in {column.unit}, and "{said}" cannot be converted to that.'
        return Candidate(place, None, at, span, score, differs)
    if column.is_age and (birth := age_from_birth(evidence, quantity)):
        (number, span), score = birth, 2 * SURE
    form = _form_evidence(evidence, quantity, column, unit, number)
    if (value := column.value_for(number)) is None and named < _CLEARLY_NAMED and form < SURE:
        return None
    label = label_of(evidence, quantity) if named < _BARELY_NAMED else None
    score += form - _evidence_against(evidence, quantity, column, unit, number, label)
    lead = clauses.texts[max(span.start - 2, 0) : span.start]
    if lead[-1:] == ["not"] or lead in (["instead", "of"], ["rather", "than"]):
        return Candidate(place, None, at, range(span.start - 1, span.stop), score)
    if value is None:
        bounds = column.feature.range
        limits = f", {bounds[0]:.15g} to {bounds[1]:.15g}" if bounds else ""
        outside = f'"{said}" is outside what {column.name} can be{limits}.'
        return Candidate(place, number if bounds else None, at, span, score - 1.1, outside)
    doubt = _inexact(evidence, quantity, place, number) or _unit_unknown(quantity, column, unit, said)
    return Candidate(place, value, at, span, score + 0.1, doubt, is_inferred=label is not None)


def _form_evidence(
    evidence: Evidence, quantity: Quantity, column: Column, unit: Unit, number: float
) -> float:
    """How much the way in which a number is written speaks for a feature, whatever names are near it."""
    clauses, columns = evidence.clauses, evidence.terms.columns
    if column.is_age:
        score = age_evidence(evidence, quantity)
    elif column.feature.type == "date":
        score = 0.6 if quantity.is_bare else -2
    elif column.is_money and not unit.base and _is_a_sum(clauses.quote(quantity.span), quantity):
        score = _agreement(Unit(column.unit.base, unit.per), column) - 0.05
    else:
        score = _agreement(unit, column)
    if quantity.is_bare and len(clauses.clause(quantity.at)) == 1 and _alone_fits(evidence, column, number):
        return max(score, 1.4)
    if column.is_money and score > 0 and sum(one.is_money for one in columns) == 1:
        return max(score, READ)
    return score


def _evidence_against(
    evidence: Evidence, quantity: Quantity, column: Column, unit: Unit, number: float, label: int | None
) -> float:
    """From words that make the number about something else."""
    clauses = evidence.clauses
    score = 2.0 * (clauses.at(quantity.span.stop) == "old" and not column.is_age)
    score += 0.5 * (column.is_money and quantity.is_bare and number != 0 and is_negligible(column, number))
    if label is not None:
        is_own_unit = unit.base == column.unit.base and dimension(unit.base) not in ("", "[money]")
        is_own_unit |= unit == column.unit and bool(unit.per) and evidence.is_unknown(label)
        score += 0.3 * (not evidence.is_unknown(label)) if is_own_unit else 0.7
    # Spans of time are everywhere, as in "it rained for 2 weeks".
    is_other_time = quantity.measures("[time]") and unit.base != column.unit.base and not column.is_age
    if is_other_time and not any(evidence.names[at].max() > 0.5 for at in evidence.nearby(quantity.span)):
        clause = clauses.clause(quantity.at)
        around = range(max(clause.start, quantity.at - _REACH), min(clause.stop, quantity.at + _REACH))
        score += 1.8 * (number < 0.1) + 0.8 * any(map(evidence.is_foreign, around))
    return score


def _unit_unknown(quantity: Quantity, column: Column, unit: Unit, said: str) -> str | None:
    """The doubt about a unit or a period, where the schema gives none to compare it with."""
    is_sterling = quantity.measures("[money]") and not column.titles[0][0].startswith("weigh")
    is_measure = not unit.per and dimension(unit.base) in _AMBIGUOUS and not is_sterling
    is_open = is_measure and not column.unit.base and _fits_another_unit(quantity.number, unit, column)
    if is_open or (is_period(unit.per) and not column.unit.per):
        return f'The schema does not say that {column.name} is in {unit}; "{said}" was not converted.'
    return None


def _fits_another_unit(number: float, unit: Unit, column: Column) -> bool:
    """Whether the range leaves the feature's unit open: 80 kg may be 176 lb, but 40 mg are hardly 0.04 g."""
    if unit.base is None:
        return True
    return any(
        not is_negligible(column, other) and column.value_for(other) is not None
        for other in other_readings(number, unit.base)
    )


def _inexact(evidence: Evidence, quantity: Quantity, place: int, number: float) -> str | None:
    """The doubt about a range, a bound, a guess, or a place in an order where a count is wanted."""
    column, clauses, span = evidence.terms.columns[place], evidence.clauses, quantity.span
    start = _bound(evidence, quantity, column)
    ends = {column.value_for(number + side * quantity.spread) for side in (-1, 1)}
    is_count = column.feature.range and column.unit == Unit()
    is_counted = evidence.names[span.stop : span.stop + 1, place].max(initial=0) > 0.7
    if (
        start is None
        and len(ends) == 1
        and not (is_count and is_counted and clauses.words[quantity.at].kind == "ordinal")
    ):
        return None
    said = clauses.quote(range(span.start if start is None else start, span.stop))
    return f'"{said}" is no exact value of {column.name}; {number:.15g} was used.'


def _is_a_sum(said: str, quantity: Quantity) -> bool:
    """Whether a number with no unit looks like money: hundreds a week, or thousands and no year."""
    if quantity.units[0].per:
        return quantity.number >= 100
    return quantity.number >= 1000 and not re.fullmatch("(19|20)[0-9][0-9]", said.replace("2000", ""))


def _alone_fits(evidence: Evidence, column: Column, number: float) -> bool:
    """Whether the feature's range is narrow, and the only narrow one that holds the number."""
    ranges = [(one, one.feature.range) for one in evidence.terms.columns]
    return [column] == [one for one, ends in ranges if ends and ends[0] <= number <= ends[1] < 10 * ends[0]]


def _agreement(unit: Unit, column: Column) -> float:
    """How much a unit speaks for a feature."""
    own, kind = column.unit, dimension(unit.base)
    if unit.per and not own.per and is_period(unit.per):
        return -1.0 if own.base else -0.3
    if not unit.base or not own.base:
        is_rate = bool(unit.per and own.per) and is_period(unit.per) == is_period(own.per)
        return (0.9 if unit.per == own.per else 0.5) if is_rate else -0.5 * (kind == "[time]")
    if kind != dimension(own.base):
        return -2.0
    if kind == "[money]":
        return 1.5 if unit.per == own.per else 1.1 if unit.per else 0.4
    return (1.6 if unit.base == own.base else 1.5) + 0.3 * (bool(unit.per) and unit.per == own.per)


def _bound(evidence: Evidence, quantity: Quantity, column: Column) -> int | None:
    """Where the words begin that make the number a bound or a guess."""
    clauses, start = evidence.clauses, quantity.span.start
    if clauses.at(start - 1) in english.HEDGES | {"between", "mid", "late", "early"}:
        return start - 1
    end = clauses.words[quantity.at].end
    if clauses.at(quantity.span.stop) == "s" or clauses.text[end : end + 1] == "+":  # "40s", "65+"
        return start
    for found in clauses.find(english.BOUNDS, range(max(start - 2, 0), start)):
        is_term = clauses.at(found.start) == "over" and quantity.measures("[time]") and not column.is_age
        is_verb = clauses.at(found.start - 1) in ("handed", "add", "adds", "added", "goes", "went")
        if found.stop == start and not (is_term and not column.unit.per) and not is_verb:
            return found.start
    return None
