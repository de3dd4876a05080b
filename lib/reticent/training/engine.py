"""The front door to training: one job's model, its trainable weights, and what can be done with them."""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from reticent.errors import InputError, RunError
from reticent.inference.interface import Inference
from reticent.inference.local import LocalInference
from reticent.inference.scoring import score_whole
from reticent.models.loading import load_base_model
from reticent.models.lora import Lora
from reticent.progress import Progress, silent
from reticent.settings.job import Job
from reticent.training.loop import TrainingStats, train_round
from reticent.training.sequences import LongRecords, Sequences, write_sequences

_SEQUENCES_AT_ONCE = 64


class Engine:
    """Safe to share between threads: calls that use the model take turns."""

    def __init__(self, job: Job) -> None:
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._job = job
        self._base = load_base_model(job.model, job.revision, device)
        self.identity = self._base.identity
        positions = self._base.model.positions
        if positions is not None and job.training.max_length > positions:
            raise InputError(
                f"training.max_length is {job.training.max_length}, but model {job.model} has "
                f"{positions} positions; lower it"
            )
        self._adapter = Lora(self._base.model.network, job.method, job.seed)
        self._parameters = list(self._adapter.parameters.values())
        self._lock = threading.RLock()
        self._version = 0  # rises whenever the weights change

    def weights(self) -> NDArray[np.float32]:
        """A copy of the trainable values, flat, in an order that the job alone fixes."""
        with self._lock:
            return torch.cat([p.detach().flatten().cpu() for p in self._parameters]).numpy()

    def load(self, weights: NDArray[np.floating]) -> None:
        sizes = [parameter.numel() for parameter in self._parameters]
        if weights.shape != (sum(sizes),):
            raise InputError(f"this job has {sum(sizes)} trainable values, not an array of {weights.shape}")
        values = torch.tensor(weights, dtype=torch.float32)
        if not values.isfinite().all():
            raise InputError("the weights to load hold NaN or infinity")
        with self._lock, torch.no_grad():
            self._version += not np.array_equal(values.numpy(), self.weights())
            for parameter, part in zip(self._parameters, values.split(sizes), strict=True):
                parameter.copy_(part.view_as(parameter))

    def encode(self, texts: Iterable[str], long_records: LongRecords, folder: Path) -> Sequences:
        """Tokenizes records into scratch space in `folder`, which only its owner may then enter."""
        return write_sequences(
            texts, self._base.tokenizer, self._job.training.max_length, long_records, folder
        )

    def trained_parts(self, text: str, long_records: LongRecords) -> list[str]:
        """The text of each sequence that training makes of a record: `[text]` only if one holds it all."""
        parts = self._base.tokenizer.windows(text, self._job.training.max_length)
        return parts if long_records == "split" else parts[:1]

    def train(self, sequences: Sequences, round_number: int, progress: Progress = silent) -> TrainingStats:
        """Trains round `round_number` (from 1). A round that fails or is stopped changes no weight."""
        if round_number < 1:
            raise ValueError("rounds are numbered from 1")
        with self._lock, _memory_errors():
            before = self.weights()
            self._version += 1
            try:
                return train_round(self._base, self._adapter, self._job, sequences, round_number, progress)
            except BaseException:
                self.load(before)
                raise

    def loss(self, sequences: Sequences, *, base: bool, progress: Progress = silent) -> tuple[float, int]:
        """The summed negative log-likelihood in nats, computed in fp32, and the tokens that it covers."""
        order = np.argsort(sequences.lengths, kind="stable")
        total = 0.0
        with self._reading(base):
            for start in range(0, len(order), _SEQUENCES_AT_ONCE):
                progress("evaluating", start, len(order))
                rows = [sequences[index] for index in order[start : start + _SEQUENCES_AT_ONCE]]
                scores = score_whole(self._base.model, [[self._base.tokenizer.begin, *row] for row in rows])
                total -= math.fsum(score.logprobs.sum(dtype=np.float64) for score in scores)
        progress("evaluating", len(order), len(order))
        return total, sequences.tokens

    def save(self, folder: Path) -> None:
        """Writes an adapter that stock PEFT loads. The job and the weights alone fix its bytes."""
        with self._lock:
            self._adapter.save(folder, self.identity)

    def inference(self) -> Inference:
        """Answers for the present weights, in fp32. Once they change it refuses, not to mislead an audit."""
        version = self._version

        @contextmanager
        def reading(base: bool) -> Iterator[None]:
            with self._reading(base):
                if self._version != version:
                    raise RunError("the weights have changed since this inference began; start another")
                yield

        return LocalInference(self._base.model, self._base.tokenizer, reading)

    @contextmanager
    def _reading(self, base: bool) -> Iterator[None]:
        with self._lock, self._adapter.applied(enabled=not base), torch.no_grad(), _memory_errors():
            yield


@contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError):
        raise RunError("out of memory; lower training.max_length, or name a smaller model") from None
