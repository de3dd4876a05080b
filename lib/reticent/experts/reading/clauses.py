"""A question's words in clauses, and what English grammar says of them: what is denied, and what is asked."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from reticent.experts.reading import english
from reticent.experts.reading.english import Phrases
from reticent.experts.reading.units import UNITS
from reticent.experts.words import QuestionWord

_BREAKS = frozenset(",.?()/")
_DIVIDER = re.compile(r"[|—–]|->| - ")  # these are no words, and lie between them
_KEY = re.compile(r"[A-Za-z]{1,20}(?:_[A-Za-z]{1,20}){1,4} ?[:=]")  # such as `max_speed=`
_ENDS_A_DENIAL = frozenset(("but", "and", "with", "who", "because", "so", "just", "only", "now", ":", "on"))
_VERBAL_DENIALS = frozenset(("not", "never", "longer", "isnt", "wasnt", "arent", "hasnt", "doesnt"))
_LIST = 3  # slashes, from which they divide a list
_DENIAL_REACH = 6  # words


class Clauses:
    """The words of a question, each in a clause and a sentence. `text` is the tidied question."""

    def __init__(self, text: str, words: Sequence[QuestionWord]) -> None:
        self.text, self.words, self.texts = text, words, [word.text for word in words]
        clauses, sentences, clause, sentence = [], [], 0, 0
        slashes = [
            at
            for at, word in enumerate(self.texts)
            if word == "/"
            and (self.at(at + 1) not in UNITS or self.at(at + 1) in ("dollars", "euros", "pounds"))
        ]
        if len(slashes) < _LIST:  # then "120/80" is one thing
            slashes = [
                at for at in slashes if not (self.at(at - 1).isdecimal() and self.at(at + 1).isdecimal())
            ]
        for at, word in enumerate(words):
            is_break = at in slashes if word.text == "/" else word.text in _BREAKS
            is_divided = at > 0 and bool(_DIVIDER.search(text[words[at - 1].end : word.start]))
            is_divided |= bool(_KEY.match(text, word.start)) and text[word.start - 1 : word.start] == " "
            clause += is_break or is_divided or self.at(at - 1) in _BREAKS - {"/"}
            clauses.append(clause)
            sentences.append(sentence)
            clause += is_break
            sentence += word.text in (".", "?")
        self._clause, self._sentence = _ranges(clauses), _ranges(sentences)
        self.ask = self._ask()

    def at(self, index: int) -> str:
        return self.texts[index] if 0 <= index < len(self.texts) else ""

    def clause(self, index: int) -> range:
        return self._clause[index]

    def sentence(self, index: int) -> range:
        return self._sentence[index]

    def all(self) -> list[range]:
        """The clauses that hold more than a mark."""
        return [one for one in dict.fromkeys(self._clause) if self.texts[one.start] not in _BREAKS]

    def quote(self, span: range) -> str:
        """The words as they were written."""
        words = self.words[span.start : span.stop]
        start, end = min(one.start for one in words), max(one.end for one in words)
        while self.text[words[0].start : end].startswith(("n't", "n’t")) and self.text[:start][-1:].isalpha():
            start -= 1
        return " ".join(self.text[start:end].split())

    def find(self, phrases: Phrases, within: range | None = None) -> Iterator[range]:
        within = range(len(self.texts)) if within is None else within
        firsts = {phrase[0] for phrase in phrases}
        for at in within:
            if self.texts[at] in firsts:
                rest = self.texts[at : min(at + len(phrases[0]), within.stop)]
                if found := next((one for one in phrases if tuple(rest[: len(one)]) == one), None):
                    yield range(at, at + len(found))

    def has(self, phrases: Phrases, within: range | None = None) -> bool:
        return next(self.find(phrases, within), None) is not None

    def before(self, span: range, phrases: Phrases, taken: set[int]) -> range | None:
        """The nearest of `phrases` that governs the span. Another value, in `taken`, ends its reach."""
        start, first = span.start, max(self.clause(span.start).start, span.start - _DENIAL_REACH)
        is_listed = False  # "no cat or dog" denies both
        while start > first and not self._ends_a_denial(start - 1):
            is_listed |= self.texts[start - 1] in ("or", "nor")
            if not is_listed and (start - 1 in taken or self.words[start - 1].is_numeral):
                break
            start -= 1
        # The no of "no wait it's Friday" takes back what came before, and denies nothing.
        for marker in self.find(english.CORRECTIONS, range(start, span.start)):
            if "no" in (self.at(marker.start - 1), *self.texts[marker.start : marker.stop]):
                start = marker.stop
        # In "pets: no garden: yes", the no is spoken for.
        found = [one for one in self.find(phrases, range(start, span.start)) if self.at(one.start - 1) != ":"]
        return found[-1] if found else None

    def _ends_a_denial(self, at: int) -> bool:
        """A denial reaches past the preposition of "not on a diet" and "never treated with steroids"."""
        if self.texts[at] in ("on", "with"):
            start = at - 1
            while at - start < 3 and (
                self.at(start) in english.PLAIN or self.at(start).endswith(("ed", "ing"))
            ):
                if self.at(start) in _VERBAL_DENIALS:
                    break
                start -= 1
            return self.at(start) not in _VERBAL_DENIALS
        return self.texts[at] in _ENDS_A_DENIAL

    def is_contracted(self, at: int) -> bool:
        """As the "m" of "I'm" is."""
        start = self.words[at].start
        return (
            bool(re.fullmatch(r"[^\W\d]['’]", self.text[max(start - 2, 0) : start]))
            and len(self.texts[at]) < 3
        )

    def after(self, span: range, phrases: Phrases) -> range | None:
        """One of `phrases` that follows the span, and ends its clause."""
        start, stop = span.stop, self.clause(span.stop - 1).stop
        while start < stop and self.texts[start] in (
            "is",
            "was",
            "were",
            "are",
            "has",
            "been",
            ":",
            "status",
        ):
            start += 1
        found = next(self.find(phrases, range(start, stop)), None)
        is_last = found and (found.stop == stop or len(found) > 1)
        return found if found and found.start == start and is_last else None

    def _ask(self) -> range:
        """The words that put the question: from the last clause that opens as one, or else the last."""
        if not (clauses := self.all()):
            return range(0)
        asked = [one for one in clauses if self.at(self.sentence(one.start).stop - 1) == "?"]
        opening = [
            one for one in asked if self.texts[one.start] in english.QUESTION_WORDS - {"is", "was", "does"}
        ]
        opening = opening or [
            one
            for one in asked
            if one.start == self.sentence(one.start).start and self.texts[one.start] in english.QUESTION_WORDS
        ]
        last = (opening or asked or clauses)[-1]
        return range(last.start, self.sentence(last.start).stop)


def _ranges(labels: Sequence[int]) -> list[range]:
    """For each place, the run of equal labels that it lies in."""
    ranges: list[range] = []
    for _, run in groupby(labels):
        count = len(list(run))
        ranges += [range(len(ranges), len(ranges) + count)] * count
    return ranges
