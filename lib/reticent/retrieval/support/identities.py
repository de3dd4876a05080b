"""A person's name or id as a text writes it, and whether two of them can be the same person's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reticent.retrieval.support.english import ID_LABELS, PLACE_LABELS, ROLES, TITLES, Word, known_names

PERSONS_CODE = re.compile(r"[^\W\d]+\d{3,}")  # as P0042 is, and B12 is not

_NUMBER_WORDS = ("no", "number", "nr")  # as in `record no. 12`


@dataclass(frozen=True, repr=False)
class Name:
    """Its words, with the family name last, and its range in the text, which takes in a title."""

    keys: tuple[str, ...]
    title: str
    start: int
    end: int

    @classmethod
    def at(cls, words: Sequence[Word], first: int, last: int) -> "Name":
        """Of `words[first : last + 1]`. `Lopez, Maria` and `LOPEZ Maria` are Maria Lopez."""
        own = list(words[first : last + 1])
        after_family = (
            at
            for at in range(1, len(own))
            if "," in own[at].before
            or (len(own[0].key) > 1 and own[0].text.isupper() and own[at].text.istitle())
        )
        turn = next(after_family, 0)
        title = words[first - 1] if first and words[first - 1].key in TITLES else None
        keys = tuple(word.key for word in (*own[turn:], *own[:turn]))
        return cls(keys, title.key if title else "", (title or own[0]).start, own[-1].end)

    def can_be(self, other: "Name") -> bool:
        """Whether `other` has all its words in order, and no initial or title that differs."""
        rest = iter(other.keys)
        if not all(key in rest for key in self.keys if len(key) > 1):
            return False
        theirs = {key[0] for key in other.keys if key not in self.keys or len(key) == 1}
        if theirs and not {key for key in self.keys if len(key) == 1} <= theirs:
            return False
        return {self._sex, other._sex} != {"female", "male"} or not (self.title or other.title)

    @property
    def is_known(self) -> bool:
        """Whether a title, or a list of names, says that it is a person's."""
        return bool(self.title) or any(key in known_names() for key in self.keys)

    @property
    def _sex(self) -> str | None:
        if self.title in ("mr", "sir", "mrs", "ms", "miss"):
            return "male" if self.title in ("mr", "sir") else "female"
        known, first = known_names(), self.keys[0] if len(self.keys) > 1 else ""
        return (
            None
            if (first in known.male) == (first in known.female)
            else "male"
            if first in known.male
            else "female"
        )


@dataclass(frozen=True, repr=False)
class Id:
    """A number or a code after a label such as `MRN` or `bed`, or a code that begins a sentence."""

    label: str
    key: str
    start: int
    end: int

    def can_be(self, other: "Id") -> bool:
        """A bed's number is no record's. `patient 42` may be P0042, but `MRN 42` is not."""
        if self.label != other.label and PLACE_LABELS & {self.label, other.label}:
            return False
        number = re.sub(r"^\D*0*", "", other.key) if self.label in (*ROLES, "pt") else other.key.lstrip("0")
        return self.key == other.key or self.key.lstrip("0") == number != ""


def ids_in(words: Sequence[Word]) -> list[Id]:
    found = []
    for at, word in enumerate(words):
        label = at - 1 - (at > 1 and words[at - 1].key in _NUMBER_WORDS)
        is_code = re.fullmatch(r"[^\W\d]*\d+|\d{3,}\w+|[^\W\d]+\d\w*", word.key)  # and not 5mg, 2.5 or 67yo
        if is_code and label >= 0 and words[label].key in ID_LABELS and not re.search("[,;(\n]", word.before):
            first = label - (label > 0 and words[label - 1].key in ID_LABELS)
            found.append(Id(words[label].key, word.key, words[first].start, word.end))
        elif at == 0 and PERSONS_CODE.fullmatch(word.key):
            found.append(Id("code", word.key, word.start, word.end))
    return found
