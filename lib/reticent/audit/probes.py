"""What an audit asks about, fixed before training. Probes hold real records, and never leave the site."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count, islice, zip_longest

from pydantic import BaseModel, ConfigDict, Field

from reticent.audit.canaries import Canary, draw_canaries
from reticent.errors import InputError
from reticent.records.record import Record
from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Job

MIN_SAMPLE = 200  # records a side; a site that asks for more canaries gets more records too
MAX_CHARACTERS = 4000  # of one sequence, from its start
# Half of a shorter record is a few words, which a model can guess without having seen them.
MIN_EXTRACTABLE_CHARACTERS = 50

_random = secrets.SystemRandom()


class RecordProbe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    id: str = Field(repr=False)
    subject: str = Field(repr=False)
    text: str = Field(repr=False)

    @property
    def extractable(self) -> bool:
        return len(self.text) >= MIN_EXTRACTABLE_CHARACTERS


class Probes(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    canaries: tuple[Canary, ...] = Field(repr=False)
    controls: tuple[Canary, ...] = Field(repr=False)
    repeats: int = Field(ge=1)
    cut_canaries: int = Field(ge=0)  # which training would not read whole
    members: tuple[RecordProbe, ...] = Field(repr=False)
    held_out: tuple[RecordProbe, ...] = Field(repr=False)

    @property
    def planted(self) -> list[Record]:
        """The records to add to the training data, after duplicates have been dropped."""
        return [_as_record(n, canary) for n, canary in enumerate(self.canaries)] * self.repeats


def _as_record(number: int, canary: Canary) -> Record:
    """No file's subject holds a line break, so a canary is always a subject of its own."""
    return Record(f"canary\n{number}", f"canary\n{number}", canary.text)


def make_probes(
    train: Sequence[Record],
    held_out: Sequence[Record],
    policy: AuditPolicy,
    trained_parts: Callable[[Record], Sequence[Record]],
    job: Job,
) -> Probes:
    """`trained_parts` gives each example that training makes of a record."""
    if not {record.subject for record in train}.isdisjoint(record.subject for record in held_out):
        raise InputError(
            "a subject has records in both the training and the held-out data, which would hide leakage; "
            "hold out whole subjects"
        )
    canaries, controls = draw_canaries(policy.canaries)

    def probe(records: Sequence[Record]) -> tuple[RecordProbe, ...]:
        return tuple(
            RecordProbe(
                id=record.id,
                subject=record.subject,
                text=_any_part([part.text for part in trained_parts(record)]),
            )
            for record in _sample(records, max(MIN_SAMPLE, 2 * policy.canaries))
        )

    return Probes(
        canaries=canaries,
        controls=controls,
        repeats=policy.repeats,
        cut_canaries=sum(list(trained_parts(one)) != [one] for one in map(_as_record, count(), canaries)),
        members=probe(train),
        held_out=probe(held_out),
    )


def _any_part(parts: Sequence[str]) -> str:
    """Drawn by length. If it were always the first, a job's `max_length` could confine it to a letterhead."""
    parts = [part for part in parts if len(part) >= MIN_EXTRACTABLE_CHARACTERS] or parts
    (part,) = _random.choices(parts, [len(part) + 1 for part in parts])
    return part[:MAX_CHARACTERS]


def _sample(records: Sequence[Record], size: int) -> list[Record]:
    """One random record of each subject, in random order, then a second of each, until there are `size`."""
    by_subject: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_subject[record.subject].append(record)
    subjects = _random.sample(list(by_subject.values()), min(size, len(by_subject)))
    turns = zip_longest(*(_random.sample(own, min(size, len(own))) for own in subjects))
    return list(islice((record for turn in turns for record in turn if record is not None), size))
