"""Reads one question as a row: weighs the candidates, and gives each word to at most one feature."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from reticent.experts.encoder import ExpertEncoder
from reticent.experts.reading import categories, doubts, english, guesses, yes_or_no
from reticent.experts.reading.asides import label_of
from reticent.experts.reading.asking import is_reworded, other_question
from reticent.experts.reading.clauses import Clauses
from reticent.experts.reading.corrections import about_others, corrected
from reticent.experts.reading.evidence import READ, SURE, Candidate, Evidence
from reticent.experts.reading.numbers import fits, number_candidates
from reticent.experts.reading.quantities import Quantity
from reticent.experts.reading.result import Doubt, Reading
from reticent.experts.reading.spelling import Speller
from reticent.experts.reading.terms import SchemaTerms
from reticent.experts.signals import word_vectors
from reticent.experts.word_embedder import WordEmbedder
from reticent.experts.words import split_words, tidy

_ON_TOPIC = 0.65
_MARKERS = (
    *english.CORRECTIONS,
    *english.FOLLOW_UPS,
    *english.UNKNOWN,
    *english.DENIALS,
    *english.CONFIRMATIONS,
)


class QuestionReader:
    """Reads rows of one schema out of questions. It keeps nothing of a question, so threads can share it."""

    def __init__(self, encoder: ExpertEncoder, embedder: WordEmbedder) -> None:
        self.schema, self._encoder, self._embedder = encoder.schema, encoder, embedder
        self.terms = SchemaTerms(encoder.schema, encoder.matcher.lexicon.terms, embedder)
        self._speller = Speller(self.terms)

    def read(self, question: str, expected: Collection[str] = (), *, follows: bool = False) -> Reading:
        """`expected` are features that were asked back for. A turn that `follows` one need ask nothing."""
        text = tidy(question)
        whole = Clauses(text, corrected(Clauses(text, self._speller.mend(text, split_words(text)))))
        others = about_others(whole, self.terms.places)
        masked = {at for span in others for at in span if whole.texts[at] not in (".", "?")}
        if not (words := [word for at, word in enumerate(whole.words) if at not in masked]):
            return Reading(dict.fromkeys(self.schema.features))
        pointing = self._encoder.point(words, word_vectors(self._embedder, {word.text for word in words}))
        evidence = Evidence(self.terms, Clauses(text, words), pointing, self._speller.is_word)

        candidates, quantities = _candidates(evidence, expected)
        chosen, rivals, nearness = _with_guesses(evidence, _assign(candidates), candidates, quantities)
        used = _used(evidence, chosen, candidates)
        other = other_question(evidence, used, len(chosen))
        found = [
            *([other] if other and (other.withholds or not follows) else []),
            *_of_people(whole, others),
            *doubts.of_choices(evidence, chosen, [*candidates, *rivals]),
            *doubts.of_numbers(evidence, quantities, chosen, used),
            *doubts.of_words(evidence, chosen, used, _spare(evidence, used), nearness),
        ]
        read = {self.terms.columns[place].name: one for place, one in sorted(chosen.items())}
        return Reading(
            dict.fromkeys(self.schema.features) | {name: one.value for name, one in read.items()},
            {name: evidence.clauses.quote(one.span) for name, one in read.items() if one.value is not None},
            tuple(dict.fromkeys(found)),
            on_topic=bool(pointing.similarity[:, self.terms.subject].max(initial=0) >= _ON_TOPIC),
            off_topic=other is not None,
            is_reworded=is_reworded(evidence, used),
            retracted=frozenset(name for name, one in read.items() if one.value is None),
        )


def _candidates(evidence: Evidence, expected: Collection[str]) -> tuple[list[Candidate], list[Quantity]]:
    """All of them, and the numbers that are not just part of a category's value."""
    found = categories.spelt_out(evidence)
    found += [*yes_or_no.named_or_denied(evidence), *categories.from_pronouns(evidence)]
    found += list(yes_or_no.denied_outright(evidence, found))
    inside = {at for one in found if one.score >= READ for at in one.span if at != one.at}
    inside |= {at - 1 for at in evidence.taken if evidence.clauses.at(at - 1) in ("a", "an")}  # "a day pass"
    quantities = [one for one in evidence.quantities if one.at not in inside or one.is_implied]
    found += [candidate for one in quantities for candidate in number_candidates(evidence, one)]
    return _last_words(evidence, _replies(evidence, found, quantities, expected)), quantities


def _with_guesses(
    evidence: Evidence,
    chosen: dict[int, Candidate],
    candidates: Sequence[Candidate],
    quantities: Sequence[Quantity],
) -> tuple[dict[int, Candidate], list[Candidate], dict[int, float]]:
    """Adds guesses from the spare words. Also gives their rivals, and how near each is to what is unread."""
    used = _used(evidence, chosen, candidates)
    labels = {label_of(evidence, one) for one in quantities if one.at not in used and not one.is_implied}
    spare = [at for at in _spare(evidence, used) if at not in labels and evidence.names[at].max() < 1]
    chosen = {place: guesses.with_modifier(evidence, one, spare) for place, one in chosen.items()}
    unread = set(range(len(evidence.terms.columns))) - {
        at for at, one in chosen.items() if one.value is not None
    }
    guessed, nearness = guesses.by_meaning(evidence, spare, unread)
    for guess in sorted(guessed, key=lambda one: (one.value is None, -one.score)):
        if guess.column in unread and not any(set(guess.span) & set(one.span) for one in chosen.values()):
            chosen[guess.column] = guess
            unread.remove(guess.column)
    still_unread = [one.column in unread for one in evidence.terms.phrasings]
    nearest = {at: float(row[still_unread].max(initial=0)) for at, row in nearness.items()}
    # A guess beside the one that was taken is the rest of its name, as "phone" is in "cell phone".
    rivals = [
        one for one in guessed if one.column in chosen and not _touch(one.span, chosen[one.column].span)
    ]
    return chosen | categories.from_nouns(evidence, chosen), rivals, nearest


