"""A text's words, which the cap on repeats and the attack on each person both count."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from reticent.normalization import fold
from reticent.records.record import Identifier

Span = tuple[int, int]

# In scripts that have no spaces, each character is a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_CORE = re.compile(r"\w(?:.*\w)?")


class Word(NamedTuple):
    """`key` is the word without its case, or the punctuation around it."""

    key: str
    start: int
    end: int


def words_of(text: str) -> list[Word]:
    return [Word(_key(word[0]), *word.span()) for word in _WORD.finditer(text)]


@lru_cache(maxsize=1 << 16)
def _key(word: str) -> str:
    core = _CORE.search(word)
    return fold(core[0] if core else word)


def core_span(text: str, word: Word) -> Span:
    core = _CORE.search(text, word.start, word.end)
    return core.span() if core else (word.start, word.end)


def shingles(keys: Sequence[str], size: int) -> list[int]:
    """A hash of each run of `size` words, which holds within this process alone."""
    return [hash(run) for run in zip(*(keys[at:] for at in range(size)), strict=False)]


def occurrences(text: str, value: str) -> Iterator[Span]:
    """Where `value` stands in `text`, other than inside a longer word or number."""
    start = text.find(value) if value else -1
    while start >= 0:
        end = start + len(value)
        if not (_joined(text[start - 1 : start], value[0]) or _joined(text[end : end + 1], value[-1])):
            yield start, end
        start = text.find(value, start + 1)


def _joined(beside: str, edge: str) -> bool:
    pair = beside + edge
    return len(pair) == 2 and (pair.isdigit() or (pair.isalpha() and len(_WORD.findall(pair)) == 1))


def identifier_key(identifier: Identifier) -> str:
    """Equal for one value in any case, and with any separators."""
    return "".join(filter(str.isalnum, fold(identifier.value)))


def merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    """In order, with those that touch or overlap as one."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return tuple(joined)
