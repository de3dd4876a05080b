"""One round of training, for any task."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reticent.errors import DivergenceError, InputError
from reticent.privacy.mechanism import Mechanism
from reticent.progress import Progress
from reticent.settings.job import Job
from reticent.settings.training import Training
from reticent.training.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from reticent.training.dp.gradients import private_gradients
from reticent.training.dp.noise import add_noise
from reticent.training.objective import FlatBuffer, Objective
from reticent.training.trainer import TrainingStats


def train_round(
    objective: Objective,
    job: Job,
    round_number: int,
    progress: Progress,
    *,
    mechanism: Mechanism | None = None,
    validation: Callable[[], float] | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
) -> TrainingStats:
    """Trains round `round_number` (from 1). A round that fails or is stopped changes no weight.

    `validation` gives the present held-out loss. Nothing is carried over from an earlier round, so a
    restarted process repeats a round without DP bit for bit.
    """
    check_round(job, round_number, mechanism, validation is not None)
    started, training, defences = time.perf_counter(), job.training, job.defences
    parameters = objective.parameters
    optimizer = _optimizer(parameters, training)
    steps_per_epoch = -(-len(objective) // training.batch_size)
    steps = mechanism.steps if mechanism else training.epochs * steps_per_epoch
    done = tokens = 0
    with _in_training(objective) as gradient:
        stopping = (
            _EarlyStopping(objective, validation, group) if validation and defences.early_stopping else None
        )
        progress("training", 0, steps)
        for counted in (
            private_gradients(objective, gradient, job, mechanism, group)
            if mechanism
            else _plain_gradients(objective, gradient, job, round_number, group)
        ):
            _require_finite("a gradient", [gradient.values], round_number)
            if defences.gradient_clip and (norm := gradient.norm()) > defences.gradient_clip:
                gradient.values.mul_(defences.gradient_clip / norm)
            rate = training.learning_rate * rate_factor(done, steps, round_number, job.rounds)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            _require_finite("a weight", parameters, round_number)
            done, tokens = done + 1, tokens + counted
            progress("training", done, steps)
            if stopping and done % steps_per_epoch == 0:
                assert defences.early_stopping is not None
                if stopping.epochs_without_gain() >= defences.early_stopping.patience:
                    break
        if stopping:
            _restore(parameters, stopping.weights)
        if defences.weight_noise and round_number == job.rounds:
            for parameter in parameters:
                add_noise(parameter.data, defences.weight_noise)
    return TrainingStats(done, tokens, time.perf_counter() - started)


def check_round(job: Job, round_number: int, mechanism: Mechanism | None, validated: bool) -> None:
    """Raises unless the round would be the one that the job promises."""
    if round_number < 1:
        raise ValueError("rounds are numbered from 1")
    if job.privacy and mechanism is None:
        raise InputError("this job has `privacy`, so it cannot be trained without a mechanism")
    if mechanism and (job.privacy is None or mechanism.unit != job.privacy.unit):
        raise InputError("the mechanism does not match this job's `privacy`")
    if mechanism and job.defences.early_stopping:
        raise InputError("early stopping picks weights by private records, so it cannot go with `privacy`")
    if job.defences.early_stopping and not validated:
        raise InputError("early stopping needs held-out records; raise the site's `audit.holdout`")


class _EarlyStopping:
    """The weights with the lowest held-out loss so far, beginning with those that the round was given."""

    def __init__(self, objective: Objective, validation: Callable[[], float], group: ProcessGroup) -> None:
        self._objective, self._validation, self._group = objective, validation, group
        self._loss, self._bad_epochs, self.weights = math.inf, 0, _copies(objective.parameters)
        self.epochs_without_gain()

    def epochs_without_gain(self) -> int:
        self._objective.set_key(None)
        own = self._validation() if self._group.rank == 0 else 0
        loss = torch.tensor([own], dtype=torch.float64, device=self._objective.parameters[0].device)
        self._group.all_reduce(loss)
        self._bad_epochs += 1
        if float(loss) < self._loss:
            self._loss, self._bad_epochs, self.weights = float(loss), 0, _copies(self._objective.parameters)
        return self._bad_epochs


@contextmanager
def _in_training(objective: Objective) -> Iterator[FlatBuffer]:
    """Gives the parameters' gradients as one vector, and puts the weights back on failure."""
    before, gradient = _copies(objective.parameters), FlatBuffer(objective.parameters)
    objective.module.eval()  # torch's own dropout has no key, and batch statistics would couple examples
    try:
        for parameter in objective.parameters:
            parameter.grad = gradient.of[parameter]
        with torch.enable_grad():
            yield gradient
    except BaseException:
        _restore(objective.parameters, before)
        raise
    finally:
        objective.set_key(None)
        for parameter in objective.parameters:
            parameter.grad = None


