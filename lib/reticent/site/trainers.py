"""Each task's learner."""

from pathlib import Path
from typing import Any

from reticent.settings.job import Job
from reticent.training.trainer import Trainer


def open_trainer(job: Job, *, index: Path | None = None) -> Trainer[Any]:
    """`index` is the folder of the site's passages, for retrieval_qa."""
    if job.task == "retrieval_qa":
        from reticent.retrieval.trainer import RetrievalTrainer

        return RetrievalTrainer(job, index)
    if job.task == "table":
        from reticent.tables.trainer import TableTrainer

        return TableTrainer(job)
    from reticent.training.transformer_trainer import TransformerTrainer

    return TransformerTrainer(job)
