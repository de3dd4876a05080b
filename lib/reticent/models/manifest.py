"""reticent.json: what a saved model was made from, and how to put it together again."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from reticent.errors import InputError
from reticent.models.files import BaseIdentity
from reticent.settings.job import Job
from reticent.settings.training import Method
from reticent.storage.documents import VersionedJson

MANIFEST = "reticent.json"

ModelTask = Literal["text", "instruction", "classification"]


class Recipe(BaseModel):
    """The part of a job that shapes its model. Nothing that a site may choose for itself is in it."""

    model_config = ConfigDict(frozen=True)

    task: ModelTask
    labels: tuple[str, ...] = ()
    method: Method
    frozen_layers: float = Field(0, ge=0, lt=1)

    @classmethod
    def of(cls, job: Job) -> Self:
        if job.task == "table" or job.task == "retrieval_qa":
            raise InputError(f"the task {job.task} has a learner of its own")
        frozen = job.defences.frozen_layers
        return cls(task=job.task, labels=job.labels, method=job.method, frozen_layers=frozen)


class Manifest(VersionedJson):
    base: BaseIdentity
    recipe: Recipe
