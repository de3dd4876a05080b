"""Candidates for a category whose value is spelt out, and what a denial or a hedge makes of one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from reticent.experts.reading import english
from reticent.experts.reading.evidence import NAME_WEIGHT, POINTER_WEIGHT, SURE, Candidate, Evidence
from reticent.experts.reading.terms import Phrasing
from reticent.experts.reading.units import UNITS

_SKIPPED = ("a", "an", "the", "her", "his", "their", "my", "/", "per", "of", "to")
_HEDGES = (*english.NOT_YET, *((word,) for word in sorted(english.HEDGES)))
_COMMON = english.PLAIN | {
    "more",
    "less",
    "none",
    "never",
    "new",
    "good",
    "bad",
    "usual",
    "own",
    "full",
    "part",
}


def spelt_out(evidence: Evidence) -> list[Candidate]:
    """Values in the schema's own words. Marks their words as taken."""
    matches = _matches(evidence)
    evidence.taken |= {
        at for phrasing, span, _ in matches if not _is_weak(evidence, phrasing, span) for at in span
    }
    found = []
    for phrasing, span, quality in matches:
        place, clauses = phrasing.column, evidence.clauses
        named = float(evidence.naming(evidence.nearby(span))[place])
        is_alone = len(clauses.clause(span.start)) == len(span)
        base = (
            (0.3 + 0.9 * is_alone)
            if _is_weak(evidence, phrasing, span)
            else 1.8 * quality + 0.5 * (len(span) > 1)
        )
        score = base + NAME_WEIGHT * min(named, 1) + POINTER_WEIGHT * evidence.pointed(place, span)
        at = next((one for one in span if clauses.words[one].is_numeral), span.start)
        found.append(in_context(evidence, Candidate(place, phrasing.value, at, span, score)))
    return found


def _matches(evidence: Evidence) -> list[tuple[Phrasing, range, float]]:
    """Of phrasings that share a word, the longest and then the most exact, for any number of features."""
    found = []
    for at, word in enumerate(evidence.clauses.texts):
        if evidence.clauses.is_contracted(at) or _is_no_title(evidence, at):
            continue
        for phrasing in evidence.terms.phrasings:
            if phrasing.words[0][0] == word[0] or len(phrasing.words) == 1 or word in ("not", "no", "non"):
                found += _match(evidence, phrasing, at)
    kept, ranks = [], dict[int, tuple[range, float]]()
    for phrasing, span, quality in sorted(found, key=lambda one: (-len(one[1]), -one[2])):
        if all(ranks.get(at, (span, quality)) == (span, quality) for at in span):
            ranks |= dict.fromkeys(span, (span, quality))
            kept.append((phrasing, span, quality))
    return kept


def _is_no_title(evidence: Evidence, at: int) -> bool:
    """Whether a word that is spelt like a title is a verb or an acronym, as in "miss it" and "has MS"."""
    clauses, word = evidence.clauses, evidence.clauses.texts[at]
    if word not in ("miss", "ms", "mr") or not any(one.sexes for one in evidence.terms.columns):
        return False
    is_value = any(word == value.lower() for one in evidence.terms.columns for value in one.feature.values)
    return not is_value and not clauses.quote(range(at, at + 1)).istitle()


def _match(evidence: Evidence, phrasing: Phrasing, start: int) -> list[tuple[Phrasing, range, float]]:
    clauses, at, quality = evidence.clauses, start, 1.0
    for term, stem in zip(phrasing.words, phrasing.stems, strict=True):
        while at > start and clauses.at(at) in _SKIPPED and clauses.at(at) != term:
            at += 1
        if at > start and term in _SKIPPED and clauses.at(at) != term:
            continue
        word, place = clauses.at(at), evidence.terms.places.get(term)
        if not word:
            return []
        if word != term and word in english.PLAIN and len(phrasing.words) == 1 and word.endswith("ly"):
            return []  # "usually" is not `usual`
        if word == term or (len(phrasing.words) > 1 and {word, term} <= {"no", "not", "non"}):
            pass
        elif evidence.stems[at] == stem or (at > start and term in UNITS and UNITS.get(word) == UNITS[term]):
            quality *= 0.95
        elif any(word in group and term in group for group in english.SYNONYMS):
            quality *= 0.85
        elif place is not None and len(term) > 2 and word.startswith(term):
            # A code that was cut short, as `crit` is.
            is_alike = (
                evidence.pointing.similarity[at, place] >= 0.85
                or evidence.pointing.affirmed[phrasing.column, at] > 0.9
            )
            if len(phrasing.words) == 1 and (word in evidence.terms.places or not is_alike):
                return []
            quality *= 0.9
        else:
            return []
        at += 1
    return [(phrasing, range(start, at), quality)]


