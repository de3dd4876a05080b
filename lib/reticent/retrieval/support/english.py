"""The words of a question or a passage, and the few facts of English by which they are compared."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from reticent.normalization import fold
from reticent.retrieval.words import WORD, terms

TITLES = frozenset({"mr", "mrs", "ms", "miss", "mx", "dr", "prof", "sir"})
ROLES = ("patient", "resident", "client", "customer", "borrower", "employee")
BEFORE_AN_ID = frozenset({*ROLES, "pt", "mrn", "id", "record", "account", "case", "bed", "room", "subject"})
STOP_WORDS = frozenset(ENGLISH_STOP_WORDS | {"does", "did", "s", "t"})
NO_NAME = (STOP_WORDS | TITLES | BEFORE_AN_ID) - {"bill", "may", "will"}


@dataclass(frozen=True, repr=False)
class Word:
    """A word of a text."""

    text: str
    key: str  # without case and accents
    before: str  # what parts it from the word before
    start: int
    end: int

    @property
    def is_capitalised(self) -> bool:
        return self.text[:1].isupper() and self.key not in NO_NAME


def words_of(text: str) -> list[Word]:
    words, end = [], 0
    for found in WORD.finditer(text):
        key = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", fold(found[0])))
        if key:
            words.append(Word(found[0], key, text[end : found.start()], found.start(), end := found.end()))
    return words


def stems(keys: Iterable[str]) -> set[str]:
    """Without a last i, so that `allergies` meets `allergic`."""
    return {stem.removesuffix("i") if len(stem) > 6 else stem for stem in terms(" ".join(keys), "english")}


def names_a_kind(words: Sequence[Word], at: int) -> bool:
    """As `antibiotic` does in `Which antibiotic was given?`, whose answer need not have that word."""
    asks = at > 0 and words[at - 1].key in ("which", "what")
    return asks and at + 1 < len(words) and words[at + 1].key in STOP_WORDS - {"s"}
