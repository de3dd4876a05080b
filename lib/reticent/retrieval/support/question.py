"""Finds the names and ids in a question. The rules are for English, and err towards finding one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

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

_AUXILIARIES = ("is", "was", "does", "did", "has", "had", "will", "should", "can")
_DETERMINERS = ("the", "a", "an")
_WITHIN_A_NAME = (" ", "-", "'", "’", ". ", ".")


@dataclass(frozen=True, repr=False)
class Mentions:
    """Whom a question names, and its other words that may do so."""

    names: list[Name]
    ids: list[Id]  # one with no label is a code, such as P0042 or B12
    proper: list[str]  # capitalised and rare, as a surname, a place or a brand is
    rare: list[str]


def mentions_in(question: str, in_vocabulary: InVocabulary | None) -> Mentions:
    words, known = words_of(question), known_names()
    cased = any(word.text.islower() for word in words)  # capitals say nothing if every word has one
    uses_capitals = cased and any(word.is_capitalised and word.text.istitle() for word in words[1:])

    def is_rare(word: Word) -> bool:
        if word.key in known:  # a vocabulary holds the usual names too
            return word.key not in known.everyday
        return word.key.isalpha() and in_vocabulary is not None and not in_vocabulary(word.key)

    def is_proper(word: Word) -> bool:
        abbreviation = (
            word.text.isupper() and len(word.key) <= 4 and not (word.key in known and len(word.key) > 3)
        )
        return cased and word.is_capitalised and not abbreviation

    def is_full_name(first: Word, second: Word) -> bool:
        if second.before not in _WITHIN_A_NAME[:4] or any(
            not w.key.isalpha() or w.key in NO_NAME for w in (first, second)
        ):
            return False
        if first.key in STOP_WORDS and first.start == 0:
            return False
        if uses_capitals:
            listed = first.key in known.given or second.key in known.family
            unknown = in_vocabulary is None or (is_rare(first) and is_rare(second))
            return is_proper(first) and is_proper(second) and (listed or unknown)
        if first.key in known.given:
            return second.key in known.family or (is_rare(first) and is_rare(second))
        return is_rare(first) and second.key in known.family

    def is_name(previous: Word, word: Word, following: Word) -> bool:
        if not word.key.isalpha() or word.key in NO_NAME or len(word.key) == 1:
            return False
        if previous.key in TITLES or is_full_name(previous, word) or is_full_name(word, following):
            return True
        unusual = is_rare(word) or (in_vocabulary is None and word.key not in known.everyday)
        if following.key == "s":
            return previous.key not in _DETERMINERS and (word.key in known or unusual)
        # As the subject of a verb: `what dose is garcia on`, `does Mark take`.
        is_subject = previous.key in (*_AUXILIARIES, *ROLES) and word.key not in STOP_WORDS
        return (
            is_subject
            and word.key in known
            and (is_rare(word) or following.key in (*STOP_WORDS, "take", "") or is_proper(word))
        )

    padded = [NOTHING, *words, NOTHING]
    named = list(map(is_name, padded, padded[1:], padded[2:]))
    for at, word in enumerate(words[:-1]):  # an initial, as in `M. Smith`, `John B. Smith` and `O'Brien`
        before_a_name = words[at + 1].key in known or is_proper(words[at + 1])
        if (word.is_initial and word.key != "i" and before_a_name) and (at or words[1].before != " "):
            named[at] = named[at + 1] = True
            named[at - 1] |= at > 0 and is_proper(words[at - 1]) and words[at - 1].key in known
    for at in range(1, len(words)):  # `Lopez, Maria`
        if (
            words[at].before == ", "
            and words[at].key in known.given
            and is_proper(words[at])
            and is_proper(words[at - 1])
        ):
            named[at - 1] = named[at] = True
    runs, run = [], 0
    for at, word in enumerate(words):
        comma = word.before == ", " and not (at > 1 and named[at - 2])
        run += not (at and named[at] and named[at - 1] and (word.before in _WITHIN_A_NAME or comma))
        runs.append(run)
    groups = (list(group) for _, group in groupby(range(len(words)), runs.__getitem__))
    names = [Name.at(words, group[0], group[-1]) for group in groups if named[group[0]]]
    ids = ids_in(words)
    rest = [
        w
        for at, w in enumerate(words)
        if not (named[at] or names_a_kind(words, at) or any(one.end == w.end for one in ids))
    ]
    ids += [
        Id("", word.key, word.start, word.end) for word in rest if re.fullmatch(r"[^\W\d]+\d\w*", word.key)
    ]
    proper = [
        w.key
        for w in rest
        if w.start
        and is_proper(w)
        and w.key not in known
        and (is_rare(w) or (in_vocabulary is None and w.key not in known.everyday))
    ]
    rare = [w.key for w in rest if w.key not in NO_NAME and (is_rare(w) or re.fullmatch(r"\d{5,}", w.key))]
    return Mentions(names, ids, proper, rare)
