"""The pointer network's inputs: how each word of a question relates to each feature of a schema.

A word may be a cue, which names a feature, and it may give a candidate value: a number, or a category. The
network then only has to pick, for each feature, the candidate that is meant.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reticent.experts.word_embedder import WordEmbedder
from reticent.experts.words import (
    FUNCTION_WORDS,
    NEGATIONS,
    QuestionWord,
    binary_values,
    content_words,
    phrasings,
    split_words,
)
from reticent.settings.schema import Schema

Floats = NDArray[np.float32]

CHANNELS = 16
_FORMS = {word: form for form, word in enumerate((*FUNCTION_WORDS, "yes", "true", "y", "0", "1", "no"), 2)}
FORMS = len(_FORMS) + 2  # 0 pads, and 1 is any other word

_NEAR = 0.5  # the least similarity at which a word gives a candidate, or names a feature of yes or no
_CLEAR = 0.68
_OUTRANKED = 0.1
_MAX_PHRASING = 8


@dataclass(frozen=True)
class Signals:
    """The pointer network's inputs for one question."""

    channels: Floats  # [features, words, CHANNELS]
    candidates: NDArray[np.float64]  # [features, words]: a number, or a value's index; NaN for none
    forms: NDArray[np.int64]  # [words]
    vectors: Floats  # [words, width]


def word_vectors(embedder: WordEmbedder, words: Iterable[str]) -> dict[str, Floats]:
    """Numerals and function words get zeros, so that they match only themselves."""
    vectors = dict.fromkeys(sorted(words), np.zeros(embedder.width, np.float32))
    content = [word for word in vectors if word[0].isalpha() and word not in _FORMS]
    return vectors | dict(zip(content, embedder.vectors(content), strict=True))


class Lexicon:
    """The words of a schema, called terms, and how similar any other word is to each."""

    def __init__(self, embedder: WordEmbedder, terms: Sequence[str]) -> None:
        vectors = word_vectors(embedder, terms)
        self.terms, self._vectors = terms, np.stack([vectors[term] for term in terms])
        self._by_start: dict[str, set[int]] = {}  # the terms that a word with these first letters may match
        for position, term in enumerate(terms):
            for start in (term[:3], term[1:4]):
                self._by_start.setdefault(start, set()).add(position)

    def look_up(self, vectors: Mapping[str, Floats]) -> dict[str, tuple[Floats, Floats]]:
        """Each word's vector, and its similarity to each term."""
        known = {}
        for word, vector in vectors.items():
            similarity = np.maximum(self._vectors @ vector, 0)
            for position in self._by_start.get(word[:3], ()):
                if word == (term := self.terms[position]):
                    similarity[position] = 1
                elif word not in _FORMS and term not in _FORMS and _share_a_stem(word, term):
                    similarity[position] = min(0.95, 0.6 + similarity[position] / 2)
            known[word] = vector, similarity
        return known


def _share_a_stem(word: str, term: str) -> bool:
    """Columns and codes are often cut short, as `crit` is, or carry a letter in front, as `pdays` does."""
    if not (word.isalpha() and term.isalpha()):
        return False
    return (
        (len(term) >= 3 and word.startswith(term))
        or (len(word) >= 4 and term.startswith(word))
        or (len(word) >= 4 and term[1:] == word)
    )


