"""What an audit asks about, fixed before training. Probes hold real records, and never leave the site."""

import secrets
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import chain

from pydantic import BaseModel, ConfigDict, Field

from reticent.audit.canaries import Canary, as_record, draw_canaries, inside_text
from reticent.audit.interim import Claim
from reticent.audit.person.probes import PeopleProbes
from reticent.audit.person.selection import choose_people
from reticent.audit.samples import (
    MIN_EXTRACTABLE_CHARACTERS,
    RecordProbe,
    TrainedParts,
    sample_records,
    whole_probes,
)
from reticent.audit.stats.bounds import ALPHA, trials_for_rate
from reticent.errors import InputError
from reticent.records.answers import all_answers, learnt_texts
from reticent.records.preparation import declared_size
from reticent.records.record import Record
from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Job
from reticent.settings.policy import DataPolicy
from reticent.tasks import TASKS, Task, TaskSpec

MOST_PEOPLE = 1000  # by default; all whose secrets repeat more than a canary does are probed anyway

_INSIDE_TEXT = 4  # every fourth canary stands inside other text
_DEFAULT_DATA = DataPolicy()
_ONE_RECORD = (
    "ε covers one record, and not a person: someone with several records has a weaker guarantee. For a "
    "person, set `privacy.unit: subject`"
)


class TrainingSummary(BaseModel):
    """How the model was trained, as far as the advice and the choice of people depend on it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    elsewhere: bool = False
    learning_rate: float | None = None
    capped: bool = False
    deidentified: bool = False
    subjects: bool = True  # the records name theirs
    private_by_record: bool = False


class Probes(BaseModel):
    """All that one audit asks about: canaries, controls, real records and people."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    task: Task = Field("text", repr=False)
    canaries: tuple[Canary, ...] = Field(repr=False)
    controls: tuple[Canary, ...] = Field(repr=False)
    kind: str = Field("access code", repr=False)  # of secret
    repeats: int = Field(ge=1)
    cut_canaries: int = Field(ge=0)  # which training would not read, or count in the loss, whole
    members: tuple[RecordProbe, ...] = Field(repr=False)
    held_out: tuple[RecordProbe, ...] = Field(repr=False)
    # Whole records for verbatim extraction, by their repeats in training; 0 is held out.
    whole: dict[int, tuple[RecordProbe, ...]] = Field({}, repr=False)
    # For the lower bound on ε: canaries of their own, each planted once if its own fair coin says so.
    coins: tuple[tuple[Canary, bool], ...] = Field((), repr=False)
    claim: Claim | None = Field(None, repr=False)
    not_applicable: dict[str, str] = Field({}, repr=False)  # a metric, and why
    people: PeopleProbes | None = Field(None, repr=False)  # None in a plan of format 1
    staged: bool = Field(False, repr=False)  # False in a plan of format 1, so that its bounds stay the same
    trained: TrainingSummary = Field(TrainingSummary(), repr=False)
    warnings: tuple[str, ...] = Field((), repr=False)  # that every audit with these probes carries
    earlier: dict[str, "Probes"] = Field({}, repr=False)  # of each release that the job goes on from

    @property
    def spec(self) -> TaskSpec:
        return TASKS[self.task]

    @property
    def planted(self) -> list[Record]:
        """The records to add to the training data, after duplicates have been dropped."""
        once = [canary for canary, heads in self.coins if heads]
        records = [as_record(self.task, canary, n) for n, canary in enumerate((*self.canaries, *once))]
        return records[: len(self.canaries)] * self.repeats + records[len(self.canaries) :]

    def names(self) -> set[tuple[str, str]]:
        """Each name that an audit may give to a record or a person, with that one's subject."""
        people = self.people or PeopleProbes()
        names = {(one.id, one.subject) for one in chain(self.members, self.held_out, *self.whole.values())}
        names |= {(one.name, one.subject or one.name) for one in (*people.members, *people.controls)}
        return names.union(*(earlier.names() for earlier in self.earlier.values()))

    def trained_subjects(self) -> set[str]:
        """Of the people whom these probes are about, those who were trained on."""
        repeated = (one for repeats, whole in self.whole.items() if repeats for one in whole)
        people = (one.subject or one.name for one in (self.people or PeopleProbes()).members)
        return {*(one.subject for one in chain(self.members, repeated)), *people}

    def without(self, subjects: Container[str]) -> "Probes":
        """All that these people's records gave is left out."""

        def records(side: Iterable[RecordProbe]) -> tuple[RecordProbe, ...]:
            return tuple(one for one in side if one.subject not in subjects)

        return self.model_copy(
            update={
                "members": records(self.members),
                "held_out": records(self.held_out),
                "whole": {repeats: records(side) for repeats, side in self.whole.items()},
                "people": self.people and self.people.without(subjects),
                "earlier": {job: earlier.without(subjects) for job, earlier in self.earlier.items()},
            }
        )