def _optimizer(parameters: Sequence[Tensor], training: Training) -> torch.optim.Optimizer:
    if training.optimizer == "sgd":
        return torch.optim.SGD(parameters, weight_decay=training.weight_decay, fused=True)
    return torch.optim.AdamW(parameters, weight_decay=training.weight_decay, fused=True)


def _copies(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [parameter.detach().to("cpu", copy=True) for parameter in parameters]


@torch.no_grad()
def _restore(parameters: Sequence[Tensor], copies: Sequence[Tensor]) -> None:
    for parameter, copy in zip(parameters, copies, strict=True):
        parameter.copy_(copy)


@torch.no_grad()
def _require_finite(what: str, tensors: Sequence[Tensor], round_number: int) -> None:
    # The message leaves the silo, so it does not name the step, which would point at a batch of records.
    if not torch.stack([tensor.sum() for tensor in tensors]).isfinite().all():
        raise DivergenceError(
            f"training diverged in round {round_number}: {what} became NaN or infinite; "
            "lower the learning rate (training.learning_rate)"
        )


def _plain_gradients(
    objective: Objective, gradient: FlatBuffer, job: Job, round_number: int, group: ProcessGroup
) -> Iterator[int]:
    """Fills `gradient` for each step in turn, and yields the step's tokens."""
    if not len(objective):
        raise InputError("there is nothing to train on: every record is empty")
    training, rng = job.training, np.random.default_rng([job.seed, round_number])
    for epoch in range(training.epochs):
        batches = length_batches(objective.length_of, training.batch_size, rng)
        # Batches are grouped by length, so dividing by each one's own terms would make a short record's
        # tokens weigh more than a long one's.
        divisor = max(1, int(objective.terms_of.sum())) / len(batches)
        for batch in batches:
            gradient.values.zero_()
            for rows in objective.micro_batches(batch[group.rank :: group.size], training.pass_tokens):
                objective.set_key(f"{job.seed}/{round_number}/{epoch}/{rows[0]}".encode())
                (objective.losses(rows).sum() / divisor).backward()
            group.all_reduce(gradient.values)
            yield int(objective.length_of[batch].sum())


_POOL_BATCHES = 50
_WARM_UP = 0.05
_FLOOR = 0.1


def length_batches(
    lengths: NDArray[np.int64], size: int, rng: np.random.Generator
) -> list[NDArray[np.int64]]:
    """One epoch: every index once, in shuffled batches of similar length.

    Sorting within random pools removes most padding, and still changes the batches each epoch.
    """
    order = rng.permutation(len(lengths))
    batches = []
    for start in range(0, len(order), size * _POOL_BATCHES):
        pool = order[start : start + size * _POOL_BATCHES]
        pool = pool[np.argsort(-lengths[pool], kind="stable")]
        batches += [pool[i : i + size] for i in range(0, len(pool), size)]
    return [batches[i] for i in rng.permutation(len(batches))]


def rate_factor(step: int, steps: int, round_number: int, rounds: int) -> float:
    """The share of the learning rate at `step` (from 0) of the `steps` in a round (from 1).

    A cosine falls over the whole job. Each round warms up anew, because its optimizer starts with no
    estimate of the gradient's size.
    """
    done = min(1.0, ((round_number - 1) * steps + step) / (rounds * steps))
    warm_up = min(1.0, (step + 1) / math.ceil(_WARM_UP * steps))
    return warm_up * (_FLOOR + (1 - _FLOOR) * (1 + math.cos(math.pi * done)) / 2)
