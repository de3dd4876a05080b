"""What is known of one question under one schema, and the candidates that are drawn from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reticent.experts.encoder import Pointing
from reticent.experts.reading import english
from reticent.experts.reading.clauses import Clauses
from reticent.experts.reading.quantities import quantities_of
from reticent.experts.reading.terms import SchemaTerms, stems
from reticent.experts.reading.units import PER, RATES, UNITS
from reticent.experts.signals import Floats
from reticent.experts.words import NEGATIONS

# A candidate's score adds up its evidence. Its feature's name beside it gives about 2.
READ, SURE = 1.0, 1.5
NAME_WEIGHT, POINTER_WEIGHT = 2.0, 1.2

_REACH = 8  # words
_DECAY = 0.8  # for each word of content between a name and a value
_JOINS = ("and", "but", "with", "who", "while")
_NAMED = 0.5


@dataclass(frozen=True)
class Candidate:
    """A value that some words may give a feature."""

    column: int
    value: float | str | None  # None: the words deny a value, or give one that cannot be used
    at: int  # the word that it rests on, which can state only one feature
    span: range
    score: float
    doubt: str | None = None  # to be voiced if it is chosen
    is_inferred: bool = False  # as a sex from a pronoun; a stated value overrides it


class Evidence:
    """A question's words, how like the schema's terms each is, and where the pointer network points."""

    def __init__(
        self, terms: SchemaTerms, clauses: Clauses, pointing: Pointing, is_word: Callable[[str], bool]
    ) -> None:
        self._is_word = is_word
        self.terms, self.clauses, self.pointing = terms, clauses, pointing
        self.stems = stems(clauses.texts)
        self.likeness = terms.likeness(clauses.texts, pointing.similarity)
        # [words, features]: how nearly a word is one of those that name the feature.
        self.names = np.column_stack([self.likeness[:, row > 0].max(axis=1, initial=0) for row in terms.cues])
        self.topic = self.likeness[:, terms.topic].max(axis=1, initial=0)
        self.outcome = self.likeness[:, terms.outcome].max(axis=1, initial=0)
        self.quantities = quantities_of(clauses)
        self._measured = {at for one in self.quantities if not one.is_implied for at in one.span}
        self.taken: set[int] = set()  # the words that spell out a category's value

    def is_content(self, at: int) -> bool:
        word = self.clauses.texts[at]
        is_plain = (
            word in english.PLAIN
            or word in UNITS
            or word in RATES
            or word in NEGATIONS
            or at in self._measured
        )
        return word[0].isalpha() and len(word) > 1 and not is_plain

    def is_foreign(self, at: int) -> bool:
        """Whether the word is about something that the schema does not name."""
        if (
            self.clauses.quote(range(at, at + 1)).isupper()
            and self.clauses.texts[at][1:]
            and at not in self._measured
        ):
            return at not in self.taken and self.names[at].max() < _NAMED
        is_asked = at in self.clauses.ask and self.topic[at] > _NAMED
        return self.is_content(at) and at not in self.taken and self.names[at].max() < _NAMED and not is_asked

    def is_unknown(self, at: int) -> bool:
        """Whether it is no word of the dictionary, and so may be a code or a short form."""
        return not self._is_word(self.clauses.texts[at])

    def nearby(self, span: range) -> dict[int, float]:
        """The words around a value that may name its feature, each with a weight for its nearness."""
        clauses, weights = self.clauses, dict[int, float]()
        clause = clauses.clause(span.start)
        left = range(span.start - 1, max(clause.start, span.start - _REACH) - 1, -1)
        right = range(span.stop, min(clause.stop, span.stop + _REACH))
        for side in (left, right):
            weight, run = 1.0, dict[int, float]()
            for at in side:
                word = clauses.texts[at]
                if at in self._measured or (word == ":" and (side is right or run)):
                    if word == ":":  # what lies between is another field's name, or its value
                        run = {} if side is right else dict(list(run.items())[:-1] or run.items())
                    elif run and not any(
                        clauses.texts[one] in _JOINS for one in range(min(at, *run), max(at, *run))
                    ):
                        nearest = list(run)[-1]  # it may as well name that number
                        run[nearest] *= 0.8 if side is left else 0.6
                    break
                if side is right and word in UNITS and clauses.at(at - 1) in PER:
                    continue  # it is the number's period
                weight *= 0.5 if word in _JOINS else 1
                if word[0].isalpha() and (self.is_content(at) or self.names[at].max() > 0):
                    run[at] = weight * (
                        1 if at not in self.taken else 0.4 * self.taken.isdisjoint((at - 1, at + 1))
                    )
                    weight *= _DECAY if self.is_content(at) else 1
            weights |= run
        return weights

    def naming(self, weights: dict[int, float]) -> Floats:
        """[features]: how well these words name each. One word counts once for a feature."""
        if not weights:
            return np.zeros(len(self.terms.columns), np.float32)
        near = self.likeness[list(weights)] * np.array(list(weights.values()), np.float32)[:, None]
        used = np.flatnonzero(near.any(axis=0))
        each = near[:, None, used] * self.terms.cues[:, used]  # [words, features, terms]
        by_word, by_term = each.max(axis=2, initial=0).sum(axis=0), each.max(axis=0).sum(axis=1)
        return np.asarray(np.minimum(np.minimum(by_word, by_term), 1.5))

    def pointed(self, column: int, span: range) -> float:
        return float(self.pointing.affirmed[column, span.start : span.stop].sum())
