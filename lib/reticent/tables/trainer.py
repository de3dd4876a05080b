"""The `table` task: a small network that learns a schema's label."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from reticent.evaluation.result import Utility
from reticent.models.files import BaseIdentity
from reticent.privacy.mechanism import Mechanism, composed
from reticent.progress import Progress
from reticent.records import Record
from reticent.settings.job import Job
from reticent.storage.files import private_folder
from reticent.tables.expert import Expert, ExpertCard, shapes
from reticent.tables.inputs import encode_rows, feature_of_input
from reticent.tables.utility import table_utility
from reticent.tasks.prompts import read_row
from reticent.training.loop import train_round
from reticent.training.objective import Objective, flat_weights, load_weights, numbered
from reticent.training.omissions import Omission
from reticent.training.sequences import LongRecords
from reticent.training.steps import ObserveStep, unobserved
from reticent.training.trainer import TrainingStats

_ROWS_AT_ONCE = 4096
# With torch's own, nearly all of a clipped gradient is the last bias's, and only the majority is learnt.
_GAINS = (1, 2.4, 4)
_MASKED_SHARE = 0.1  # of the values in each step, so that the expert learns to do without any of them


@dataclass(frozen=True)
class TableExamples:
    """A table's rows as the network's inputs and labels."""

    inputs: NDArray[np.float32]  # [rows, inputs], mapped from the disk
    labels: NDArray[np.int64]
    subjects: NDArray[np.int64]
    split_records: int = 0
    truncated_records: int = 0
    omissions: Mapping[Omission, int] = field(default_factory=dict)
    longest: int = 0


class TableTrainer:
    """The `Trainer` of the `table` task: a multilayer perceptron over a public schema's features."""

    def __init__(self, job: Job) -> None:
        assert job.table is not None
        self._job, self._schema = job, job.table
        self.max_length = job.max_length_within(None)
        self._card = ExpertCard(schema=job.table, privacy=job.privacy)
        self.identity = BaseIdentity(f"table {job.table.name}", "", f"sha256:{job.table.digest}", "")
        self._shapes = shapes(job.table)
        self._lock = threading.RLock()
        layers: list[nn.Module] = []
        rng = np.random.default_rng(job.seed)  # numpy's stream is the same on every machine
        for number, gain in enumerate(_GAINS):
            outputs, inputs = self._shapes[f"{number}.weight"]
            layer = nn.Linear(inputs, outputs)
            start = rng.uniform(-gain, gain, (outputs, inputs)) / inputs**0.5
            layer.weight.data = torch.from_numpy(start).float()
            layer.bias.data.zero_()
            layers += [layer, nn.ReLU()]
        self._network = nn.Sequential(*layers[:-1])

    def weights(self) -> NDArray[np.float32]:
        with self._lock:
            return flat_weights(list(self._network.parameters()))

    def load(self, weights: NDArray[np.floating]) -> None:
        with self._lock:
            load_weights(list(self._network.parameters()), weights)

    def go_on_from(self, folder: Path) -> None:
        """The card then states the privacy of the whole line, since its readers see no other."""
        earlier = Expert.read(folder)
        self._card = ExpertCard(
            schema=self._schema, privacy=composed([earlier.card.privacy, self._job.privacy])
        )
        self.load(np.concatenate([earlier.weights[name].ravel() for name in self._shapes]))

    def encode(self, records: Iterable[Record], long_records: LongRecords, folder: Path) -> TableExamples:
        path, stream = private_folder(folder) / "inputs", iter(records)
        places = {label: place for place, label in enumerate(self._schema.label.values)}
        labels: list[int] = []
        subjects: list[str] = []
        path.unlink(missing_ok=True)  # an earlier map of it stays whole
        with path.open("wb") as file:
            while part := list(islice(stream, _ROWS_AT_ONCE)):
                file.write(encode_rows(self._schema, [read_row(record.prompt) for record in part]).tobytes())
                labels += [places[record.text] for record in part]
                subjects += [record.subject for record in part]
        shape = (len(labels), len(feature_of_input(self._schema)))
        inputs = np.memmap(path, np.float32, "r", shape=shape) if labels else np.zeros(shape, np.float32)
        return TableExamples(inputs, np.array(labels, np.int64), numbered(subjects))

    def trained_parts(self, record: Record, long_records: LongRecords) -> list[Record]:
        return [record]

    def counts_in_loss(self, record: Record) -> bool:
        return True

    def train(
        self,
        examples: TableExamples,
        round_number: int,
        progress: Progress,
        *,
        mechanism: Mechanism | None = None,
        validation: TableExamples | None = None,
        observe: ObserveStep = unobserved,
        checkpoints: Path | None = None,
    ) -> TrainingStats:
        """It saves no checkpoint: a round takes seconds, and its masks come from one running generator."""
        # The job's seed is public. Under DP, a row's mask must not be known to depend on the rows before it.
        draw = os.urandom if mechanism else np.random.default_rng([self._job.seed, round_number, 1]).bytes
        feature_of, features = feature_of_input(self._schema), len(self._schema.features)

        def losses(indices: Sequence[int]) -> Tensor:
            rows = np.asarray(indices)
            shown = np.frombuffer(draw(len(rows) * features), np.uint8) >= 256 * _MASKED_SHARE
            inputs = torch.from_numpy(examples.inputs[rows] * shown.reshape(-1, features)[:, feature_of])
            labels = torch.from_numpy(examples.labels[rows])
            return nn.functional.cross_entropy(self._network(inputs), labels, reduction="none")

        def held_out_loss() -> float:
            assert validation is not None
            logprobs = self.inference().logprobs(validation.inputs)
            return -float(logprobs[np.arange(len(logprobs)), validation.labels].mean())

        records = np.arange(len(examples.labels))
        with self._lock:
            return train_round(
                Objective(self._network, losses, records, examples.subjects, per_sample=True),
                self._job,
                round_number,
                progress,
                mechanism=mechanism,
                validation=None if validation is None else held_out_loss,
                observe=observe,
            )

    def utility(self, examples: TableExamples, progress: Progress) -> Utility | None:
        if not len(examples.labels):
            return None
        return table_utility(self.inference().logprobs(examples.inputs), examples.labels)

    def save(self, folder: Path) -> None:
        self.inference().write(folder)

    def inference(self) -> Expert:
        """A copy of the present weights, which later training leaves alone."""
        with self._lock:
            arrays = (parameter.detach().numpy() for parameter in self._network.parameters())
            return Expert(self._card, dict(zip(self._shapes, arrays, strict=True)))
