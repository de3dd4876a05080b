"""Splits a document into passages that its encoder reads to the end, at the document's own boundaries.

Each word is in one passage; only a table's header is repeated. No passage crosses a page.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import regex
from markdown_it import MarkdownIt

from reticent.retrieval.documents import Document, Passage
from reticent.retrieval.words import SENTENCE_END, UNSPACED
from reticent.settings.retrieval import PASSAGE_TOKENS

_CHARACTERS = 2000  # of a passage, since a tokenizer may give one token for any length of noise
_HEADING_CHARACTERS, _OPENING_CHARACTERS = 200, 300
_SLACK = 1.25  # a passage may pass its size by this much, if that leaves no short rest
_CUT_TOKENS = 2  # kept free, since a word that is cut may give more tokens than it had

_MARKDOWN = (
    MarkdownIt().enable("table").disable(["inline", "code", "html_block", "reference", "list", "blockquote"])
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]{{1,100}}")
# Capitalised words in a row, as in `Mrs. Okafor` or `LOPEZ, Maria`; or an id.
_NAME = regex.compile(r"\b\p{Lu}[\w'’-]*(?:[,.:]? \p{Lu}[\w'’-]*)+|\b[\p{Lu}-]*\d{5,}\b|\b\p{Lu}+-?\d{3,}\b")
_NOT_SPACE = re.compile(r"\S")
# Where a passage had best end: at a paragraph, a table's row, a sentence, a line or a word.
_ENDS = (
    re.compile(r"\S(?=[ \t]*\r?\n[ \t]*\r?\n)"),
    re.compile(r"\|(?=[ \t]*\r?\n)"),
    SENTENCE_END,
    re.compile(r"\S(?=[ \t]*[\r\n])"),
    re.compile(r"\S(?=\s)"),
)


def word_ends(text: str) -> list[int]:
    return [word.end() for word in _WORD.finditer(text)]


@dataclass(frozen=True)
class PassageSize:
    """How long passages are. Without an encoder's tokenizer, a word counts as a token."""

    tokens: int = PASSAGE_TOKENS  # that a passage's own text aims at
    limit: int = 2 * _CHARACTERS  # the tokens of a text that the encoder reads
    token_ends: Callable[[str], Sequence[int]] = word_ends

    def start_of(self, text: str, tokens: int) -> str:
        ends = self.token_ends(text)
        return text if len(ends) <= tokens else text[: ends[tokens - 1]] if tokens > 0 else ""


@dataclass(frozen=True, repr=False)
class Split:
    """A passage, and the text that the encoder is given for it."""

    passage: Passage
    encoded: str


@dataclass(repr=False)
class _Outline:
    """Where a page's headings and tables lie."""

    starts: list[int] = field(default_factory=list)  # of the headings
    headings: list[tuple[int, int, str]] = field(default_factory=list)  # the end, level and text of each
    bodies: list[int] = field(default_factory=list)  # where the rows of each table start
    tables: list[tuple[int, str]] = field(default_factory=list)  # the end and the header of each

    def header_at(self, position: int) -> str:
        end, header = self.tables[at - 1] if (at := bisect_right(self.bodies, position)) else (0, "")
        return header if position < end and len(header) <= _CHARACTERS else ""

    def in_heading(self, position: int) -> bool:
        return bool(at := bisect_right(self.starts, position - 1)) and position <= self.headings[at - 1][0]


def split(document: Document, size: PassageSize) -> list[Split]:
    readers, paged = tuple(sorted(document.readers)), "\f" in document.text
    found: list[Split] = []
    path: dict[int, str] = {}  # the open heading of each level
    names = _opening_names(document.text)
    for number, page in enumerate(document.text.split("\f"), 1):
        outline, position, passed = _outline(page), 0, 0
        while first := _NOT_SPACE.search(page, position):
            start = first.start()
            for _, level, heading in outline.headings[
                passed : (passed := bisect_right(outline.starts, start))
            ]:
                path = {above: text for above, text in path.items() if above < level} | {level: heading}
            section, header = " > ".join(path.values()), outline.header_at(start)
            shown = names if found else ""
            lines = filter(None, (document.title or shown, section, header.rstrip()))
            context = size.start_of("\n".join(lines), size.limit // 3)
            room = size.limit - len(size.token_ends(context)) - _CUT_TOKENS
            position = _end(page, start, outline, size, room)
            text = page[start:position].rstrip()
            passage = Passage(
                document.id,
                len(found) + 1,
                document.title,
                header + text,
                readers,
                page=number if paged else None,
                section=section,
                names=names,
            )
            found.append(Split(passage, f"{context}\n{text}" if context else text))
        for _, level, heading in outline.headings[passed:]:
            path = {above: text for above, text in path.items() if above < level} | {level: heading}
    return found


def _end(page: str, start: int, outline: _Outline, size: PassageSize, room: int) -> int:
    """Where the passage that begins at `start` ends. It has at most `room` tokens."""
    window = page[start : start + _CHARACTERS]
    ends, most = size.token_ends(window), max(1, min(size.tokens, room))
    fits = len(ends) <= min(size.tokens * _SLACK, room)
    last = start + (len(window) if fits or len(ends) < most else max(1, ends[most - 1]))
    least = start + ends[most // 4] if len(ends) > most // 4 else last  # shorter sections are joined
    at = bisect_right(outline.starts, least)
    if at < len(outline.starts) and outline.starts[at] <= last:
        return outline.starts[at]
    if last == len(page):
        return last
    for pattern in _ENDS:
        matches = pattern.finditer(page, (start + last) // 2, last + 20)
        if places := [
            one.end() for one in matches if one.end() <= last and not outline.in_heading(one.end())
        ]:
            return places[-1]
    return last


def _opening_names(text: str) -> str:
    """The names and ids at a document's start, which often are all that says whom it is about."""
    start = text.lstrip()[:_OPENING_CHARACTERS]
    whole = start if len(start) < _OPENING_CHARACTERS else start.rpartition(" ")[0]
    return "; ".join(dict.fromkeys(_NAME.findall(whole)))


def _outline(page: str) -> _Outline:
    outline = _Outline()
    if "\n" not in page or not any(mark in page for mark in ("#", "|", "--", "==")):
        return outline
    lines = [0, *accumulate(len(line) for line in _LINE.findall(page))]
    tokens = _MARKDOWN.parse(page)
    for token, following in pairwise(tokens):
        first, after = token.map or (0, 0)
        if token.type == "heading_open" and 0 < len(following.content) <= _HEADING_CHARACTERS:
            outline.starts.append(lines[first])
            outline.headings.append((lines[after], int(token.tag[1]), " ".join(following.content.split())))
        elif token.type == "table_open":
            outline.bodies.append(lines[first + 2])
            outline.tables.append((lines[after], page[lines[first] : lines[first + 2]]))
    return outline
