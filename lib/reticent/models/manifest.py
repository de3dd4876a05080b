"""reticent.json: what a saved model was made from, and how to put it together again."""

from typing import Self, cast

from pydantic import BaseModel, ConfigDict, Field

from reticent.models.files import BaseIdentity
from reticent.settings.job import Job
from reticent.settings.training import Method
from reticent.storage.documents import VersionedJson
from reticent.tasks import TASKS, ModelTask, TaskSpec

MANIFEST = "reticent.json"
# Silos must save the same bytes, so a job keeps the format that it began with. Format 1 writes `lora_alpha`
# as a float and no generation_config.json, and also adapts the parts of a network that read no text.
ADAPTER_FORMAT = 2


class Recipe(BaseModel):
    """The part of a job that shapes its model. Nothing that a site may choose for itself is in it."""

    model_config = ConfigDict(frozen=True)

    task: ModelTask
    labels: tuple[str, ...] = ()
    method: Method
    frozen_layers: float = Field(0, ge=0, lt=1)

    @property
    def spec(self) -> TaskSpec:
        return TASKS[self.task]

    @classmethod
    def of(cls, job: Job) -> Self:
        frozen = job.defences.frozen_layers
        return cls(task=cast(ModelTask, job.task), labels=job.labels, method=job.method, frozen_layers=frozen)


class Manifest(VersionedJson):
    """The contents of reticent.json.

    Format 1 is for any model that learnt its answers right after the generation prompt. Format 2 is written
    only where the template puts them elsewhere, so that every other model keeps its digest.
    """

    format: int = 2
    base: BaseIdentity
    recipe: Recipe
