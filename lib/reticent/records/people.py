"""Which records are one person's: what the cap on repeats and the attack on each person both go by."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from reticent.records.record import IdentifierKind, Record
from reticent.records.words import identifier_key

# The kinds by which records with no subject are linked, from the surest down, and for each the kinds that
# show it to be a letterhead's or a doctor's if they change from one record to the next.
_LINKING: dict[IdentifierKind, tuple[IdentifierKind, ...]] = {
    "record_number": (),
    "national_id": (),
    "name": ("name",),
    "account_number": ("name", "record_number"),
    "number": ("name", "record_number"),
}
_MIN_LINKED = 3
_WORD = re.compile(r"[^\W_]+")
_AFTER_NAME = 6  # words


def people_of(records: Iterable[Record]) -> dict[str, list[int]]:
    """The positions of each person's records.

    A person is a subject. Records with none are one person's if they share a record number, a name or the
    like, so that a file with no subject column still shows whose text is repeated.
    """
    people: dict[str, list[int]] = defaultdict(list)
    subjectless: list[tuple[int, str, list[str], list[tuple[str, ...]]]] = []
    co_occurring: dict[str, set[str]] = defaultdict(set)
    lowercase_words: set[str] = set()
    for position, record in enumerate(records):
        if record.has_subject:
            people[record.subject].append(position)
            continue
        keys = [(one.kind, identifier_key(one)) for one in record.identifiers]
        links = [key for wanted in _LINKING for kind, key in keys if kind == wanted]
        for kind, key in keys:
            co_occurring[key].update(other for own, other in keys if own in _LINKING.get(kind, ()))
        words = _WORD.findall(record.text)
        lowercase_words.update(filter(str.islower, words))
        subjectless.append((position, record.subject, links, list(_name_phrases(words, record.prompt))))
    counts = Counter(link for *_, links, phrases in subjectless for link in {*links, *phrases})

    def usable(links: list[str], phrases: list[tuple[str, ...]]) -> Iterator[str]:
        for link in links:
            if counts[link] >= _MIN_LINKED and len(co_occurring[link]) <= max(_MIN_LINKED, counts[link] / 2):
                yield link
        for words in phrases:
            if counts[words] >= _MIN_LINKED and not lowercase_words.intersection(map(str.lower, words[:2])):
                yield "".join(words[:2]).casefold()

    for position, subject, links, phrases in subjectless:
        link = next(usable(links, phrases), None)
        people[subject if link is None else f"\n{link}"].append(position)  # no subject holds a line break
    return dict(people)


def _name_phrases(words: list[str], prompt: str) -> Iterator[tuple[str, ...]]:
    """Two capitalised words and those that follow. Copied forward, they may be a name that has no label."""
    for at in range(len(words) - 1 - _AFTER_NAME):
        first, second = words[at : at + 2]
        if first.istitle() and second.istitle() and first.isalpha() and second not in prompt:
            yield tuple(words[at : at + 2 + _AFTER_NAME])
