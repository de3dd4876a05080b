"""A job: what to learn. It is data, and nothing in it reaches a site's policy or its audit."""

from typing import Literal

from pydantic import Field

from reticent.settings.base import ModelName, Name, Settings
from reticent.settings.retrieval import Retrieval
from reticent.settings.schema import Schema
from reticent.settings.training import Defences, Method, Training

Task = Literal["text", "instruction", "classification", "retrieval_qa", "table"]
Unit = Literal["record", "subject"]

_MONTH = 30 * 86400


class Privacy(Settings):
    """Differential privacy, for the whole job."""

    epsilon: float = Field(ge=0.05, le=100)
    delta: float = Field(1e-5, ge=1e-12, le=1e-2)
    unit: Unit = "record"
    clip: float = Field(1.0, gt=0)  # the largest norm of one unit's gradient


class Aggregation(Settings):
    # No weight may move further than this in a round. The mean is exact to value_range / 2^31 a silo.
    value_range: float = Field(8, ge=2**-20, le=2**20)


class Deadlines(Settings):
    """In seconds."""

    training: float = Field(86400, ge=5, le=_MONTH)  # for a silo to prepare, to train one round, or to audit
    phase: float = Field(600, ge=5, le=_MONTH)  # for each phase of the encrypted sum
    absence: float = Field(120, ge=5, le=_MONTH)  # of silence, after which the others go on without a silo
    patience: float = Field(3600, ge=5, le=_MONTH)  # of waiting for silos that the job cannot do without


class Job(Settings):
    name: Name = "job"
    task: Task
    model: ModelName = ""  # a table has none
    labels: tuple[str, ...] = Field((), max_length=10000)  # of a classification; public, never read from data
    table: Schema | None = Field(None, alias="schema")
    retrieval: Retrieval = Retrieval()
    revision: str | None = Field(None, max_length=128)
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
