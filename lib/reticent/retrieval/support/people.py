"""Whether a passage is about the people whom a question names.

To an encoder or a reader, two patients on the same drug are all but the same. So names and ids are compared
as words.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from reticent.retrieval.documents import Passage, subjects_in
from reticent.retrieval.support.english import ROLES, TITLES, Word, stems, words_of
from reticent.retrieval.support.names import IsCommon, known_names, mentions_in


class AskedAbout:
    """The people whom one question names."""

    def __init__(self, question: str, is_common: IsCommon | None) -> None:
        self.question, self._mentions = question, mentions_in(question, is_common)
        self._names = [one.keys for one in self._mentions if one.kind != "rare"]
        self._names_a_doctor = any(word.key == "dr" for word in words_of(question))

    def fits(self, passage: Passage) -> bool:
        """False if the passage may be about someone else."""
        people = len(subjects_in(passage.subject))
        if not (self._names or (people and self._mentions)):
            return True
        # Where there are several subjects, the passage itself must say whose it is.
        about = (passage.heading, *passage.metadata.values()) if people <= 1 else (passage.section,)
        heading, text = words_of("\n".join(about)), words_of(passage.text)
        if not self._names_a_doctor and (people or _role_in([*heading, *text])):
            heading, text = _without_doctors(heading), _without_doctors(text)
        if not self._names:
            return stems(one.keys[0] for one in self._mentions) <= stems(one.key for one in (*heading, *text))
        return all(
            _has(text, name)
            or (not people and _has_surname_alone(heading, text, name))
            # In a list of several people, the first lines speak only for the first.
            or (_has(heading, name) and (people == 1 or not _is_person(name) or not _has_other(text, name)))
            for name in self._names
        )

    def unnamed(self, passage: Passage) -> str | None:
        """The question with `the patient` for the passage's own person, whom a record names only at its top.

        None unless the passage is of one person's record, and names nobody else.
        """
        text, own = words_of(passage.text), words_of(f"{passage.subject}\n{passage.title}\n{passage.names}")
        role, people = _role_in([*own, *text]), len(subjects_in(passage.subject))
        if people > 1 or not (people or role):
            return None
        theirs = [
            one
            for one in self._mentions
            if _has([word for word in _without_doctors(own) if not word.text.islower()], one.keys)
        ]
        named = [key for one in theirs if one.kind != "id" for key in one.keys]
        if not theirs or (named and _has_other(text, named)):
            return None
        before, after = self.question[: theirs[0].start], self.question[theirs[0].end :]
        for previous, one in pairwise(theirs):
            if self.question[previous.end : one.start].strip(" ,("):
                break
            after = self.question[one.end :].removeprefix(")")
        return re.sub(r"(?i)\bthe $", "", before) + f"the {role or ROLES[0]}{after}"


def _role_in(words: Sequence[Word]) -> str | None:
    """What a record calls its person."""
    keys = {ROLES[0] if word.key in ("mrn", "pt") else word.key for word in words}
    return next((role for role in ROLES if role in keys), None)


def _is_person(name: Sequence[str]) -> bool:
    return any(word in known for known in known_names() for word in name)


def _has(words: Sequence[Word], name: Sequence[str]) -> bool:
    """In any order, with at most one word between: `Lopez, Maria` and `Maria J. Lopez` are Maria Lopez."""
    keys = [word.key for word in words]
    if len(name) == 1 and name[0].isdecimal():  # the number of P-0042 may be that of P0042
        return any(re.sub(r"^\D+", "", key) == name[0] for key in keys)
    starts = (at for at, key in enumerate(keys) if key in name)
    glued = (first + second for first, second in pairwise(keys))
    return any({*name} <= {*keys[at : at + len(name) + 1]} for at in starts) or "".join(name) in glued


def _has_surname_alone(heading: Sequence[Word], text: Sequence[Word], name: Sequence[str]) -> bool:
    """As an article calls a person whom it has introduced: with no title, and no other first name."""
    words = [*heading, *text]
    places = [at for at, word in enumerate(words) if word.key == name[-1]]
    neighbours = (word for at in places for word in words[max(0, at - 1) : at + 2] if word.key not in name)
    in_text = bool(places) and places[-1] >= len(heading)
    return in_text and not any(word.key in TITLES or word.is_capitalised for word in neighbours)


def _has_other(words: Sequence[Word], name: Sequence[str]) -> bool:
    """Whether they hold someone else's full name, other than a doctor's."""
    words = _without_doctors(words)
    return any(
        first.key in known_names()[0]
        and first.is_capitalised
        and second.is_capitalised
        and second.text.istitle()
        and second.before == " "
        and {first.key, second.key}.isdisjoint(name)
        for first, second in pairwise(words)
    )


def _without_doctors(words: Sequence[Word]) -> list[Word]:
    """A doctor is in the records of many patients, and may share a name with one."""
    kept, after_title = [], 3
    for word in words:
        continues = after_title == 0 or (after_title == 1 and word.before == " " and word.text.istitle())
        after_title = 0 if word.key == "dr" else after_title + 1 if continues else 3
        if not continues:
            kept.append(word)
    return kept
