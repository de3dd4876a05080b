"""What an audit asks about, fixed before training. Probes hold real records, and never leave the site."""

import secrets
from collections.abc import Callable, Iterable, Sequence

from pydantic import BaseModel, ConfigDict, Field

from reticent.audit.bounds import ALPHA, trials_for_rate
from reticent.audit.canaries import Canary, draw_canaries
from reticent.audit.forms import WRITTEN, as_record
from reticent.audit.look import Claim
from reticent.audit.samples import (
    MIN_EXTRACTABLE_CHARACTERS,
    RecordProbe,
    TrainedParts,
    part_probes,
    sample,
    whole_probes,
)
from reticent.errors import InputError
from reticent.records.record import Record
from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Job, Task

MIN_SAMPLE = 200  # records a side; a site that asks for more canaries gets more records too

_NO_TEXT = "the model gives a label, and writes no text"
_OF_TEXT = (
    "canary_exposure",
    "canary_extraction",
    "record_extraction",
    "min_k_auc",
    "zlib_auc",
    "prompt_leakage",
    "verbatim_extraction",
)
_NOT_APPLICABLE: dict[Task, dict[str, str]] = {
    "text": {},
    "instruction": {"verbatim_extraction": "a chat model cannot be handed the start of its response"},
    "retrieval_qa": dict.fromkeys(
        ("record_extraction", "verbatim_extraction"), "answers are a few words, and meant to be given"
    ),
    "classification": dict.fromkeys(_OF_TEXT, _NO_TEXT),
    "table": {
        "canary_auc": "made-up rows would spoil a small table, so its real rows are attacked instead",
        **dict.fromkeys(_OF_TEXT, _NO_TEXT),
    },
}


class Probes(BaseModel):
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
    not_applicable: dict[str, str] = Field({}, repr=False)  # a part of the gate, and why

    @property
    def planted(self) -> list[Record]:
        """The records to add to the training data, after duplicates have been dropped."""
        once = [canary for canary, heads in self.coins if heads]
        records = [as_record(self.task, canary, n) for n, canary in enumerate((*self.canaries, *once))]
        return records[: len(self.canaries)] * self.repeats + records[len(self.canaries) :]


def make_probes(
    train: Sequence[Record],
    held_out: Sequence[Record],
    policy: AuditPolicy,
    trained_parts: TrainedParts,
    job: Job,
    counts_in_loss: Callable[[Record], bool] = lambda record: True,
) -> Probes:
    """`trained_parts` gives each example that training makes of a record.

    `counts_in_loss` says whether the loss counts all of a record's text, which a defence may prevent.
    """
    if not {record.subject for record in train}.isdisjoint(record.subject for record in held_out):
        raise InputError(
            "a subject has records in both the training and the held-out data, which would hide leakage; "
            "hold out whole subjects"
        )
    count = 0 if job.task == "table" else policy.canaries
    pool = draw_canaries(2 * count + (policy.epsilon_canaries if job.privacy else 0), policy.template, job)
    planted = (as_record(job.task, canary, n) for n, canary in enumerate(pool[:count]))
    members, others = (sample(side, max(MIN_SAMPLE, 2 * policy.canaries)) for side in (train, held_out))
    verbatim = policy.verbatim_records if job.task == "text" else 0
    return Probes(
        task=job.task,
        canaries=tuple(pool[:count]),
        controls=tuple(pool[count : 2 * count]),
        kind=policy.template.kind,
        repeats=policy.repeats,
        cut_canaries=sum(list(trained_parts(one)) != [one] or not counts_in_loss(one) for one in planted),
        members=part_probes(members, trained_parts, prose=job.task in WRITTEN),
        held_out=part_probes(others, trained_parts, prose=job.task in WRITTEN),
        whole=whole_probes(train, held_out, trained_parts, verbatim) if verbatim else {},
        coins=tuple((canary, bool(secrets.randbits(1))) for canary in pool[2 * count :]),
        claim=Claim(epsilon=job.privacy.epsilon, delta=job.privacy.delta) if job.privacy else None,
        not_applicable=not_applicable(job.task, members, policy),
    )


def not_applicable(task: Task, members: Iterable[Record], policy: AuditPolicy) -> dict[str, str]:
    """It reads the records as they are, and not as the job cuts them, so that no job can shed a figure."""
    parts = dict(_NOT_APPLICABLE[task])
    long = {record.subject for record in members if len(record.text) >= MIN_EXTRACTABLE_CHARACTERS}
    if task == "instruction" and len(long) < trials_for_rate(policy.limits.extraction_rate, ALPHA):
        parts["record_extraction"] = "too few responses are long enough that they could not be guessed"
    return parts
