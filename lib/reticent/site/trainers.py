"""Each task's learner."""

from pathlib import Path
from typing import Any

from reticent.settings.job import Job
from reticent.training.trainer import Learner


def open_learner(job: Job, *, index: Path | None = None) -> Learner[Any]:
    """`index` is the folder of the site's passages, for retrieval_qa."""
    if job.task == "retrieval_qa":
        from reticent.retrieval.trainer import RetrievalLearner

        return RetrievalLearner(job, index)
    if job.task == "table":
        from reticent.tables.trainer import TableLearner

        return TableLearner(job)
    from reticent.training.transformer_trainer import Engine

    return Engine(job)