def _touch(first: range, second: range) -> bool:
    return first.start <= second.stop and second.start <= first.stop


def _of_people(clauses: Clauses, others: Sequence[range]) -> list[Doubt]:
    if not others and {"he", "she"} <= set(clauses.texts):
        return [Doubt('The question has both "he" and "she", so it may mix two people.')]
    return [
        Doubt(f'"{clauses.quote(one).rstrip(".")}" is about someone else, and was left out.')
        for one in others
    ]


def _replies(
    evidence: Evidence, candidates: list[Candidate], quantities: Sequence[Quantity], expected: Collection[str]
) -> list[Candidate]:
    """A short reply, such as "54" or "no", is about what was asked back."""
    columns, clauses = evidence.terms.columns, evidence.clauses
    places = [place for place, column in enumerate(columns) if column.name in expected]
    if not places:
        return candidates
    found = [replace(one, score=one.score + READ) if one.column in places else one for one in candidates]
    said = [at for at, word in enumerate(clauses.texts) if word[0].isalnum()]
    for place in places:
        column = columns[place]
        if (
            column.answers
            and len(places) == len(said) == 1
            and clauses.texts[said[0]] in english.YES | english.NO
        ):
            value = column.answers[clauses.texts[said[0]] in english.NO]
            found.append(Candidate(place, value, said[0], range(said[0], said[0] + 1), SURE))
        for one in quantities:
            is_alone = one.is_bare and not one.is_implied and not evidence.nearby(one.span)
            if is_alone and column.takes_numbers and fits(column, one):
                found.append(Candidate(place, column.value_for(one.number), one.at, one.span, 2 * SURE))
    return found


def _last_words(evidence: Evidence, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Lowers what a later correction replaces, and what is only denied or inferred beside a stated value."""
    clauses = evidence.clauses
    best: dict[int, Candidate] = {}
    for one in sorted(candidates, key=lambda one: one.score):
        best[one.at] = one
    firm = [
        one for one in best.values() if one.value is not None and one.score >= SURE and not one.is_inferred
    ]
    settled, corrected_at = {one.column for one in firm}, dict[int, int]()
    for marker in clauses.find(english.CORRECTIONS):
        later = [one for one in firm if 0 <= one.span.start - marker.stop <= 5]
        if first := min(later, key=lambda one: one.at, default=None):
            corrected_at[first.column] = marker.start
    return [
        replace(one, score=min(one.score, READ) - 0.01, is_inferred=True)
        if one.at < corrected_at.get(one.column, 0)
        or (one.column in settled and (one.is_inferred or (one.value is None and best[one.at] is one)))
        else one
        for one in candidates
    ]


def _assign(candidates: Iterable[Candidate]) -> dict[int, Candidate]:
    """The choice with the most evidence in all, in which no feature and no word is used twice."""
    best = {
        (one.column, one.at): one
        for one in sorted(candidates, key=lambda one: one.score)
        if one.score >= READ
    }
    columns, anchors = (sorted({key[side] for key in best}) for side in (0, 1))
    rows, places = ({key: at for at, key in enumerate(keys)} for keys in (columns, anchors))
    gains = np.zeros((len(columns), len(anchors)))
    for (column, at), one in best.items():
        gains[rows[column], places[at]] = one.score - 0.8 * READ
    pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    return {columns[row]: best[columns[row], anchors[at]] for row, at in pairs if gains[row, at]}


def _used(evidence: Evidence, chosen: dict[int, Candidate], candidates: Sequence[Candidate]) -> set[int]:
    """The words that give, repeat, deny, rival or name a feature that was read."""
    used = {at for one in chosen.values() for at in one.span}
    for one in candidates:
        if (held := chosen.get(one.column)) and one.score >= 0.9 * READ:
            is_accounted_for = (
                one.is_inferred or one.value in (None, held.value) or doubts.is_rival(one, held)
            )
            if is_accounted_for or not evidence.clauses.words[one.at].is_numeral:
                used |= set(one.span)
    for place, one in chosen.items():
        used |= {at for at in evidence.clauses.clause(one.at) if evidence.names[at, place] >= 0.5}
    return used


def _spare(evidence: Evidence, used: set[int]) -> list[int]:
    """The words of content that nothing explains."""
    clauses = evidence.clauses
    markers = {at for span in clauses.find(tuple(sorted(_MARKERS, key=len, reverse=True))) for at in span}
    return [
        at
        for at in range(len(clauses.texts))
        if evidence.is_content(at) and at not in used and at not in markers
        if evidence.topic[at] < (0.4 if at in clauses.ask else 0.9)
        or (at not in clauses.ask and evidence.names[at].max() == 1)
    ]