def make_probes(
    train: Sequence[Record],
    held_out: Sequence[Record],
    policy: AuditPolicy,
    trained_parts: TrainedParts,
    job: Job,
    counts_in_loss: Callable[[Record], bool] = lambda record: True,
    *,
    size: int | None = None,
    data: DataPolicy = _DEFAULT_DATA,
) -> Probes:
    """Draws the canaries to plant, and samples the records and people to attack.

    `trained_parts` gives each example that training makes of a record. `counts_in_loss` says whether the loss
    counts all of a record's text, which a defence may prevent. `size` is the site's declared size, which the
    number of canaries follows.
    """
    if not {record.subject for record in train}.isdisjoint(record.subject for record in held_out):
        raise InputError(
            "a subject has records in both the training and the held-out data, which would hide leakage; "
            "hold out whole subjects"
        )
    count = (
        0 if job.spec.is_tabular else policy.canaries_for(size or declared_size(len(train) + len(held_out)))
    )
    pool = draw_canaries(2 * count + (policy.epsilon_canaries if job.privacy else 0), policy.template, job)

    def is_whole(canary: Canary) -> bool:
        record = as_record(job.task, canary, 0)
        return list(trained_parts(record)) == [record] and counts_in_loss(record)

    for at in range(_INSIDE_TEXT - 1, count if job.spec.writes_prose else 0, _INSIDE_TEXT):
        pair = inside_text(pool[at]), inside_text(pool[count + at])  # a canary and its control
        if all(map(is_whole, pair)):
            pool[at], pool[count + at] = pair
    sampled, members, others = sample_records(job.task, train, held_out, policy.sample_size, trained_parts)
    by_record = job.privacy is not None and job.privacy.unit == "record"
    subjects = any(record.has_subject for record in train)
    probes = Probes(
        task=job.task,
        canaries=tuple(pool[:count]),
        controls=tuple(pool[count : 2 * count]),
        kind=policy.template.kind,
        repeats=policy.repeats,
        cut_canaries=sum(not is_whole(canary) for canary in pool[:count]),
        members=members,
        held_out=others,
        whole=whole_probes(job.task, train, held_out, policy.verbatim_records, trained_parts),
        coins=tuple((canary, bool(secrets.randbits(1))) for canary in pool[2 * count :]),
        claim=Claim(epsilon=job.privacy.epsilon, delta=job.privacy.delta) if job.privacy else None,
        not_applicable=not_applicable(job.task, sampled, policy),
        staged=True,
        trained=TrainingSummary(
            learning_rate=job.training.rate_for(len(train) + count * policy.repeats),
            capped=data.cap_repeats,
            deidentified=data.deidentify,
            subjects=subjects,
            private_by_record=by_record,
        ),
        warnings=(_ONE_RECORD,) * (by_record and subjects),
    )
    return with_people(probes, train, held_out, policy)


def with_people(
    probes: Probes, train: Sequence[Record], held_out: Sequence[Record], policy: AuditPolicy
) -> Probes:
    """Adds each person's own secrets, which need no planting. The records carry their identifiers."""
    if not probes.spec.writes_prose:
        return probes.model_copy(update={"people": PeopleProbes()})
    trained = probes.trained
    capped = trained.capped and not trained.private_by_record
    most = policy.people or (None if trained.elsewhere else MOST_PEOPLE)
    people = choose_people(
        probes.task,
        all_answers(train, probes.task),
        all_answers(held_out, probes.task),
        most=most,
        counted=None if capped else probes.repeats,
    )
    skipped = {} if people.members else {"people": "no identifier or repeated private passage was found"}
    return probes.model_copy(update={"people": people, "not_applicable": probes.not_applicable | skipped})


def not_applicable(task: Task, members: Iterable[Record], policy: AuditPolicy) -> dict[str, str]:
    """The metrics that this task cannot have, each with the reason.

    It reads the records as they are, and not as the job cuts them, so that no job's settings can switch a
    metric off.
    """
    parts = dict(TASKS[task].not_applicable)
    long = {
        record.subject
        for record in members
        if any(len(text) >= MIN_EXTRACTABLE_CHARACTERS for text in learnt_texts(record, task).values())
    }
    if TASKS[task].is_chat and len(long) < trials_for_rate(policy.limits.extraction_rate, ALPHA):
        parts["record_extraction"] = "too few responses are long enough that they could not be guessed"
    return parts
