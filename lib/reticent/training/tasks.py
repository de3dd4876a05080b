"""Each task's learner."""

from pathlib import Path
from typing import Any

from reticent.settings.job import Job
from reticent.training.learner import Learner


def open_learner(job: Job, *, index: Path | None = None) -> Learner[Any]:
    """`index` is the folder of the site's passages, for retrieval_qa."""
    if job.task == "retrieval_qa":
        from reticent.retrieval.learner import RetrievalLearner

        return RetrievalLearner(job, index)
    if job.task == "table":
        from reticent.tables.learner import TableLearner

        return TableLearner(job)
    from reticent.training.engine import Engine  # transformers is slow to import, and a table needs none

    return Engine(job)
