"""A job: what to learn. It is data, and nothing in it reaches a site's policy or its audit."""

from typing import Literal

from pydantic import Field, field_validator

from reticent.settings.base import ModelName, Name, Settings

_MONTH = 30 * 86400


class Method(Settings):
    kind: Literal["lora"] = "lora"
    rank: int = Field(16, ge=1, le=1024)
    alpha: float = Field(8, gt=0)
    dropout: float = Field(0, ge=0, lt=1)


class Training(Settings):
    epochs: int = Field(1, ge=1, le=1000)
    batch_size: int = Field(8, ge=1, le=65536)
    learning_rate: float = Field(5e-4, gt=0)
    max_length: int = Field(128, ge=8, le=131072)
    precision: Literal["auto", "fp32", "bf16"] = "auto"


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
    task: Literal["text"]
    model: ModelName
    revision: str | None = Field(None, max_length=128)
    dataset: Name = "default"
    silos: tuple[Name, ...] = Field((), max_length=63)  # empty: every member of the consortium
    rounds: int = Field(3, ge=1, le=10000)
    seed: int = Field(0, ge=0, lt=2**63)
    method: Method = Method()
    training: Training = Training()
    aggregation: Aggregation = Aggregation()
    deadlines: Deadlines = Deadlines()
    privacy: None = None
    defences: None = None

    @field_validator("privacy", "defences", mode="before")
    @classmethod
    def _not_offered(cls, value: object) -> None:
        if value is not None:
            raise ValueError(
                "this version does not offer it, and will not train as if it did; remove the key"
            )
