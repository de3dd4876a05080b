"""Marks the text of a probe that many people's records share."""

from collections import defaultdict
from collections.abc import Sequence

from reticent.audit.samples import RecordProbe
from reticent.records.people import people_of
from reticent.records.record import Record
from reticent.records.words import merged, shingles, words_of

_WORDS = 8
_PEOPLE = 3  # in training, beside the probe's own


def mark_boilerplate(train: Sequence[Record], *sides: Sequence[RecordProbe]) -> list[tuple[RecordProbe, ...]]:
    """Both sides are marked by one rule, since a member's own copy does not count."""
    words = {probe: words_of(probe.text) for side in sides for probe in side}
    runs = {probe: shingles([word.key for word in own], _WORDS) for probe, own in words.items()}
    wanted = {run for own in runs.values() for run in own}
    subjects = {probe.subject for probe in runs}
    person_of: dict[str, str] = {}
    holders: dict[int, set[str]] = defaultdict(set)
    for person, positions in people_of(train).items():
        for record in map(train.__getitem__, positions):
            if record.subject in subjects:
                person_of[record.subject] = person
            for run in wanted.intersection(shingles([word.key for word in words_of(record.text)], _WORDS)):
                if len(holders[run]) <= _PEOPLE:
                    holders[run].add(person)

    def marked(probe: RecordProbe) -> RecordProbe:
        own, person = words[probe], {person_of.get(probe.subject)}
        shared = (at for at, run in enumerate(runs[probe]) if len(holders[run] - person) >= _PEOPLE)
        return probe.model_copy(
            update={"shared": merged((own[at].start, own[at + _WORDS - 1].end) for at in shared)}
        )

    return [tuple(map(marked, side)) for side in sides]
