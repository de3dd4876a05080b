"""Mends hurried words: typos, short forms, and words that were glued together or split."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from rapidfuzz import process
from rapidfuzz.distance import OSA

from reticent.experts.reading import english
from reticent.experts.reading.terms import SchemaTerms, stems
from reticent.experts.reading.units import RATES, UNITS, dimension
from reticent.experts.words import QuestionWord, split_words

_LONG = 8  # letters, from which a word may have two slips
_LONGEST_SHORT_FORM = 7
_GROUPED = frozenset().union(*english.SYNONYMS)
_SHORT_FORMS = {"yo": "years old", "yoa": "years old", "hpw": "hours per week"}


class Speller:
    """Respells a word only towards the schema's words and a few general ones, if just one fits."""

    def __init__(self, terms: SchemaTerms) -> None:
        columns, self._dictionary = terms.columns, terms.embedder.dictionary
        own = {term for term in terms.terms if term.isalpha()}
        own |= {word for one in terms.phrasings for word in one.words if word.isalpha()}
        self._own = own | {word for group in english.SYNONYMS if group & own for word in group}
        self._names = {word for column in columns for word in column.titles[0]}
        self._stems = set(stems(sorted(self._own)))
        self._known = self._own | set(terms.terms) | english.PLAIN | english.RELATIVES | english.IDENTIFIERS
        self._known |= {*UNITS, *RATES, *english.YES, *english.NO}
        self._known |= {
            word for phrase in english.DENIALS + english.ENDINGS + english.CORRECTIONS for word in phrase
        }
        singular = {word.removesuffix("s") for word in self._own}
        self._targets = sorted(
            {word for word in english.PLAIN if len(word) > 4}
            | self._own
            | singular
            | {word for word in UNITS if len(word) > 3}
            | english.PEOPLE
        )
        phrases = [one.words for one in terms.phrasings] + [title for one in columns for title in one.titles]
        own_units = {unit for column in columns for unit in (column.unit.base, column.unit.per)}
        self._units = [word for word, units in UNITS.items() if len(word) > 3 and own_units & set(units)]
        self._pairs = {pair for words in phrases for pair in pairwise(words)}
        titles = [tuple(word.text for word in split_words(column.name)) for column in columns]
        self._titles = {" ".join(title) for title in titles}
        titles += [
            title[at : at + n] for one in columns for title in one.titles for n in (2, 3) for at in range(4)
        ]
        self._acronyms: dict[str, set[str]] = {}
        for words in (*titles, *phrases):
            if len(words) > 1 and all(map(str.isalpha, words)):
                self._acronyms.setdefault("".join(word[0] for word in words), set()).add(" ".join(words))
        self._owners: dict[str, set[int]] = {}
        for place, column in enumerate(columns):
            for word in {word for title in column.titles for word in title}:
                self._owners.setdefault(word, set()).add(place)
        self._has_sex = any(column.sexes for column in columns)
        self._has_f = any(
            dimension(column.unit.base) == "[temperature]" or "temp" in column.name.lower()
            for column in columns
        )
        self._has_m = any(column.unit.base in ("month", "meter", "centimeter") for column in columns)

    def mend(self, text: str, words: Sequence[QuestionWord]) -> list[QuestionWord]:
        """`text` is the tidied question, which shows what was written in capitals."""
        parts = [part for word in self._joined(words) for part in self._unglued(word)]
        edge, mended = QuestionWord("."), []
        for before, word, after in zip([edge, *parts], parts, [*parts[1:], edge], strict=False):
            capitals = text[word.start : word.end].isupper() and not text.isupper()
            spelling = word.text.isalpha() and self._spelling(before, word.text, after, capitals)
            mended += word.respelt(spelling) if spelling else [word]
        return mended

    def is_word(self, word: str) -> bool:
        return word in self._known or word in self._dictionary or word.removesuffix("s") in self._dictionary

    def _joined(self, words: Sequence[QuestionWord]) -> list[QuestionWord]:
        """Such as "over time", for a schema that writes it as one word."""
        joined: list[QuestionWord] = []
        for word in words:
            last = joined[-1].text if joined else ""
            whole = last + word.text
            is_split = len(last) > 1 and len(word.text) > 1 and whole.isalpha() and last not in ("non", "in")
            if (
                is_split
                and len(whole) > 3
                and (whole in self._own or whole in UNITS or self._is_form(last, whole))
            ):
                joined[-1] = QuestionWord(whole, start=joined[-1].start, end=word.end)
            else:
                joined.append(word)
        return joined

    def _is_form(self, prefix: str, whole: str) -> bool:
        return prefix in ("co", "re", "pre") and stems([whole])[0] in self._stems

    def _unglued(self, word: QuestionWord) -> list[QuestionWord]:
        """Such as "age45" and "F29", but not "HbA1c" or "SO2"."""
        match = re.fullmatch(r"([a-z]+)([0-9]+[a-z]*)", word.text)
        if not match or word.text in self._known:
            return [word]
        key, rest = match.groups()
        is_key = key in self._own or key in UNITS or key == "x" or (len(key) > 2 and self._expanded(key))
        if not is_key or (len(key) == 1 and not rest.isdecimal()):
            return [word]
        return [
            replace(one, start=word.start + one.start - bool(one.start), end=word.end)
            for one in split_words(f"{key} {rest}")
        ]

    def _spelling(self, before: QuestionWord, word: str, after: QuestionWord, capitals: bool) -> str | None:
        if (
            word in ("m", "f")
            and (self._has_sex or (capitals and before.is_numeral and not (word == "f" and self._has_f)))
            and before.text != "i"
        ):
            number = before.number if before.is_numeral else None
            is_age = number is not None and number % 1 == 0 and 2 < number < 100
            if number is None or (is_age and (capitals or word == "f" or not self._has_m)):
                return "male" if word == "m" else "female"
        if word in _SHORT_FORMS and word not in self._own and before.is_numeral:
            return _SHORT_FORMS[word]
        is_key = after.text == ":" or after.is_numeral or before.is_numeral or after.text in ("y", "n")
        if (
            word in UNITS
            and not before.is_numeral
            and word not in self._own
            and (capitals or (is_key and before.text != "/"))
        ):
            return _only(self._acronyms.get(word))
        if word in self._known:
            return None
        if before.is_numeral and word not in self._dictionary and len(word) > 3:
            units = {unit for unit in self._units if OSA.distance(unit, word) == 1 and unit[0] == word[0]}
            if units:
                return max(sorted(units), key=len)
        if (
            len(word) == 3
            and not self.is_word(word)
            and (swapped := word[0] + word[2] + word[1]) in self._own
        ):
            return swapped
        if (stem := stems([word])[0]) in self._stems:
            return self._nearest(word) if stem == word and not self.is_word(word) else None
        if (denied := re.fullmatch(r"(?:non|un)(\w{4,})", word)) and (
            stems([denied[1]])[0] in self._stems
            or any(denied[1].startswith(own) for own in self._own if own[3:])
        ):
            return f"not {denied[1]}"
        if self.is_word(word) and not capitals:
            if is_key and len(word) <= 4 and (found := self._expanded(word, strict=True)):
                return found
            if len(word) > 3 and before.text in ",/" and after.text in ",/":  # an item of a list
                return _only({own for own in self._own if own.startswith(word) and len(own) > len(word) + 2})
            return self._in_phrase(before.text, word, after.text)
        if len(word) > 3 and not self.is_word(word) and (found := self._nearest(word) or self._split(word)):
            return found
        root = re.sub("(?:ing|ed|s)$", "", word)
        if len(root) > 3 and not self.is_word(word) and not self.is_word(root):
            near = {
                own for own in self._own if own[0] == root[0] and OSA.distance(stems([own])[0], root) == 1
            }
            if found := _only({own for own in near if len(own) > 3}):
                return found
        if after.text == "?" and word in self._acronyms:
            return None  # it is what is asked for
        return self._expanded(word) if len(word) > 2 or (word[1:] and (is_key or capitals)) else None

    def _nearest(self, word: str) -> str | None:
        found = process.extract(
            word, self._targets, scorer=OSA.distance, score_cutoff=1 + (len(word) >= _LONG)
        )
        alike = [(one, slips) for one, slips, _ in found if one[0] == word[0] and len(one) > 3]
        # "atypical" is no slip for "typical", nor "inactive" for "active".
        return _only({one for one, slips in alike if slips == alike[0][1] and not word.endswith(one)})

    def _in_phrase(self, before: str, word: str, after: str) -> str | None:
        """A slip that is itself a word shows only beside the rest of a phrase, as in "hart failure"."""
        return _only(
            {
                own
                for first, second in self._pairs
                for own, other, beside in ((first, second, after), (second, first, before))
                if len(word) > 3 and len(other) > 3 and own[0] == word[0]
                if OSA.distance(own, word) == 1 and OSA.distance(other, beside) <= 1
            }
        )

    def _split(self, word: str) -> str | None:
        for cut in range(2, len(word) - 2):
            first, second = word[:cut], word[cut:]
            if any(
                first == one and (other.startswith(second) or second.startswith(other))
                for one, other in self._pairs
            ):
                return f"{first} {second}"
            # The first may be cut short, as in "maxspeed".
            if cut > 2 and (
                whole := _only(
                    {one for one, other in self._pairs if other == second and one.startswith(first)}
                )
            ):
                return f"{whole} {second}"
        return None

    def _expanded(self, word: str, *, strict: bool = False) -> str | None:
        """An acronym, a word's start, or its consonants. `strict` is for what may be a word of its own."""
        if len(word) > _LONGEST_SHORT_FORM:
            return None
        if word in self._acronyms:
            return _only(self._acronyms[word] & self._titles) or _only(self._acronyms[word])
        if strict:
            longer = {own for own in self._own if own.startswith(word) and len(own) > len(word) + 2}
            return None if self._differ(longer) else _only(longer & self._names) or _only(longer & _GROUPED)
        starts = {own for own in self._own if own.startswith(word)}
        starts = starts or {
            f"{one} {other}"
            for one, other in self._pairs
            if word != one and (one + other).startswith(word) and word.startswith(one)
        }
        if not starts and not set(word[1:-1]) & set("aeiou"):
            pattern = re.compile(".*".join(map(re.escape, word)) + ("$" if word[-1] in "aeiou" else ""))
            starts = {own for own in (self._own if word[2:] else self._names) if pattern.match(own)}
        if not starts and len(word) > 4:  # only some vowels were left out
            bare = re.sub("[aeiou]", "", word)
            starts = {
                own
                for own in self._own
                if own[0] == word[0]
                and re.sub("[aeiou]", "", own) == bare
                and OSA.distance(own, word) == len(own) - len(word)
            }
        return None if self._differ(starts) else _only(starts & self._names) or _only(starts)

    def _differ(self, words: set[str]) -> bool:
        """Whether they only look like forms of one word, as `police` and `policy` of two features do."""
        named = sorted(words & self._names)
        return len(set(stems(named))) > 1 and not set.intersection(*(self._owners[one] for one in named))


def _only(words: set[str] | None) -> str | None:
    """The shortest, if they are all forms of one word."""
    ranked = sorted(words or (), key=lambda word: (len(word), word))
    root = ranked[0][: max(4, len(ranked[0]) - 3)] if ranked else ""
    return ranked[0] if ranked and all(word.startswith(root) for word in ranked) else None
