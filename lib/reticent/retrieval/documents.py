"""Documents, the passages that they are split into, and search results. No repr shows their text."""

import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field

from reticent.errors import InputError
from reticent.normalization import fold, group_names, normalise
from reticent.records.sources.limits import MAX_RECORD
from reticent.records.values import whole_number
from reticent.retrieval.limits import MAX_GROUPS, MAX_NAME, check_metadata, check_unicode

PUBLIC = "public"  # the group that every caller is in

_LETTERS_AND_DIGITS = re.compile(r"[^\W\d]+[-/]?\d[\w-]*")
_NUMBERS = re.compile(r"\d+(, \d+)+")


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
    """A part of a document. It is the unit that is stored and searched."""

    id: str  # its document's
    part: int  # from 1
    title: str
    text: str
    readers: tuple[str, ...]
    page: int | None = None
    section: str = ""  # the headings that it stands under
    names: str = ""  # and ids, from its document's first lines
    subject: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)
    source: str = ""
    version: str = ""  # a digest of its document's title and text

    @property
    def heading(self) -> str:
        """What says whom or what the text is about."""
        names = self.names if self.part > 1 else ""
        return "\n".join(filter(None, (self.subject, self.title, names, self.section)))

    @property
    def content(self) -> str:
        """The text that is searched by its words, and reranked."""
        return f"{heading}\n{self.text}" if (heading := self.heading) else self.text


@dataclass(frozen=True, slots=True)
class Hit:
    """A passage that a search found. `id` is its document's, and `part` counts from 1."""

    id: str = field(repr=False)
    score: float
    text: str = field(repr=False)
    title: str = field(repr=False)
    part: int
    page: int | None = None  # from 1, in a document that has pages
    section: str = field(default="", repr=False)
    metadata: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def of(cls, passage: Passage, score: float) -> "Hit":
        place = passage.part, passage.page, passage.section
        return cls(passage.id, score, passage.text, passage.title, *place, dict(passage.metadata))


@dataclass(frozen=True, slots=True, repr=False)
class Answer:
    """A reader's answer, with the passages that were read for it, and those of them that support it."""

    text: str
    passages: list[Hit]
    finished: bool = True  # false: it may have been cut at the limit of new tokens
    found: bool | None = None  # false: no passage answers, and `text` says so. None: that was not checked
    citations: list[Hit] = field(default_factory=list)


@dataclass(frozen=True)
class AddedCounts:
    """How many documents and passages one call stored."""

    documents: int = 0
    passages: int = 0
    left_out: int = 0  # documents of people who were erased for good
    replaced: int = 0  # of `documents`, those that were held in another form
    unchanged: int = 0  # and those that were held as they are
    new_source: int = 0  # of `replaced`, those that had come from elsewhere
    new_readers: int = 0  # and those that had other readers
    erased_before: int = 0  # of `documents`, those that are back after their id or subject was erased

    def __add__(self, other: "AddedCounts") -> "AddedCounts":
        return AddedCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class SubjectCounts:
    """What an index can tell of one person."""

    documents: int  # that an erasure for good would remove
    without_subject: int  # which may be anyone's
    witnessed: bool = False  # whether an auditor keeps a copy of its erasures


@dataclass(frozen=True, slots=True, repr=False)
class ListedDocument:
    """What an index holds of a document, without its text."""

    id: str
    title: str
    readers: list[str]
    subjects: list[str]
    source: str
    metadata: dict[str, str]
    passages: int


@dataclass(frozen=True, repr=False)
class Filter:
    """Limits a search to one person's documents, or to those with these values in their metadata."""

    subject: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        check_metadata(self.metadata)
        if self.subject is None:
            return
        check_unicode(self.subject, "the subject")
        if not 0 < len(normalise(self.subject)) <= MAX_NAME:
            raise InputError(f"give a subject of 1 to {MAX_NAME:,} characters, or leave it out")

    def __bool__(self) -> bool:
        return self.subject is not None or bool(self.metadata)


UNFILTERED = Filter()


def subjects_in(subject: str) -> list[str]:
    """Semicolons separate people. So do commas and bars between ids, but not in `Doe, Jane` or `1|42`."""
    people: list[str] = []
    for part in normalise(subject).split(";"):
        pieces = [piece.strip() for piece in re.split("[,|]", part)]
        are_ids = all(_LETTERS_AND_DIGITS.fullmatch(piece) for piece in pieces) or _NUMBERS.fullmatch(
            part.strip()
        )
        people += pieces if are_ids else [part.strip()]
    return list(dict.fromkeys(filter(None, people)))


def names_of(subject: str) -> set[str]:
    """By which a document is erased: each of its people, and the whole, which may be one id after all."""
    return {subject, subject.replace("; ", ";"), *subjects_in(subject)} if subject else set()


def metadata_terms(metadata: Mapping[str, str]) -> list[tuple[str, str]]:
    """What a filter compares, in which case and spacing do not count."""
    return [(fold(key), whole_number(fold(value))) for key, value in metadata.items()]
