"""Whom each sentence of a document is about.

A record is about the first person whom it names. In a list of people, a name that begins a sentence, or a
second id of one kind, starts another person's part. A doctor or a relative owns nothing.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from reticent.retrieval.support.english import ID_LABELS, NOTHING, ROLES, TITLES, Word, known_names, words_of
from reticent.retrieval.support.identities import Id, Name, ids_in
from reticent.retrieval.words import SENTENCE_END

_BEFORE_A_NAME = {*ROLES, *TITLES, "pt", "name", "re"}
_AFTER_A_NAME = {"mrn", "dob", "bed", "age", "aged"}
_RELATIVES = {
    "wife",
    "husband",
    "spouse",
    "partner",
    "son",
    "daughter",
    "mother",
    "father",
    "sister",
    "brother",
}
_BEFORE_AN_ASIDE = _RELATIVES | {
    *("dr", "prof", "nurse", "by", "kin", "contact", "carer", "friend", "guarantor"),
    *("attending", "consultant", "physician", "doctor", "surgeon", "gp", "author", "signed", "cc"),
}
_JOINS = (" ", "-", "'", "’", ", ")


@dataclass(repr=False, eq=False)
class Owner:
    """One person of a document."""

    names: list[Name] = field(default_factory=list)
    ids: list[Id] = field(default_factory=list)
    is_labelled: bool = False  # as in `Patient: Maria Lopez`


@dataclass(frozen=True, repr=False)
class Sentence:
    """A sentence or a line, with the space that follows it."""

    text: str
    words: list[Word]
    names: list[Name]
    owner: Owner


class Owners:
    """Reads a document's passages in order. `asked` are names that count as such however they are written."""

    def __init__(self, asked: Sequence[Name], *, one_person: bool) -> None:
        self._asked, self._one_person = (
            {key for name in asked for key in name.keys if len(key) > 1},
            one_person,
        )
        self.current = Owner()
        self.all = [self.current]

    def read(self, text: str) -> list[Sentence]:
        ends = sorted(
            {
                *(one.end() for one in SENTENCE_END.finditer(text)),
                *(one.end() for one in re.finditer("\n+", text)),
                len(text),
            }
        )
        return [self._sentence(text[start:end]) for start, end in zip([0, *ends], ends, strict=False)]

    def skip(self) -> None:
        """Passages that are not read may have started another person's part."""
        if not self._one_person:
            self._start()

    def _sentence(self, text: str) -> Sentence:
        words = words_of(text)
        runs = list(self._runs(words))
        names = [Name.at(words, *run) for run in runs]
        own = [
            (name, first)
            for name, (first, last) in zip(names, runs, strict=True)
            if not _is_aside(words, first, last)
        ]
        if self._one_person:  # `Discussed with John Smith` may be all the names that a note has
            own = [(name, first) for name, first in own if not (first and words[first - 1].key == "with")]
        ids = ids_in(words) if own or not names else []
        if not self._one_person and self._starts_another(words, own, ids):
            self._start()
        if own and not self.current.names:
            name, first = own[0]
            self.current.names.append(name)
            self.current.is_labelled = (
                first > 0 and ":" in words[first].before and words[first - 1].key in _BEFORE_A_NAME
            )
        elif own and any(name.can_be(own[0][0]) for name in self.current.names):
            self.current.names.append(own[0][0])  # a fuller form of the name
        self.current.ids += [one for one in ids if all(one.label != held.label for held in self.current.ids)]
        return Sentence(text, words, names, self.current)

    def _starts_another(self, words: list[Word], own: list[tuple[Name, int]], ids: list[Id]) -> bool:
        if any(one.label == held.label and one.key != held.key for one in ids for held in self.current.ids):
            return True
        if not own or not self.current.names:
            return False
        name, first = own[0]
        leads = all(
            word.key in _BEFORE_A_NAME | ID_LABELS or not word.key.isalpha() for word in words[:first]
        )
        return leads and not any(name.can_be(held) or held.can_be(name) for held in self.current.names)

    def _start(self) -> None:
        self.current = Owner()
        self.all.append(self.current)

    def _runs(self, words: list[Word]) -> Iterator[tuple[int, int]]:
        """The first and last word of each name."""
        first = 0
        while first < len(words):
            last = first
            if self._may_be_in_a_name(words[first]):
                while last + 1 < len(words) and self._continues(words[first : last + 1], words[last + 1]):
                    last += 1
                if self._is_name(words, first, last):
                    yield first, last
            first = last + 1

    def _may_be_in_a_name(self, word: Word) -> bool:
        return word.key not in _BEFORE_A_NAME | _AFTER_A_NAME | _BEFORE_AN_ASIDE and (
            word.is_capitalised or word.is_initial or word.key in self._asked
        )

    def _continues(self, run: list[Word], word: Word) -> bool:
        joined = word.before in _JOINS or (run[-1].is_initial and word.before.strip() == ".")
        # Only `Lopez, Maria` has a comma within it.
        return (
            joined
            and self._may_be_in_a_name(word)
            and (word.before != ", " or len(run) == 1 or run[-1].text.isupper())
        )

    def _is_name(self, words: list[Word], first: int, last: int) -> bool:
        known, keys = known_names(), [word.key for word in words[first : last + 1]]
        previous, following = (
            words[first - 1] if first else NOTHING,
            words[last + 1] if last + 1 < len(words) else NOTHING,
        )
        if previous.key in TITLES or not self._asked.isdisjoint(keys):
            return True
        if first == last:
            return False
        listed = [key for key in keys if key in known]
        return (
            previous.key in _BEFORE_A_NAME
            or following.key in _AFTER_A_NAME
            or (len(listed) > 1 and keys[-1] in known.family)
            or any(key in known.given and key not in known.everyday for key in keys)
        )


def _is_aside(words: list[Word], first: int, last: int) -> bool:
    before = {word.key for word in words[max(0, first - 2) : first]}
    following = words[last + 1] if last + 1 < len(words) else NOTHING
    return bool(before & _BEFORE_AN_ASIDE) or (following.key in _RELATIVES and "(" in following.before)
