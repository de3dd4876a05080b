"""Candidates for features that a question states by naming them, or by denying them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from reticent.experts.reading import english
from reticent.experts.reading.categories import in_context
from reticent.experts.reading.evidence import READ, SURE, Candidate, Evidence
from reticent.experts.reading.terms import stems
from reticent.experts.words import NEGATIONS


def named_or_denied(evidence: Evidence) -> list[Candidate]:
    """For features of yes or no. Marks the words of those that are surely named as taken."""
    named = [
        found
        for place, column in enumerate(evidence.terms.columns)
        for clause in (evidence.clauses.all() if column.answers else ())
        if (found := _named(evidence, place, clause))
    ]
    # In "credit card", "card" does not also state a feature that is called `card`.
    named = [
        one
        for one in named
        if not any(one.at in other.span and other.score > one.score + 0.5 for other in named)
    ]
    evidence.taken |= {one.at for one in named if one.score >= SURE}
    return [_answered(evidence, one) for one in named]


def _named(evidence: Evidence, place: int, clause: range) -> Candidate | None:
    """The words of the clause that name the feature, with no value yet."""
    terms, clauses, pointing = evidence.terms, evidence.clauses, evidence.pointing
    words = [
        at
        for at in clause
        if evidence.names[at, place] > 0.3 and at not in evidence.taken and clauses.texts[at] not in NEGATIONS
    ]
    if not (own := [at for at in words if not (at in clauses.ask and evidence.topic[at] > 0.7)]):
        return None
    at = max(own, key=lambda one: (evidence.likeness[one] * terms.cues[place]).max())
    near = [one for one in words if abs(one - at) <= 3]
    best = evidence.likeness[near].max(axis=0)
    covered = max(_coverage(evidence, place, title, best) for title in terms.columns[place].titles)
    pointed = float((pointing.affirmed[place, near] + pointing.denied[place, near]).sum())
    start, stop = at, at + 1
    while start - 1 in near:
        start -= 1
    while stop in near:
        stop += 1
    score = 2.2 * covered + 0.8 * pointed + 0.6 * (clauses.at(start - 1) == "never")
    if covered < 0.6 and any(evidence.is_foreign(one) for one in clause if abs(one - at) <= 2):
        score = min(score, SURE - 0.1)  # half of its name, as part of something else
    return Candidate(place, None, at, range(start, stop), score)


def _answered(evidence: Evidence, named: Candidate) -> Candidate:
    clauses, span, answers = evidence.clauses, named.span, evidence.terms.columns[named.column].answers
    assert answers is not None
    if (reply := _reply(evidence, span)) is not None:
        value = answers[clauses.at(reply) in english.NO]
        return replace(named, value=value, span=range(span.start, reply + 1), score=named.score + 1)
    found = in_context(evidence, replace(named, value=answers[0]))
    # A denial that the rules did not reach, as in "no cat, dog or bird", or a field with some other reply.
    clause = clauses.clause(named.at)
    is_listed = {"or", "nor"} & set(clauses.texts[clause.start : clause.stop])
    is_denied = evidence.pointing.denied[named.column, span.start : span.stop].sum() > 0.8
    reach = clauses.sentence(named.at) if is_listed else clause if is_denied else range(0)
    if found.value == answers[0] and (clauses.at(span.stop) == ":" or clauses.has(english.DENIALS, reach)):
        return replace(found, score=min(named.score, READ))
    return found


def _reply(evidence: Evidence, span: range) -> int | None:
    """The yes or no of a field, as in "pets: no" and "pets no garden yes", but not "pets no garden"."""
    clauses = evidence.clauses
    at = span.stop + (clauses.at(span.stop) in (":", "?", "is"))
    if clauses.at(at) not in english.YES | english.NO:
        return None
    stop = clauses.clause(at).stop
    is_last = stop == at + 1
    is_plain = clauses.at(span.stop) == ":" or clauses.at(at) in ("yes", "y", "n", "true", "false")
    more_fields = clauses.at(stop - 1) in ("yes", "no") or (
        at + 2 < stop and clauses.words[at + 2].is_numeral
    )
    return at if is_last or is_plain or (clauses.at(at) == "no" and more_fields) else None


def _coverage(evidence: Evidence, place: int, title: Sequence[str], best: Sequence[float]) -> float:
    """The share of a name that is there, less if other features' names have the same words."""
    terms = evidence.terms
    places = [terms.places[word] for word in title if word in terms.places]
    by_stem = {
        stems([terms.terms[one]])[0]: terms.cues[place, one]
        for one in np.flatnonzero(terms.cues[place]).tolist()
    }
    weights = np.array([by_stem.get(stems([terms.terms[one]])[0], 0) for one in places])
    there = float(weights @ np.array([best[one] for one in places]))
    return there / max(float(weights.sum()), 0.85) * min(1, 0.3 + there)


def denied_outright(evidence: Evidence, stated: Sequence[Candidate]) -> Iterator[Candidate]:
    """Denying a feature's name, as in "no insurance", gives its value `none` or `never`, if any."""
    clauses = evidence.clauses
    for place, column in enumerate(evidence.terms.columns):
        values = [value for value in column.feature.values if value.lower() in ("none", "never", "no")]
        if not values or column.answers:
            continue
        for at in np.flatnonzero(evidence.names[:, place] > 0.6).tolist():
            span, clause = range(at, at + 1), clauses.clause(at)
            denial = clauses.before(span, english.DENIALS, evidence.taken)
            is_more = clauses.has(english.ENDINGS, clause) or clauses.has(english.UNKNOWN, clause)
            if denial and not is_more and not any(one.column == place and one.at in clause for one in stated):
                score = 2 * float(evidence.naming({at: 1})[place])
                yield Candidate(place, values[0], at, range(denial.start, at + 1), score, is_inferred=True)
