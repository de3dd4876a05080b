"""The words of a question or a passage, and the few facts of English by which they are compared."""

import calendar
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from reticent.normalization import fold
from reticent.retrieval.words import WORD, terms

TITLES = frozenset({"mr", "mrs", "ms", "miss", "mx", "dr", "prof", "sir"})
ROLES = ("patient", "resident", "client", "customer", "borrower", "employee")
PLACE_LABELS = frozenset({"bed", "room"})
ID_LABELS = frozenset(
    {*ROLES, *PLACE_LABELS, "pt", "mrn", "id", "record", "account", "acct", "case", "subject"}
)
STOP_WORDS = frozenset(ENGLISH_STOP_WORDS | {"does", "did", "s", "t", "whats", "pls"}) - {
    *(
        "take",
        "give",
        "amount",
        "back",
        "bill",
        "interest",
        "system",
        "side",
        "serious",
        "fire",
        "move",
        "call",
    )
}
_CALENDAR = {name.lower() for name in (*calendar.month_name, *calendar.day_name)}
NO_NAME = (STOP_WORDS | TITLES | ID_LABELS) - {"may", "will"}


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
        return self.text[:1].isupper() and self.key.isalpha() and self.key not in NO_NAME

    @property
    def is_initial(self) -> bool:
        return len(self.key) == 1 and self.text.isupper()


NOTHING = Word("", "", "", 0, 0)


@dataclass(frozen=True)
class KnownNames:
    """Names that are frequent where English is spoken, and the words that are everyday ones all the same."""

    female: frozenset[str]
    male: frozenset[str]
    given: frozenset[str]
    family: frozenset[str]
    everyday: frozenset[str]

    def __contains__(self, key: str) -> bool:
        return key in self.given or key in self.family


@cache
def known_names() -> KnownNames:
    from faker.providers.lorem.en_US import Provider as Prose
    from faker.providers.person import en, en_US

    def listed(kind: str) -> frozenset[str]:
        return frozenset(name.lower() for one in (en, en_US) for name in getattr(one.Provider, kind))

    female, male = listed("first_names_female"), listed("first_names_male")
    everyday = frozenset(Prose.word_list).union(*Prose.parts_of_speech.values(), STOP_WORDS, _CALENDAR)
    return KnownNames(female, male, female | male, listed("last_names"), everyday)


def words_of(text: str) -> list[Word]:
    """`P-0042` is one word, as `P0042` is, and `10,000` is `10000`."""
    words: list[Word] = []
    for found in WORD.finditer(text):
        key = re.sub(r"[\u0300-\u036f]|,(?=\d{3})", "", unicodedata.normalize("NFD", fold(found[0])))
        last = words[-1] if words else NOTHING
        before = text[last.end : found.start()]
        if before == "-" and key.isdecimal() and last.key.isalpha() and len(last.key) <= 3:
            words[-1] = Word(f"{last.text}-{found[0]}", last.key + key, last.before, last.start, found.end())
        elif key:
            words.append(Word(found[0], key, before, found.start(), found.end()))
    return words


def stems(keys: Iterable[str]) -> set[str]:
    """Without a last i, so that `allergies` meets `allergic`."""
    return {stem.removesuffix("i") if len(stem) > 6 else stem for stem in terms(" ".join(keys), "english")}


def names_a_kind(words: Sequence[Word], at: int) -> bool:
    """As `antibiotic` does in `Which antibiotic was given?`, whose answer need not have that word."""
    asks = at > 0 and words[at - 1].key in ("which", "what")
    return asks and at + 1 < len(words) and words[at + 1].key in STOP_WORDS - {"s"}
