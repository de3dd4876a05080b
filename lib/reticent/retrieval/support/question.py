"""Finds the names and ids in a question. The rules are for English, and err towards finding one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from reticent.retrieval.support.english import (
    NO_NAME,
    NOTHING,
    ROLES,
    STOP_WORDS,
    TITLES,
    Word,
    known_names,
    names_a_kind,
    words_of,
)
from reticent.retrieval.support.identities import Id, Name, ids_in

InVocabulary = Callable[[str], bool]  # whether a model has a word whole, as it has everyday ones

# Around the subject of a verb: `what dose is garcia on`, `how much does Mark take`.
_BEFORE_A_SUBJECT = {"is", "was", "does", "did", "has", "had", "will", "should", "can", *ROLES}
_AFTER_A_SUBJECT = STOP_WORDS | {"take", "taking", ""}
_DETERMINERS = ("the", "a", "an")
_JOINS = (" ", "-", "'", "’")


@dataclass(frozen=True, repr=False)
class Mentions:
    """Whom a question names, and its other words that may do so."""

    names: list[Name]
    ids: list[Id]  # one with no label is a code, such as P0042 or B12
    proper: list[str]  # capitalised and rare, as a surname, a place or a brand is
    rare: list[str]


def mentions_in(question: str, in_vocabulary: InVocabulary | None) -> Mentions:
    words = words_of(question)
    rules, ids = _Rules(words, in_vocabulary), ids_in(words)
    named = rules.named()
    runs: list[list[int]] = []
    for at in sorted(named):
        joined = words[at].before in (*_JOINS, ".", ". ") or (
            words[at].before == ", " and at - 2 not in named
        )
        if at - 1 in named and joined:
            runs[-1].append(at)
        else:
            runs.append([at])
    taken = {one.end for one in ids}
    things = {word.end for before, word in pairwise(words) if before.key in _DETERMINERS}
    rest = [w for at, w in enumerate(words) if not (at in named or w.end in taken or names_a_kind(words, at))]
    return Mentions(
        [Name.at(words, run[0], run[-1]) for run in runs],
        ids + [Id("", w.key, w.start, w.end) for w in rest if re.fullmatch(r"[^\W\d]+\d\w*", w.key)],
        [
            w.key
            for w in rest
            if w.start and w.end not in things and rules.is_proper(w) and rules.is_unusual(w)
        ],
        [
            w.key
            for w in rest
            if w.key not in NO_NAME and (rules.is_rare(w) or re.fullmatch(r"\d{5,}", w.key))
        ],
    )


class _Rules:
    def __init__(self, words: list[Word], in_vocabulary: InVocabulary | None) -> None:
        self._words, self._in_vocabulary, self._known = words, in_vocabulary, known_names()
        self._cased = any(word.text.islower() for word in words)  # capitals say nothing if every word has one
        self._uses_capitals = self._cased and any(w.is_capitalised and w.text.istitle() for w in words[1:])

    def named(self) -> set[int]:
        """The places of the words that are part of a name."""
        named: set[int] = set()
        for at in range(len(self._words)):
            if self._is_name(at):
                named.add(at)
            if self._is_full_name(at):
                named |= {at, at + 1}
            if self._is_initial(at):
                previous = self._at(at - 1)
                named |= {
                    at,
                    at + 1,
                    *([at - 1] if self.is_proper(previous) and previous.key in self._known else []),
                }
        return named

    def is_rare(self, word: Word) -> bool:
        if word.key in self._known:  # a vocabulary holds the usual names too
            return word.key not in self._known.everyday
        return word.key.isalpha() and self._in_vocabulary is not None and not self._in_vocabulary(word.key)

    def is_unusual(self, word: Word) -> bool:
        """Rare, or with no vocabulary to ask, not known as an everyday word."""
        return self.is_rare(word) or (self._in_vocabulary is None and word.key not in self._known.everyday)

    def is_proper(self, word: Word) -> bool:
        abbreviation = word.text.isupper() and len(word.key) <= (3 if word.key in self._known else 4)
        return self._cased and word.is_capitalised and not abbreviation

    def _at(self, at: int) -> Word:
        return self._words[at] if 0 <= at < len(self._words) else NOTHING

    def _may_be_a_name(self, word: Word) -> bool:
        return word.key.isalpha() and len(word.key) > 1 and word.key not in NO_NAME

    def _is_name(self, at: int) -> bool:
        previous, word, following = map(self._at, (at - 1, at, at + 1))
        if not self._may_be_a_name(word) or previous.key in TITLES:
            return self._may_be_a_name(word)
        listed, proper = word.key in self._known, at > 0 and self.is_proper(word)
        if following.key == "s":
            return previous.key not in _DETERMINERS and (listed or proper or self.is_unusual(word))
        if previous.key not in _BEFORE_A_SUBJECT or word.key in STOP_WORDS:
            return False
        if listed and (proper or self.is_rare(word)):
            return True
        return following.key in _AFTER_A_SUBJECT and (listed or proper or self.is_rare(word))

    def _is_full_name(self, at: int) -> bool:
        """Whether this word and the next are one."""
        first, second, known = self._at(at), self._at(at + 1), self._known
        if not (self._may_be_a_name(first) and self._may_be_a_name(second)) or (
            not at and first.key in STOP_WORDS
        ):
            return False
        proper = self.is_proper(first) and self.is_proper(second)
        if second.before not in _JOINS:
            return second.before == ", " and proper and second.key in known.given
        if self._uses_capitals:
            listed = first.key in known.given or second.key in known.family
            return proper and (listed or not {first.key, second.key} & known.everyday)
        surname_first = first.key in known.family and self._at(at - 1).key in known.given
        if surname_first or (first.text.istitle() and second.text.isupper() and not self.is_proper(second)):
            return surname_first and second.key in known.family
        if first.key not in known.given:
            return self.is_rare(first) and second.key in known.family
        is_subject = self._at(at - 1).key in _BEFORE_A_SUBJECT or self._at(at + 2).key == "s"
        return second.key in known.family or (self.is_rare(second) and (is_subject or self.is_rare(first)))

    def _is_initial(self, at: int) -> bool:
        """As in `M. Smith`, `John B. Smith` and `O'Brien`."""
        word, following = self._at(at), self._at(at + 1)
        if not word.is_initial or word.key == "i" or (not at and following.before == " "):
            return False
        return self.is_proper(following) or (following.key in self._known and following.before != " ")
