"""A job: what to learn. It is data, and nothing in it reaches a site's policy or its audit."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from reticent.normalization import fold
from reticent.settings.base import ModelName, Name, Place, Settings
from reticent.settings.retrieval import Retrieval
from reticent.settings.schema import Schema
from reticent.settings.training import (
    LABELLED_LENGTH,
    PROSE_LENGTH,
    SHORT_LENGTH,
    Defences,
    Method,
    Training,
    training_faults,
    with_defaults,
)
from reticent.tasks import TASKS, Task, TaskSpec

Unit = Literal["record", "subject"]
LabelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]

_MONTH = 30 * 86400


class Privacy(Settings):
    """Differential privacy, for the whole job."""

    epsilon: float = Field(ge=0.05, le=100)
    delta: float = Field(1e-5, ge=1e-12, le=1e-2)
    unit: Unit = "record"
    clip: float = Field(1.0, gt=0)  # the largest norm of one unit's gradient


class Aggregation(Settings):
    """How updates are encoded for the encrypted sum."""

    # No weight may move further than this in a round. The mean is exact to value_range / 2^31 a silo.
    value_range: float = Field(8, ge=2**-20, le=2**20)


class Deadlines(Settings):
    """How long the aggregator waits at each step of a job, in seconds."""

    training: float = Field(86400, ge=5, le=_MONTH)  # for a silo to prepare, to train one round, or to audit
    phase: float = Field(600, ge=5, le=_MONTH)  # for each phase of the encrypted sum
    absence: float = Field(120, ge=5, le=_MONTH)  # of silence, after which the others go on without a silo
    patience: float = Field(3600, ge=5, le=_MONTH)  # of waiting for silos that the job cannot do without
    approval: float = Field(14 * 86400, ge=5, le=3 * _MONTH)  # for a site's officer to approve, or sign off


class Job(Settings):
    """What to learn, from which model, and how. Every silo of a federated job gets the same one."""

    name: Name = "job"
    purpose: str = Field("", max_length=2000)  # for the people who approve it
    task: Task
    model: ModelName | Literal[""] = ""  # a table has none
    labels: tuple[LabelName, ...] = Field((), max_length=10000)  # public, and never read from the data
    table: Annotated[Schema | None, Place.SETTINGS] = Field(None, alias="schema")
    retrieval: Retrieval = Retrieval()
    revision: str | None = Field(None, max_length=128)
    # The release to go on from: its folder in a local run, and its job's id in a served one.
    parent: ModelName | None = Field(None, alias="from")
    dataset: Name = "default"
    silos: tuple[Name, ...] = Field((), max_length=63)  # empty: every member of the consortium
    rounds: int = Field(3, ge=1, le=10000)
    seed: int = Field(0, ge=0, lt=2**63)
    method: Method = Method()
    training: Training = Training()
    aggregation: Aggregation = Aggregation()
    deadlines: Deadlines = Deadlines()
    privacy: Privacy | None = None
    defences: Defences = Defences()
    stop_on_leak: bool = False  # stop when a round's audit fails, and release the last round that passed
    fall_back: bool = False  # likewise when it is inconclusive. On by default, where the job allows it

    @property
    def spec(self) -> TaskSpec:
        return TASKS[self.task]

    @property
    def audits_each_round(self) -> bool:
        return self.stop_on_leak or self.fall_back

    @property
    def models(self) -> tuple[str, ...]:
        """Every pretrained model that the job loads."""
        encoder = self.retrieval.encoder if self.spec.trainer == "retrieval" else ""
        return tuple(name for name in (self.model, encoder) if name)

    def max_length_within(self, positions: int | None) -> int:
        """`training.max_length`, or its default for a model with so many positions."""
        if self.training.max_length is not None or self.spec.trainer != "transformer":
            return self.training.max_length or SHORT_LENGTH
        return min(LABELLED_LENGTH if self.spec.gives_label else PROSE_LENGTH, positions or PROSE_LENGTH)

    def with_training(self, **values: object) -> Self:
        return self.model_copy(update={"training": self.training.model_copy(update=values)})

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, written: Any) -> Any:
        return _with_fall_back(with_defaults(written))

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        unfit = training_faults(self.task, self.rounds, self.method, self.training, self.defences)
        if faults := [*self._task_faults(), *unfit, *self._privacy_faults()]:
            raise ValueError("; and ".join(faults))
        return self

    def _task_faults(self) -> Iterator[str]:
        for key, given in (("model", self.model), ("schema", self.table), ("labels", self.labels)):
            needed = key in self.spec.requires
            if needed and not given:
                yield f"the task {self.task} requires `{key}`"
            elif given and not needed:
                yield f"the task {self.task} takes no `{key}`"
        if len(self.labels) == 1 or len(set(map(fold, self.labels))) < len(self.labels):
            yield "`labels` needs two or more names that differ by more than case and spacing"
        if self.stop_on_leak and self.fall_back:
            yield "`stop_on_leak` and `fall_back` are two rules for when to stop; set one"
        if self.audits_each_round and self.defences.weight_noise:
            yield f"`defences.weight_noise` follows the last round, and `{self._rule}` may release an earlier"

    @property
    def _rule(self) -> str:
        return "stop_on_leak" if self.stop_on_leak else "fall_back"

    def _privacy_faults(self) -> Iterator[str]:
        """What would void the guarantee."""
        if self.privacy is None:
            return
        if self.spec.trainer == "retrieval":
            yield f"{self.task} trains on public data only, so `privacy` has no meaning for it"
        if self.defences.early_stopping:
            yield (
                "`privacy` cannot go with `defences.early_stopping`, which picks weights by private records "
                "that ε does not cover; fix the epochs instead"
            )
        if self.training.full_rate_records:
            yield "`privacy` cannot go with `training.full_rate_records`, which follows a count outside ε"
        if self.audits_each_round:
            yield f"`privacy` cannot go with `{self._rule}`, which picks weights by audits outside ε"
        if self.defences.near_duplicates and self.privacy.unit == "record":
            yield (
                "`defences.near_duplicates` lets one record decide whether another is kept, which voids "
                "record-level `privacy`; use `unit: subject`, where it works within each subject"
            )


def _with_fall_back(job: Any) -> Any:
    """A job that names `stop_on_leak` has chosen its rule, as every job stored without `fall_back` has."""
    if not isinstance(job, dict) or "stop_on_leak" in job or job.get("privacy") is not None:
        return job
    defences = job.get("defences")
    written = dict(defences) if isinstance(defences, dict | Defences) else {}
    return {"fall_back": not written.get("weight_noise")} | job