class Matcher:
    """Computes a question's `Signals` for one schema. Nothing in it is trained."""

    def __init__(self, schema: Schema, embedder: WordEmbedder) -> None:
        self.features = features = list(schema.features.values())
        self.binary = np.array([binary_values(feature) is not None for feature in features])
        self.numeric = np.array([feature.type != "category" for feature in features])
        self._bounds = np.array([feature.range or (np.nan, np.nan) for feature in features])
        terms: dict[str, int] = {}

        def index(words: Sequence[str]) -> list[int]:
            return [terms.setdefault(word, len(terms)) for word in words]

        names = [index(content_words(name) or ["?"]) for name in schema.features]
        cues = [
            name + index(content_words(feature.description))
            for name, feature in zip(names, features, strict=True)
        ]
        about = f"{schema.name} {schema.description} {schema.label.name} {schema.label.description}"
        index([word for word in content_words(about) if len(word) > 2])
        # Each phrasing of each value: its feature, the value's index, and its terms.
        entries = [
            (column, position, index(words[:_MAX_PHRASING]))
            for column, feature in enumerate(features)
            for position, value in enumerate(() if self.binary[column] else feature.values)
            for phrasing in phrasings(feature, value)
            if (words := [word.text for word in split_words(phrasing) if word.text not in ".,"])
        ]
        self.lexicon = Lexicon(embedder, list(terms))
        self._columns, self._values = (np.array([one[i] for one in entries], int) for i in (0, 1))
        self._phrasings = _padded([one[2] for one in entries])
        self._names, self._cues = _padded(names), _padded(cues)

    def signals(self, words: Sequence[QuestionWord], known: dict[str, tuple[Floats, Floats]]) -> Signals:
        """`known` holds every word, as the lexicon gave it."""
        # The last column is what padding, at index -1, finds.
        similarity = np.zeros((len(words), len(self.lexicon.terms) + 1), np.float32)
        similarity[:, :-1] = [known[word.text][1] for word in words]
        cue, name = similarity[:, self._cues].max(axis=2).T, similarity[:, self._names].max(axis=2).T
        match, candidates = self._categories(similarity)
        numbers = np.array([word.number for word in words], np.float64)
        within = (self._bounds[:, :1] <= numbers) & (numbers <= self._bounds[:, 1:])
        candidates[self.numeric] = numbers
        candidates[self.binary] = np.where(cue[self.binary] >= _NEAR, 0, np.nan)
        rival = _best_other(cue)
        channels = np.empty((*cue.shape, CHANNELS), np.float32)
        for position, channel in enumerate(
            (
                *(_contrast(one) for one in (cue, name, rival, _best_other(name), match, _best_other(match))),
                2 * (cue - rival),
                within,
                ~np.isnan(candidates),
                self.numeric[:, None],
                self.binary[:, None],
                *([word.kind == kind for word in words] for kind in ("cardinal", "ordinal", "implied")),
                numbers % 1 > 0,
                [word.text in NEGATIONS for word in words],
            )
        ):
            channels[:, :, position] = channel
        return Signals(
            channels,
            candidates,
            forms=np.array([_FORMS.get(word.text, 1) for word in words]),
            vectors=np.stack([known[word.text][0] for word in words]),
        )

    def _categories(self, similarity: Floats) -> tuple[Floats, NDArray[np.float64]]:
        """[features, words] twice: how well the best phrasing over each word fits, and its value."""
        count = len(similarity)
        match = np.zeros((len(self.features), count), np.float32)
        candidates = np.full(match.shape, np.nan)
        if not len(self._phrasings):
            return match, candidates
        real, longest = self._phrasings >= 0, self._phrasings.shape[1]
        ahead = np.arange(count)[:, None, None] + np.arange(longest)
        padded = np.concatenate([similarity, np.zeros((longest, similarity.shape[1]), np.float32)])
        aligned = padded[ahead, self._phrasings]  # [first word, phrasing, term]
        lengths, weakest = real.sum(axis=1), np.where(real, aligned, 1).min(axis=2)
        fit = aligned.sum(axis=2) / lengths * (weakest >= _NEAR)
        # "less proper" is not "proper": a longer phrasing that matches in full wins the shared words.
        starts = np.stack([fit, fit * (1 + 0.25 * (lengths - 1) * (weakest >= _CLEAR))])
        fits, ranks = spread = np.zeros_like(starts)
        for offset in range(min(longest, count)):
            spread[:, offset:] = np.maximum(spread[:, offset:], starts[:, : count - offset] * real[:, offset])
        for column in np.unique(self._columns):
            own = np.flatnonzero(self._columns == column)
            best = own[ranks[:, own].argmax(axis=1)]
            match[column] = fits[np.arange(count), best]
            # In "seems high", the first word is a poor fit for "very high" only because the second is "high".
            rank, value = ranks[np.arange(count), best], self._values[best]
            gap = np.diff(rank) * (np.diff(value) != 0)
            match[column, :-1][gap > _OUTRANKED] = match[column, 1:][gap < -_OUTRANKED] = 0
            candidates[column] = np.where(match[column] > 0, value, np.nan)
        return match, candidates


def _padded(rows: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    width = max(map(len, rows), default=1)
    return np.array([[*row, *[-1] * (width - len(row))] for row in rows], np.int64)


def _best_other(scores: Floats) -> Floats:
    """[features, words]: for each feature, the best score of any other."""
    second, first = np.sort(np.concatenate([scores, np.zeros_like(scores[:1])]), axis=0)[-2:]
    return np.asarray(np.where(scores >= first, second, first))


def _contrast(similarity: Floats) -> Floats:
    """Unrelated words have a similarity of about 0.3."""
    return np.asarray(3 * np.maximum(similarity - np.float32(0.3), 0))
