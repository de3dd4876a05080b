"""Opens the trainer that a job's task names. Each is imported only then: a table needs no transformers."""

from pathlib import Path
from typing import Any

from reticent.models.manifest import ADAPTER_FORMAT
from reticent.settings.job import Job
from reticent.training.trainer import Trainer


def open_trainer(
    job: Job, *, index: Path | None = None, adapter_format: int = ADAPTER_FORMAT
) -> Trainer[Any]:
    """`index` is the folder of the site's passages, for the retrieval trainer."""
    match job.spec.trainer:
        case "retrieval":
            from reticent.retrieval.trainer import RetrievalTrainer

            return RetrievalTrainer(job, index)
        case "table":
            from reticent.tables.trainer import TableTrainer

            return TableTrainer(job)
        case "transformer":
            from reticent.training.transformer_trainer import TransformerTrainer

            return TransformerTrainer(job, adapter_format)
