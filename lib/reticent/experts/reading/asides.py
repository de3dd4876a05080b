"""Numbers that are about something other than a feature."""

import re

from reticent.experts.reading import english
from reticent.experts.reading.evidence import Evidence
from reticent.experts.reading.quantities import Quantity

_SHORT_ASK = 8  # words
_CLOCK = re.compile(r"\b[0-2]?[0-9]:[0-5][0-9](?![0-9])")


def is_aside(evidence: Evidence, quantity: Quantity) -> bool:
    """Whether no feature may take it, and nobody need be told so."""
    if quantity.is_implied:
        return False
    clauses, before = evidence.clauses, quantity.span.start - 1
    before -= clauses.at(before) == ":"
    word = clauses.words[quantity.at]
    is_clock_time = (quantity.number <= 12 and clauses.at(quantity.at + 1) in ("o", "am", "pm")) or any(
        found.start() <= word.start - max(word.start - 4, 0) < found.end()
        for found in _CLOCK.finditer(clauses.text[max(word.start - 4, 0) : word.end + 4])
    )
    return (
        is_clock_time
        or (quantity.is_bare and _identifies(evidence, quantity, before))
        or _puts_the_question(evidence, quantity, before)
    )


def _identifies(evidence: Evidence, quantity: Quantity, before: int) -> bool:
    """As in "room 12", "customer 88213", and "since 2015" where no feature is about years."""
    word = evidence.clauses.at(before)
    if word == "since":
        return not any(
            one.feature.type == "date" or (one.unit.base in ("year", "month") and not one.is_age)
            for one in evidence.terms.columns
        )
    if word in english.PEOPLE:
        return evidence.clauses.quote(quantity.span).isdecimal() and quantity.number > 9999
    names = evidence.names[max(before - (word == "number"), 0) : before + 1]
    return word in english.IDENTIFIERS and bool(names.max() < 0.9)


def _puts_the_question(evidence: Evidence, quantity: Quantity, before: int) -> bool:
    """The schema's own number, as in "within 30 days?" for one that predicts what happens within 30 days."""
    clauses, span = evidence.clauses, quantity.span
    if quantity.number not in evidence.terms.topic_numbers - {0, 1} or clauses.at(span.stop) == "old":
        return False
    is_bound = clauses.at(before) in ("over", "than", "above", "under", "below", "within")
    is_bound |= clauses.text[: clauses.words[span.start].start].rstrip(" =").endswith((">", "<"))
    around = (at for at in range(span.start - 3, span.stop + 1) if at in clauses.clause(quantity.at))
    is_beside = any(evidence.outcome[at] > 0.7 for at in around)
    if quantity.at not in clauses.ask or (quantity.is_bare and quantity.number < 1000):
        return is_beside and is_bound
    is_only = sum(clauses.words[at].is_numeral for at in clauses.ask) == 1
    return is_beside or is_bound or (is_only and len(clauses.ask) < _SHORT_ASK)


def label_of(evidence: Evidence, quantity: Quantity) -> int | None:
    """The word beside the number that says what else it is, as in "3 dogs" and "$500 in tips"."""
    clauses, clause = evidence.clauses, evidence.clauses.clause(quantity.at)
    before, after = quantity.span.start - 1, quantity.span.stop
    before -= 2 * (clauses.at(before) == "/")  # the second of a pair has the first one's label
    while clauses.at(before) in (":", "is", "of", "was", "in", "at", "for", "up"):
        before -= 1
    after += clauses.at(after) in ("in", "of")
    return next((at for at in (after, before) if at in clause and evidence.is_foreign(at)), None)
