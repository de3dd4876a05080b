"""Each task's learner."""

from typing import Any

from reticent.errors import InputError
from reticent.settings.job import Job
from reticent.training.engine import Engine
from reticent.training.learner import Learner


def open_learner(job: Job) -> Learner[Any]:
    if job.task in ("text", "instruction", "classification"):
        return Engine(job)
    raise InputError(f"the task {job.task} is not offered")
