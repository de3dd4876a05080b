"""What a schema's own words say: how each feature and value is named, and what the schema is about."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import Stemmer

from reticent.experts.reading import english
from reticent.experts.reading.units import RATES, UNITS, Unit, dimension, unit_of
from reticent.experts.signals import Floats
from reticent.experts.word_embedder import WordEmbedder
from reticent.experts.words import MEN, WOMEN, content_words, phrasings, split_words, yes_and_no
from reticent.normalization import fold
from reticent.settings.schema import Feature, Schema

_UNRELATED, _SAME = 0.45, 0.9  # similarities of two words
_DESCRIBED = 0.85  # the weight of a description's word, beside one of the name
_NUMBER = r"([0-9]+(?:\.[0-9]+)?)"


def stems(words: Sequence[str]) -> list[str]:
    """A stemmer is not safe to share between threads."""
    return list(Stemmer.Stemmer("english", 0).stemWords(words))


@dataclass(frozen=True)
class Column:
    """A feature, with what its words say of how it is stated."""

    name: str
    feature: Feature
    unit: Unit
    is_age: bool
    answers: tuple[str, str] | None  # its yes and its no
    sexes: tuple[str, str] | None  # its values for a man and for a woman
    bins: dict[str, tuple[float, float]]  # its values that stand for numbers, such as 3 or 30-39
    titles: tuple[tuple[str, ...], ...]  # the words of its name, then of each alternative in its description

    @classmethod
    def of(cls, name: str, feature: Feature) -> "Column":
        parts = (name, *re.split(r" or |[,;(]", feature.description))
        titles = tuple(tuple(words) for part in parts if (words := content_words(part))) or (("?",),)
        unit, spellings = unit_of(name, feature), {fold(value): value for value in feature.values}
        answers = (
            (spellings["yes"], spellings["no"]) if spellings.keys() >= {"yes", "no"} else yes_and_no(feature)
        )
        is_age = feature.type != "date" and ("age" in titles[0] or titles[-1][0] == "age")
        men, women = (
            [value for value in feature.values if words[-1] in phrasings(feature, value)]
            for words in (MEN, WOMEN)
        )
        return cls(
            name,
            feature,
            Unit(unit.base or "year") if is_age else unit,
            is_age,
            answers,
            (men[0], women[0]) if men and women else None,
            {} if answers else {value: span for value in feature.values if (span := _bin(value))},
            titles,
        )

    @property
    def takes_numbers(self) -> bool:
        return bool(self.feature.range or self.bins)

    @property
    def is_money(self) -> bool:
        return dimension(self.unit.base) == "[money]"

    @property
    def is_count(self) -> bool:
        words = f"{self.name} {self.feature.description}".lower().replace("_", " ")
        return self.unit.base is None and bool(re.search(r"\b(number of|count|how many)\b", words))

    def value_for(self, number: float) -> float | str | None:
        """None if the feature cannot have it."""
        if self.feature.range:
            return number if self.feature.range[0] <= number <= self.feature.range[1] else None
        return next((value for value, (low, high) in self.bins.items() if low <= number <= high), None)


def _bin(value: str) -> tuple[float, float] | None:
    if match := re.fullmatch(rf"\[?{_NUMBER}(?: ?(?:-|to) ?{_NUMBER})?(\+|\))?", value):
        high = np.inf if match[3] == "+" else float(match[2] or match[1])
        return float(match[1]), float(np.nextafter(high, 0)) if match[3] == ")" else high
    if match := re.fullmatch(rf"([<>])(=?) ?{_NUMBER}", value):
        side = np.inf if match[1] == ">" else -np.inf
        edge = float(match[3]) if match[2] else float(np.nextafter(float(match[3]), side))
        return min(edge, side), max(edge, side)
    return None


@dataclass(frozen=True)
class Phrasing:
    """One way to say one value of a category."""

    column: int
    value: str
    words: tuple[str, ...]
    stems: tuple[str, ...]


class SchemaTerms:
    """The words of one schema. `terms` are those of the encoder's lexicon, in its order."""

    def __init__(self, schema: Schema, terms: Sequence[str], embedder: WordEmbedder) -> None:
        self.schema, self.terms, self.embedder = schema, terms, embedder
        self.columns = [Column.of(name, feature) for name, feature in schema.features.items()]
        self.places = {term: place for place, term in enumerate(terms)}
        self.phrasings = [
            Phrasing(at, value, words, tuple(stems(words)))
            for at, column in enumerate(self.columns)
            for value in column.feature.values
            for words in dict.fromkeys(_phrasings(column, value))
        ]
        self.about = f"{schema.description or schema.name} {schema.label.description}".strip()
        label = f"{schema.name} {schema.label.name} {schema.label.description}"
        self.topic_numbers = {
            word.number
            for word in split_words(" ".join([self.about, label, *schema.label.values]))
            if word.is_numeral
        }
        self._by_stem: dict[str, list[int]] = {}
        for place, stem in enumerate(stems(terms)):
            self._by_stem.setdefault(stem, []).append(place)
        # [features, terms]. A word that several features share says less about which is meant.
        self.cues = np.zeros((len(self.columns), len(terms)), np.float32)
        shared = Counter(
            stem
            for one in self.columns
            for stem in set(stems([word for title in one.titles for word in title]))
        )
        for row, column in zip(self.cues, self.columns, strict=True):
            weights: dict[str, tuple[str, float]] = {}
            for title in column.titles:
                for word, stem in zip(title, stems(title), strict=True):
                    weight = 1 if title is column.titles[0] else _DESCRIBED
                    is_weak = word in RATES or (word in english.PLAIN and title is not column.titles[0])
                    if word in self.places and word not in english.PEOPLE - set(column.titles[0]):
                        weights.setdefault(stem, (word, weight / shared[stem] ** 0.7 / (1 + 2 * is_weak)))
            for word, weight in weights.values():
                row[self.places[word]] = weight
        named = {word for column in self.columns for word in column.titles[0]} - set(
            content_words(schema.label.name)
        )
        about = [
            word
            for word in content_words(f"{self.about} {label}")
            if word in self.places and word.isalpha() and word not in UNITS
        ]
        self.subject = [self.places[word] for word in about]  # with the word for whom it is about
        self.topic = [self.places[word] for word in about if word not in english.PEOPLE]
        self.outcome = [self.places[word] for word in about if word not in english.PLAIN | named]

    @cached_property
    def phrasing_vectors(self) -> Floats:
        return self.embedder.vectors([" ".join(one.words) for one in self.phrasings])

    @cached_property
    def title_vectors(self) -> Floats:
        """[features, width], of each one's description or name."""
        return self.embedder.vectors([max(map(" ".join, one.titles), key=len) for one in self.columns])

    @cached_property
    def about_vector(self) -> Floats:
        return np.asarray(self.embedder.vectors([self.about])[0])

    def likeness(self, words: Sequence[str], similarity: Floats) -> Floats:
        """[words, terms]: 0 for unrelated words, and 1 for the same word in any form."""
        likeness = np.clip((similarity - _UNRELATED) / (_SAME - _UNRELATED), 0, 1).astype(np.float32)
        for row, word, stem in zip(likeness, words, stems(words), strict=True):
            if word in english.PLAIN or word in UNITS or not word[0].isalpha():
                row[:] = 0
            row[self._by_stem.get(stem, [])] = 1
            if word in UNITS and word[1:]:
                row[
                    [at for term, at in self.places.items() if UNITS.get(term, ())[:1] == UNITS[word][:1]]
                ] = 1
            if word in self.places:  # it is the schema's own word, and not a stand-in for another of them
                row[row < 1] /= 2
            for group in english.SYNONYMS:
                if word in group:
                    alike = [self.places[one] for one in group if one in self.places]
                    row[alike] = np.maximum(row[alike], 0.9)
        return likeness


def _phrasings(column: Column, value: str) -> list[tuple[str, ...]]:
    """Yes and no say nothing by themselves, and numbers are read as numbers."""
    said = phrasings(column.feature, value)[value in (column.answers or ()) or value in column.bins :]
    if column.sexes and value in column.sexes:
        said += sorted(english.MALE if value == column.sexes[0] else english.FEMALE)
    split = (tuple(word.text for word in split_words(one) if word.text[0].isalnum()) for one in said)
    return [words for words in split if words and not (column.sexes and words in (("he",), ("she",)))]
