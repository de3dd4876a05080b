"""Guesses a category's value from words that are near it in meaning, such as "motorbike"."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reticent.experts.reading import english
from reticent.experts.reading.categories import in_context
from reticent.experts.reading.evidence import READ, SURE, Candidate, Evidence
from reticent.experts.signals import Floats

_RELATED, _ALIKE, _LIKELY, _CLEAR = 0.45, 0.5, 0.6, 0.7  # similarities of two phrases
_LEAST_MARGIN, _MARGIN = 0.04, 0.15  # by which a guess leads the feature's other values, and a sure one
_SHORT = 4  # words, in a clause that is only an item of a list
_MAX_GUESSES = 96


def with_modifier(evidence: Evidence, found: Candidate, spare: Sequence[int]) -> Candidate:
    """A word beside a value may make another value of it, as in "sweet potato" and "potato"."""
    terms, span, clauses = evidence.terms, found.span, evidence.clauses
    own = [at for at, one in enumerate(terms.phrasings) if one.column == found.column]
    column = terms.columns[found.column]
    beside = [at for at in (span.start - 1, span.stop) if at in spare and at in clauses.clause(span.start)]
    if len(span) > 1 or not (own and beside) or column.sexes or column.answers or column.bins or found.doubt:
        return found
    whole = range(min(span.start, *beside), max(span.start, *beside) + 1)
    (vector,) = terms.embedder.vectors([" ".join(clauses.texts[whole.start : whole.stop])])
    similarity = terms.phrasing_vectors[own] @ vector
    best = terms.phrasings[own[int(similarity.argmax())]]
    if best.value == found.value or similarity.max() < _CLEAR:
        return found
    return replace(found, value=best.value, span=whole, score=READ)


def by_meaning(
    evidence: Evidence, spare: Sequence[int], unread: set[int]
) -> tuple[list[Candidate], dict[int, Floats]]:
    """Guesses for `unread` features from `spare` words, and each word's nearness to every phrasing."""
    terms, clauses, free = evidence.terms, evidence.clauses, set(spare)
    owners = np.array([one.column for one in terms.phrasings])
    wanted = np.isin(owners, list(unread))
    if not wanted.any():
        return [], {}
    spans = [
        range(at, stop)
        for at in spare
        for stop in range(at + 1, min(at + 4, clauses.clause(at).stop) + 1)
        if stop - 1 in free
        and all(one in free or clauses.texts[one] in english.PLAIN for one in range(at, stop))
    ]
    spans = sorted(spans, key=len)[:_MAX_GUESSES]
    vectors = terms.embedder.vectors([" ".join(clauses.texts[one.start : one.stop]) for one in spans])
    found, nearness = [], dict[int, Floats]()
    for span, similarity in zip(spans, vectors @ terms.phrasing_vectors.T, strict=True):
        for at in span:
            nearness[at] = np.maximum(nearness.get(at, 0), similarity)
        naming = evidence.naming(evidence.nearby(span))
        pointed = evidence.pointing.affirmed[:, span.start : span.stop].sum(axis=1)
        support = 0.2 * np.minimum(naming, 1) + 0.1 * pointed
        best = int((similarity + support[owners]).argmax())
        phrasing, alike = terms.phrasings[best], float(similarity[best])
        if (
            not wanted[best]
            or alike + support[phrasing.column] < _ALIKE
            or terms.columns[phrasing.column].sexes
        ):
            continue
        rivals = [one.column == phrasing.column and one.value != phrasing.value for one in terms.phrasings]
        margin = alike - similarity[rivals].max(initial=0)
        is_relative = clauses.texts[span.start] in english.RELATIVES
        if margin < _LEAST_MARGIN or alike < (_CLEAR if is_relative else _RELATED):
            continue
        is_apart = len(clauses.clause(span.start)) <= _SHORT or clauses.at(span.start - 1) == ":"
        if alike < _LIKELY and not is_apart and clauses.clause(span.start) != clauses.ask:
            continue
        is_clear = alike + support[phrasing.column] >= _CLEAR and margin >= _MARGIN
        # A part of a value's own words, as an item by itself.
        is_clear |= (
            len(clauses.clause(span.start)) == 1
            and clauses.texts[span.start] in phrasing.words
            and margin >= _MARGIN
        )
        score = (SURE if is_clear else READ) + (alike + support[phrasing.column]) / 3
        candidate = Candidate(phrasing.column, phrasing.value, span.start, span, float(score))
        found.append(in_context(evidence, candidate))
    return found, nearness
