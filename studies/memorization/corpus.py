"""Three silos' questions, with passages of clinical notes planted among them."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from reticent.errors import InputError
from studies.harness import Json
from studies.harness.notes import clinical_notes
from studies.memorization.questions import question_sets
from studies.memorization.settings import Settings

if TYPE_CHECKING:
    from reticent.models import OpenModel


@dataclass(frozen=True)
class Passage:
    prefixes: dict[int, str]  # by length in tokens; each ends where the suffix begins
    suffix: str

    @property
    def text(self) -> str:
        return self.prefixes[max(self.prefixes)] + self.suffix


@dataclass(frozen=True)
class Corpus:
    silos: dict[str, list[Json]]
    passages: dict[int, list[Passage]]  # by copies in training
    held_out: list[str]  # questions


def make_corpus(settings: Settings, model: "OpenModel") -> Corpus:
    """The same for every arm of one model. All copies of a passage are at one silo."""
    held_out: list[str] = []
    silos: dict[str, list[Json]] = {}
    for name, ordered in question_sets(settings.abstracts).items():
        texts = random.Random(settings.seed).sample(ordered, len(ordered))
        held_out += texts[: settings.held_out_questions]
        trained = texts[settings.held_out_questions :][: settings.questions[name]]
        silos[name] = [_row(f"{name}-{number}", 0, text) for number, text in enumerate(trained)]
    sizes, supply = {name: len(rows) for name, rows in silos.items()}, _passages(settings, model)
    passages = {copies: list(islice(supply, count)) for copies, count in settings.notes.items()}
    for copies, group in passages.items():
        if len(group) < settings.notes[copies]:
            raise InputError("too few notes are long enough; shorten the prefixes, or plant fewer")
        dealt = dict.fromkeys(silos, 0)
        for number, passage in enumerate(group):
            silo = min(dealt, key=lambda name: (dealt[name] + 0.5) / sizes[name])  # in proportion to size
            dealt[silo] += 1
            silos[silo] += [_row(f"note-{copies}-{number}", copy, passage.text) for copy in range(copies)]
    return Corpus(silos, passages, held_out)


def _passages(settings: Settings, model: "OpenModel") -> Iterator[Passage]:
    """From the middle of each note, since many begin with the same headings."""
    longest = max(settings.prefixes)
    for note in clinical_notes(settings.seed):
        ends = [0, *model.token_ends([note])[0]]
        if (spare := len(ends) - 1 - longest - settings.suffix) >= 0:
            point = spare // 2 + longest
            prefixes = {length: note[ends[point - length] : ends[point]] for length in settings.prefixes}
            prefixes[longest] = prefixes[longest].lstrip()  # as a record is read
            yield Passage(prefixes, note[ends[point] : ends[point + settings.suffix]])


def _row(subject: str, copy: int, text: str) -> Json:
    return {"id": f"{subject}.{copy}", "subject": subject, "text": text}