def _is_weak(evidence: Evidence, phrasing: Phrasing, span: range) -> bool:
    """Whether the words may well be there for another reason, as "may", "other" and "2 years" may."""
    clauses, column = evidence.clauses, evidence.terms.columns[phrasing.column]
    words = clauses.texts[span.start : span.stop]
    if clauses.words[span.start].is_numeral:
        return True
    is_name = clauses.quote(span).isupper() or (
        words[0] in _COMMON
        and clauses.quote(span).istitle()
        and span.start > clauses.sentence(span.start).start
    )
    if column.sexes or len(span) > 1 or (is_name and len(words[0]) > 1):
        return False
    names_another = np.delete(evidence.names[span.start], phrasing.column).max(initial=0) == 1
    is_asked = span.start in clauses.ask and evidence.outcome[span.start] == 1
    if (
        span.start
        and clauses.words[span.start - 1].number in range(2, 10)
        and words[0] == f"{phrasing.words[0]}s"
    ):
        return True  # they are counted, as in "2 cars"
    is_key = clauses.at(span.stop) == ":" and clauses.at(span.stop + 1) not in english.YES | english.NO
    return words[0] in _COMMON or len(words[0]) == 1 or bool(names_another or is_asked or is_key)


def in_context(evidence: Evidence, found: Candidate) -> Candidate:
    """Applies a denial or a hedge that governs the words."""
    clauses, column, span = evidence.clauses, evidence.terms.columns[found.column], found.span
    others = evidence.taken - set(span)
    unknown = clauses.before(span, english.UNKNOWN, others) or clauses.after(span, english.UNKNOWN)
    ended = clauses.before(span, english.ENDINGS, others)
    denial = (
        unknown
        or ended
        or clauses.before(span, english.DENIALS, others)
        or clauses.after(span, english.LATER_DENIALS)
        or clauses.after(span, (("no",), ("n",), ("false",), ("not",), ("none",), ("0",), ("never",)))
    )
    if denial is None or (column.sexes and not unknown and denial.stop < span.start - 1):
        hedge = clauses.before(span, _HEDGES, others)
        if hedge is None:
            return found
        said = clauses.quote(range(hedge.start, span.stop))
        return replace(found, doubt=f'"{said}" is not certain; {column.name} was taken as {found.value}.')
    whole = range(min(span.start, denial.start), max(span.stop, denial.stop))
    said, rest = clauses.quote(whole), [value for value in column.feature.values if value != found.value]
    if unknown:
        return replace(found, value=None, span=whole, doubt=None)
    opposites = {
        one.value
        for one in evidence.terms.phrasings
        if one.column == found.column and one.words[0] in ("no", "not", "non", "never") and not ended
        if list(one.stems[1:]) == evidence.stems[span.start : span.stop]
    }
    if column.answers and found.value in column.answers:
        return replace(found, value=column.answers[found.value == column.answers[0]], span=whole)
    if len(rest) == 1 or len(opposites) == 1:
        return replace(
            found, value=opposites.pop() if len(opposites) == 1 else rest[0], span=whole, is_inferred=True
        )
    return replace(found, value=None, span=whole, doubt=f'"{said}" does not say what {column.name} is.')


def from_nouns(evidence: Evidence, chosen: Mapping[int, Candidate]) -> dict[int, Candidate]:
    """The sex that a word such as "widow" implies. The word may state another feature as well."""
    return {
        place: Candidate(place, column.sexes[word in english.SHE_NOUNS], at, range(at, at + 1), SURE)
        for place, column in enumerate(evidence.terms.columns)
        if column.sexes and place not in chosen
        for at, word in enumerate(evidence.clauses.texts)
        if word in english.HE_NOUNS or word in english.SHE_NOUNS
    }


def from_pronouns(evidence: Evidence) -> Iterator[Candidate]:
    for place, column in enumerate(evidence.terms.columns):
        for at, word in enumerate(evidence.clauses.texts if column.sexes else ()):
            if column.sexes and word in english.HE | english.SHE:
                value = column.sexes[word in english.SHE]
                score = SURE + 0.05 * (word in ("he", "she")) + 0.02 * (at in evidence.clauses.ask)
                yield Candidate(place, value, at, range(at, at + 1), score, is_inferred=True)
