"""Documents, the passages that they are split into, and search results. No repr shows their text."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, field

from reticent.errors import InputError
from reticent.normalization import group_names, normalise
from reticent.records.sources.limits import MAX_RECORD
from reticent.retrieval.limits import MAX_GROUPS, MAX_NAME, check_metadata, check_unicode

PUBLIC = "public"  # the group that every caller is in
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese: a character is a word

_WORDS = 200  # some 260 tokens of English, which leaves a reader room for the question
_CHARACTERS = 2000
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]{{1,100}}")
_SENTENCE_END = re.compile(r"[.!?。！？][\"'”’)]*$")


@dataclass(frozen=True, slots=True, repr=False)
class Document:
    """A text to index, and who may read it.

    `readers` are group names. `subject` is the person, if any, by whom it can be erased, or several with
    semicolons between. `metadata` comes back with each hit, and can limit a search. `source` names the import
    that it is part of. In `text`, Markdown's headings and tables guide the splitting, and a form feed ends
    a page.
    """

    id: str
    text: str
    readers: frozenset[str]
    title: str = ""
    subject: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)
    source: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "readers", group_names(self.readers))
        if not normalise(self.id):
            raise InputError("the document has no id; fill it in")
        if not self.text.strip():
            raise InputError("the document has no text; fill it in")
        if not self.readers:
            raise InputError(
                "the document has no readers, and nothing is public by default; name its groups, or "
                "`public`, in a `readers` column or with --readers"
            )
        if any(group.startswith(("cn=", "ou=", "dc=")) for group in self.readers):
            # Commas separate groups, so `dc=example` would become a group that everyone is in.
            raise InputError("a reader is written as an LDAP name, whose commas would part it; use its CN")
        if len(self.readers) > MAX_GROUPS:
            raise InputError(f"the document passes the limit of {MAX_GROUPS:,} reader groups; merge some")
        if len(self.text) > MAX_RECORD:
            raise InputError(f"the document passes the limit of {MAX_RECORD // 2**20} MiB; split it")
        check_metadata(self.metadata)
        names = (self.id, self.title, self.subject, self.source, *self.readers)
        if max(map(len, names)) > MAX_NAME:
            raise InputError(
                f"an id, title, subject, source or group passes the limit of {MAX_NAME:,} characters"
            )
        check_unicode("".join((self.text, *names)), "the document")


@dataclass(frozen=True, slots=True, repr=False)
class Passage:
    """A part of a document, of at most 200 words. It is the unit that is stored and searched."""

    id: str  # its document's
    part: int  # from 1
    title: str
    text: str
    readers: tuple[str, ...]

    @property
    def content(self) -> str:
        """The text that is embedded and searched."""
        return f"{self.title}\n{self.text}" if self.title else self.text


@dataclass(frozen=True, slots=True)
class Hit:
    """A passage that a search found. `id` is its document's, and `part` counts from 1."""

    id: str = field(repr=False)
    score: float
    text: str = field(repr=False)
    title: str = field(repr=False)
    part: int


@dataclass(frozen=True, slots=True, repr=False)
class Answer:
    """A reader's answer, with the passages that it was shown."""

    text: str
    passages: list[Hit]
    finished: bool = True  # false: it may have been cut at the limit of new tokens


@dataclass(frozen=True)
class AddedCounts:
    """How many documents and passages one call stored."""

    documents: int = 0
    passages: int = 0
    left_out: int = 0  # documents of people who were erased for good

    def __add__(self, other: "AddedCounts") -> "AddedCounts":
        return AddedCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class SubjectCounts:
    """What an index can tell of one person."""

    documents: int  # that an erasure for good would remove
    without_subject: int  # which may be anyone's
    witnessed: bool = False  # whether an auditor keeps a copy of its erasures


def split(document: Document) -> list[Passage]:
    readers = tuple(sorted(document.readers))
    pieces = enumerate(_pieces(document.text), 1)
    return [Passage(document.id, part, document.title, text, readers) for part, text in pieces]


def _pieces(text: str) -> Iterator[str]:
    """Each word is in one piece. A piece ends with a sentence or a line, if one ends in its last half."""
    words: list[re.Match[str]] = []
    for word in _WORD.finditer(text):
        while words and (len(words) == _WORDS or word.end() - words[0].start() > _CHARACTERS):
            ends = (n for n in range(len(words), len(words) // 2, -1) if _ends_sentence(words[n - 1]))
            count = next(ends, len(words))
            yield text[words[0].start() : words[count - 1].end()]
            del words[:count]
        words.append(word)
    yield text[words[0].start() : words[-1].end()]


def _ends_sentence(word: re.Match[str]) -> bool:
    return word.string.startswith("\n", word.end()) or bool(_SENTENCE_END.search(word[0]))
