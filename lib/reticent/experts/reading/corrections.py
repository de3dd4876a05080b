"""Finds the words that are not about the case: a number that was taken back, and another person's facts."""

from collections.abc import Collection

from reticent.experts.reading import english
from reticent.experts.reading.clauses import Clauses
from reticent.experts.reading.units import CURRENCIES, UNITS
from reticent.experts.words import QuestionWord

_MARKS = (",", ".", "(", ":", "no", "it", "is", "was", "that")
_MARKER_WORDS = {word for phrase in english.CORRECTIONS for word in phrase}
_OWNERS = english.HE | english.SHE | {"their", "whose"}


def corrected(clauses: Clauses) -> list[QuestionWord]:
    """In "aged 52, sorry 62", puts 62 in the place of 52, so that it keeps the words around that one."""
    words: list[QuestionWord | None] = list(clauses.words)
    for marker in clauses.find((*english.CORRECTIONS, ("no",))):
        new = marker.stop
        while clauses.at(new) in (*_MARKS, *_MARKER_WORDS) or _is_currency(clauses.at(new)):
            new += 1
        old = marker.start - 1
        while clauses.at(old) in (*_MARKS, "old", "per", "/") or clauses.at(old) in UNITS:
            old -= 1
        if (
            old < 0
            or new >= len(words)
            or not (clauses.words[old].is_numeral and clauses.words[new].is_numeral)
        ):
            continue
        if words[old] is None or words[new] is None:
            continue
        if clauses.at(new + 1) in UNITS:
            words[old:new] = [None] * (new - old)
        elif (
            clauses.clause(new).stop == new + 1
            or clauses.at(new + 1) in english.PLAIN
            or clauses.at(old + 1) not in UNITS
        ):
            stop = next(at for at in range(old + 1, new) if clauses.at(at) in _MARKS or at == marker.start)
            words[old], words[stop : new + 1] = clauses.words[new], [None] * (new + 1 - stop)
    return [word for word in words if word]


def _is_currency(word: str) -> bool:
    return any(unit in CURRENCIES for unit in UNITS.get(word, ()))


def about_others(clauses: Clauses, terms: Collection[str]) -> list[range]:
    """Such as "her husband is 55 and retired". A relative among the schema's `terms` is part of the case."""
    spans: list[range] = []
    for at, word in enumerate(clauses.texts):
        if (
            (word not in english.RELATIVES and (word, clauses.at(at + 1)) != ("ex", "is"))
            or word in terms
            or f"{word}s" in terms
            or (spans and at < spans[-1].stop)
        ):
            continue
        clause, sentence = clauses.clause(at), clauses.sentence(at)
        is_owned = clauses.at(at - 1) in _OWNERS or (
            clauses.at(at - 1) in ("my", "our", "")
            and any(clauses.at(one) == "i" for one in range(at, len(clauses.texts)) if one in clauses.ask)
        )
        opens = at - clause.start <= 1 or clauses.at(at - 2) in ("and", "but", "while")
        if at in clauses.ask and clauses.ask.start > 0 and len(clauses.ask) < 8:
            return []  # the question is about the relative
        if not (opens and (is_owned or (at == clause.start and at > 0))) or clauses.at(at + 1) == "of":
            continue
        stop = clause.stop
        if at - 1 <= sentence.start and is_owned:  # the relative is the sentence's subject
            owner = english.HE if clauses.at(at - 1) in english.HE else english.SHE
            back = (one for one in range(at + 1, sentence.stop) if clauses.at(one) in owner & {"he", "she"})
            stop = min(
                next(back, sentence.stop), clauses.ask.start if clauses.ask.start > at else sentence.stop
            )
        if is_owned or any(one.is_numeral for one in clauses.words[at:stop]):
            spans.append(range(at, stop))
    return spans
