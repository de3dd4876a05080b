"""Which part of a passage, if any, is about the people whom a question names.

To an encoder or a reader, two patients on the same drug are all but the same. So names and ids are compared
as words.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from reticent.normalization import fold
from reticent.retrieval.documents import Passage, subjects_in
from reticent.retrieval.support.english import ROLES, Word, stems, words_of
from reticent.retrieval.support.identities import PERSONS_CODE, Id, Name
from reticent.retrieval.support.owners import Owner, Owners, Sentence
from reticent.retrieval.support.question import InVocabulary, mentions_in

_PRECEDING = 20  # passages that are read to learn whose part a passage begins in


@dataclass(frozen=True, repr=False)
class Reading:
    """A passage, cut to the person asked about, and the question as it is to be put to that passage."""

    passage: Passage
    question: str  # for a person's own record, with `the patient` for their name
    is_record: bool


class AskedAbout:
    """The people whom one question names. `document_of` gives all the passages of a passage's document."""

    def __init__(
        self,
        question: str,
        in_vocabulary: InVocabulary | None,
        document_of: Callable[[Passage], Sequence[Passage]],
        subject: str | None = None,
    ) -> None:
        """`subject` is the one that the search is limited to."""
        self._question, self._asked = question, mentions_in(question, in_vocabulary)
        self._document_of, self._subject = document_of, subject
        self._documents: dict[str, Sequence[Passage]] = {}
        self._matched: set[str] = set()

    @property
    def names_nobody(self) -> bool:
        return not (self._asked.names or self._asked.ids)

    @property
    def is_ambiguous(self) -> bool:
        """Whether the passages read so far are of several subjects who all have the name asked for."""
        return len(self._matched) > 1

    def read(self, passage: Passage) -> Reading | None:
        """None if the passage may be about someone else."""
        if self._subject and not passage.subject:  # it was stored before passages held their subjects
            passage = replace(passage, subject=self._subject)
        asked, people = self._asked, subjects_in(passage.subject)
        # Where there are several subjects, the text itself must say whose each part is.
        content = replace(passage, subject="").content if len(people) > 1 else passage.content
        words = words_of("\n".join((content, *passage.metadata.values())))
        held = stems(word.key for word in words)
        if self.names_nobody:
            # Where nobody is named for sure, a rare word may be a name, and a record must have it.
            is_personal = bool(people) or _names_a_person(passage.names, words)
            wanted = asked.proper + (asked.rare if is_personal and not self._subject else [])
            return Reading(passage, self._question, bool(people)) if stems(wanted) <= held else None
        owners, sentences, opening = self._owners(passage, people)
        role = _role_in([*opening, *words])
        is_record = bool(people) or any(
            one.ids or one.is_labelled or (role and any(name.is_known for name in one.names))
            for one in owners
        )
        if not (is_record or asked.ids or any(name.is_known for name in asked.names)):
            # In an article, such a name is more often a term, whose words may come in any form.
            wanted = [*asked.proper, *(key for name in asked.names for key in name.keys)]
            return Reading(passage, self._question, False) if stems(wanted) <= held else None
        mentions: list[Name | Id] = [*asked.names, *asked.ids]
        theirs = [one for one in owners if any(_identifies(mention, one) for mention in mentions)]
        others = [mention for mention in mentions if not any(_identifies(mention, one) for one in theirs)]
        if not all(self._is_mentioned(one, sentences, words, is_record, bool(theirs)) for one in others):
            return None
        if not theirs:
            return Reading(passage, self._question, bool(people)) if stems(asked.proper) <= held else None
        if is_record and len(theirs) > 1 and len(asked.names) <= 1 and asked.ids:
            return None  # the name is one person's, and the id another's
        kept = [one for one in sentences if one.owner in theirs or (not is_record and self._names_them(one))]
        if not kept:
            return None
        passage = replace(passage, text="".join(one.text for one in kept).strip())
        if len(people) == 1:
            self._matched.add(fold(people[0]))
        if not is_record or len(theirs) > 1:
            return Reading(passage, self._question, is_record)
        return Reading(passage, self._unnamed([one for one in mentions if one not in others], role), True)

    def _owners(self, passage: Passage, people: list[str]) -> tuple[list[Owner], list[Sentence], list[Word]]:
        """The document's people up to this passage, its sentences, and the words of the document's start."""
        if passage.part > 1 and passage.id not in self._documents:
            self._documents[passage.id] = self._document_of(passage)
        earlier = self._documents.get(passage.id, ())[: passage.part - 1]
        owners = Owners(self._asked.names, one_person=len(people) == 1)
        if len(people) == 1:
            owners.current.ids += _subject_ids(people[0])
            owners.read(people[0])  # which may be a name
        for text in (passage.title, *(one.text for one in earlier[:1])):
            owners.read(text)
        if len(earlier) > _PRECEDING + 1:
            owners.skip()
        for one in earlier[1:][-_PRECEDING:] if len(people) != 1 else ():
            owners.read(one.text)
        sentences = owners.read(passage.text)
        return owners.all, sentences, words_of(earlier[0].text if earlier else "")

    def _is_mentioned(
        self, asked: Name | Id, sentences: list[Sentence], words: list[Word], is_record: bool, has_owner: bool
    ) -> bool:
        """For one who is not the passage's own person, whom a record cannot answer for alone."""
        if isinstance(asked, Id):
            return not (is_record and (asked.label or PERSONS_CODE.fullmatch(asked.key))) and any(
                word.key == asked.key for word in words
            )
        # A search that is limited to a subject has said whose record it is, and a term may look like a name.
        is_term = bool(self._subject) and not asked.is_known
        if is_record and not (has_owner or is_term or asked.title == "dr"):
            return False
        names = [name for one in sentences for name in one.names]
        if any(map(asked.can_be, names)):
            return True
        if is_record:
            return False
        # An article calls a person by one of their names, and its title may be all that has the name.
        alone = any(name.keys in (asked.keys[:1], asked.keys[-1:]) and not name.title for name in names)
        return alone or f" {' '.join(asked.keys)} " in f" {' '.join(word.key for word in words)} "

    def _names_them(self, sentence: Sentence) -> bool:
        return any(asked.keys[-1] in name.keys for asked in self._asked.names for name in sentence.names)

    def _unnamed(self, own: list[Name | Id], role: str | None) -> str:
        question = self._question
        for number, one in reversed(list(enumerate(sorted(own, key=lambda one: one.start)))):
            before, after = question[: one.start], question[one.end :]
            if number:  # `Maria Lopez (MRN 12)` is one person
                question = before.rstrip(" ,(") + after.removeprefix(")")
            else:
                before = re.sub(rf"(?i)\b(the )?(({'|'.join(ROLES)}|pt) (in )?)?$", "", before, count=1)
                question = f"{before}the {role or ROLES[0]}{after}"
        return question


def _identifies(asked: Name | Id, owner: Owner) -> bool:
    if isinstance(asked, Name):
        return any(map(asked.can_be, owner.names))
    return any(map(asked.can_be, owner.ids))


def _subject_ids(subject: str) -> list[Id]:
    """`Patient/123` is known by its whole, and by its last word."""
    keys = [word.key for word in words_of(subject)]
    return [Id("subject", key, 0, 0) for key in {"".join(keys), *keys[-1:]}]


def _names_a_person(names: str, words: Sequence[Word]) -> bool:
    """Whether a document's first lines do, as in a record that was given no subject."""
    owners = Owners((), one_person=True)
    owners.read(names)
    first = owners.current
    return bool(first.ids or first.is_labelled or (first.names and _role_in(words)))


def _role_in(words: Sequence[Word]) -> str | None:
    """What a record calls its person."""
    keys = {ROLES[0] if word.key in ("mrn", "pt") else word.key for word in words}
    return next((role for role in ROLES if role in keys), None)
