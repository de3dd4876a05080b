"""Finds the names and ids in a question. The rules are for English, and err towards finding one."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from reticent.retrieval.support.english import (
    BEFORE_AN_ID,
    NO_NAME,
    STOP_WORDS,
    TITLES,
    Word,
    names_a_kind,
    words_of,
)

_YEAR = re.compile(r"(1\d|20)\d\d")
_WITHIN_A_NAME = (" ", "-", "'", "’")

IsCommon = Callable[[str], bool]  # whether a word, in lower case, is an everyday one
Kind = Literal["name", "id", "rare"]  # a rare word may be a name too


@dataclass(frozen=True, repr=False)
class Mention:
    """A name, an id or a rare word. Its range in the question takes in a title, or a word such as `MRN`."""

    kind: Kind
    keys: tuple[str, ...]
    start: int
    end: int


_NOTHING = Word("", "", "", 0, 0)


def mentions_in(question: str, is_common: IsCommon | None) -> list[Mention]:
    """Without `is_common`, a name in lower case is known only by a title, a possessive or a list of names."""
    words, mentions = words_of(question), list[Mention]()
    for at, kind in enumerate(_kinds(words, is_common)):
        word, first = words[at], at
        if kind is None or (kind == "rare" and names_a_kind(words, at)):
            continue
        last = mentions[-1] if mentions and mentions[-1].end == words[at - 1].end else None
        if last and kind == last.kind == "name" and word.before in _WITHIN_A_NAME:
            mentions[-1] = Mention(kind, (*last.keys, word.key), last.start, word.end)
            continue
        while first and words[first - 1].key in TITLES | BEFORE_AN_ID:
            first -= 1
        mentions.append(Mention(kind, (word.key,), words[first].start, word.end))
    return mentions


@cache
def known_names() -> tuple[frozenset[str], frozenset[str]]:
    """Given names and family names that are frequent where English is spoken."""
    from faker.providers.person import en, en_US

    providers = en.Provider, en_US.Provider
    given = frozenset(name.lower() for provider in providers for name in provider.first_names)
    return given, frozenset(name.lower() for provider in providers for name in provider.last_names)


@cache
def _everyday_words() -> frozenset[str]:
    from faker.providers.lorem.en_US import Provider

    return frozenset(Provider.word_list).union(*Provider.parts_of_speech.values(), STOP_WORDS)


def _kinds(words: Sequence[Word], is_common: IsCommon | None) -> list[Kind | None]:
    given, family = known_names()
    # Capitals say nothing in a question whose every word has one.
    cased = any(word.text.islower() for word in words)
    uses_capitals = cased and any(word.is_capitalised and word.text.istitle() for word in words[1:])

    def is_rare(word: Word) -> bool:
        if word.key in given or word.key in family:  # a model's vocabulary holds the usual names too
            return word.key not in _everyday_words()
        return is_common is not None and not is_common(word.key)

    def is_full_name(first: Word, second: Word) -> bool:
        if second.before != " " or any(
            not one.key.isalpha() or one.key in NO_NAME for one in (first, second)
        ):
            return False
        if uses_capitals and not (first.text[0].isupper() and second.text[0].isupper()):
            return False
        if first.key in given and first.key not in STOP_WORDS:
            return second.key in family or uses_capitals or (is_rare(first) and is_rare(second))
        return is_rare(first) and second.key in family

    def kind_of(previous: Word, word: Word, following: Word) -> Kind | None:
        if not word.key.isalpha():
            return "id" if _is_id(word.key, previous.key) else None
        if word.key in NO_NAME or (len(word.key) == 1 and following.before not in ("'", "’")):
            return None
        listed, rare = word.key in given or word.key in family, is_rare(word)
        abbreviation = word.text.isupper() and len(word.key) <= 4
        proper = cased and word.is_capitalised and (previous is not _NOTHING or following.is_capitalised)
        if (
            previous.key in TITLES
            or is_full_name(previous, word)
            or is_full_name(word, following)
            or (following.key == "s" and (listed or rare))
            or (proper and word.key not in STOP_WORDS and listed)
            or (proper and previous is not _NOTHING and not abbreviation and (rare or is_common is None))
        ):
            return "name"
        return "rare" if rare else None

    padded = [_NOTHING, *words, _NOTHING]
    return list(map(kind_of, padded, padded[1:], padded[2:]))


def _is_id(word: str, previous: str) -> bool:
    if not word.isdecimal():  # and not 5mg, 2.5 or 2nd, nor a word that holds vowel signs
        return bool(re.match(r"[^\W\d].*\d|\d{5,}[^\W\d]", word))
    return previous in BEFORE_AN_ID or (len(word) >= 4 and not _YEAR.fullmatch(word))
