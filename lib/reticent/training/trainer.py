"""What a silo asks of a task. Every task trains through the one loop, behind this interface."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from reticent.errors import PolicyError
from reticent.evaluation.result import Utility
from reticent.inference.interface import Inference
from reticent.models.files import BaseIdentity
from reticent.privacy.mechanism import Mechanism
from reticent.progress import Progress
from reticent.records import Record
from reticent.training.omissions import Omission
from reticent.training.sequences import LongRecords
from reticent.training.steps import ObserveStep, unobserved


@dataclass(frozen=True)
class TrainingStats:
    """How much work a round of training did."""

    steps: int
    tokens: int  # over all epochs; 0 under DP
    seconds: float


class Examples(Protocol):
    """Records in the form that a task trains on, each still tied to its record and its subject."""

    @property
    def split_records(self) -> int: ...
    @property
    def truncated_records(self) -> int: ...
    @property
    def omissions(self) -> Mapping[Omission, int]:
        """How many records have each."""

    @property
    def longest(self) -> int:
        """The `max_length` that would keep every record whole, or 0 if that is not known."""


E = TypeVar("E", bound=Examples)


class Trainer(Protocol[E]):
    """One job's model at one site: it encodes records, trains rounds and answers audits. Thread-safe."""

    @property
    def identity(self) -> BaseIdentity: ...
    @property
    def max_length(self) -> int:
        """The job's, or the default that suits its model."""

    def weights(self) -> NDArray[np.float32]:
        """A copy of the values that silos average, flat, in an order that the job alone fixes."""

    def load(self, weights: NDArray[np.floating]) -> None: ...

    def go_on_from(self, folder: Path) -> None:
        """Takes the weights that `save` wrote for this same base. Raises `PolicyError` if they do not fit."""

    def encode(self, records: Iterable[Record], long_records: LongRecords, folder: Path) -> E:
        """`folder` is scratch space. Records with equal `subject` are one unit of subject-level DP."""

    def trained_parts(self, record: Record, long_records: LongRecords) -> list[Record]:
        """Each example that training makes of a record: `[record]` only if one example holds it all."""

    def counts_in_loss(self, record: Record) -> bool:
        """Whether training learns from every token of `record.text`. It must, if the record is a canary."""

    def train(
        self,
        examples: E,
        round_number: int,
        progress: Progress,
        *,
        mechanism: Mechanism | None = None,
        validation: E | None = None,
        observe: ObserveStep = unobserved,
        checkpoints: Path | None = None,
    ) -> TrainingStats:
        """One round, from 1. A round that fails changes no weight.

        A job with `privacy` needs `mechanism`, and one with early stopping needs `validation`. Without DP, a
        round that takes long saves its state in the folder `checkpoints`, and goes on from there.
        """

    def utility(self, examples: E, progress: Progress) -> Utility | None:
        """The base model against the present weights. None if there is nothing to measure."""

    def save(self, folder: Path) -> None:
        """Writes plain files, in no subfolder. The job and the weights alone fix their bytes."""

    def inference(self) -> Inference:
        """Answers for the present weights, and refuses once they change.

        `Query(record.prompt, (record.text,))` scores a record of any task. A classifier's continuations are
        labels, each scored as one token, and it generates its likeliest label.
        """


@runtime_checkable
class TriesStep(Protocol):
    """A trainer whose step under DP may not fit in memory."""

    def try_step(self, mechanism: Mechanism, folder: Path, progress: Progress) -> None:
        """Raises if the largest step could not run. It reads no record, and changes no weight."""


def require_same(**settings: tuple[object, object]) -> None:
    """Each is the earlier release's value of a job's key, and this job's."""
    if differing := [key for key, (earlier, own) in settings.items() if earlier != own]:
        keys = ", ".join(f"`{key}`" for key in differing)
        raise PolicyError(f"the job must have the same {keys} as the release that it goes on from")
