"""One round of training, for any task."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reticent.digests import digest, digest_of_all
from reticent.errors import DivergenceError, InputError
from reticent.privacy.mechanism import Mechanism
from reticent.progress import Progress
from reticent.settings.job import Job
from reticent.settings.training import Training
from reticent.training.checkpoints import RoundCheckpoints
from reticent.training.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from reticent.training.dp.gradients import private_gradients
from reticent.training.dp.noise import add_noise
from reticent.training.objective import FlatBuffer, Objective
from reticent.training.round_state import RoundState, copies, restore
from reticent.training.steps import ObserveStep, StepMeter, StepWork, unobserved
from reticent.training.trainer import TrainingStats

log = logging.getLogger(__name__)


def train_round(
    objective: Objective,
    job: Job,
    round_number: int,
    progress: Progress,
    *,
    mechanism: Mechanism | None = None,
    validation: Callable[[], float] | None = None,
    observe: ObserveStep = unobserved,
    checkpoints: Path | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
) -> TrainingStats:
    """Trains round `round_number` (from 1). A round that fails or is stopped changes no weight.

    `validation` gives the present held-out loss. Nothing is carried over from an earlier round, so a
    restarted process repeats a round without DP bit for bit, from its start or from one of its `checkpoints`.
    """
    check_round(job, round_number, mechanism, validation is not None)
    started, training, defences = time.perf_counter(), job.training, job.defences
    parameters = objective.parameters
    steps_per_epoch = -(-len(objective) // training.batch_size)
    steps = mechanism.steps if mechanism else training.epochs * steps_per_epoch
    with _in_training(objective) as gradient:
        stops_early = validation is not None and defences.early_stopping is not None
        state = RoundState(parameters, _optimizer(parameters, training), keeps_best=stops_early)
        saved = None
        if checkpoints and not mechanism:  # under DP a round starts again, since nothing of it has left
            saved = RoundCheckpoints(checkpoints, _round_digest(objective, job, round_number, group), group)
        if saved and (latest := saved.latest()):
            state.restore(latest)
            log.info("round %d goes on after step %d", round_number, state.done)
        elif validation and stops_early:
            state.note_loss(_held_out_loss(objective, validation, group))
        progress("training", state.done, steps)
        meter = StepMeter(state.done, steps, counts_tokens=objective.lengths is not None)
        for work in (
            private_gradients(objective, gradient, job, mechanism, group)
            if mechanism
            else _plain_gradients(objective, gradient, job, round_number, group, state.done)
        ):
            _require_finite("a gradient", [gradient.values], round_number)
            if defences.gradient_clip and (norm := _norm(gradient, group)) > defences.gradient_clip:
                gradient.values.mul_(defences.gradient_clip / norm)
            rate = training.learning_rate * rate_factor(state.done, steps, round_number, job.rounds)
            state.step(rate, 0 if mechanism else int(work.tokens))
            _require_finite("a weight", parameters, round_number)
            if validation and stops_early and state.done % steps_per_epoch == 0:
                state.note_loss(_held_out_loss(objective, validation, group))
            stops = (
                defences.early_stopping is not None and state.bad_epochs >= defences.early_stopping.patience
            )
            if saved and not stops and saved.is_due():
                saved.save(state.done, state.tensors())
            observe(meter.report(state.done, work))
            progress("training", state.done, steps)
            if stops:
                break
        if stops_early:
            restore(parameters, state.best)
        if defences.weight_noise and round_number == job.rounds:
            for parameter in parameters:
                add_noise(parameter.data, defences.weight_noise)
    return TrainingStats(state.done, state.tokens, time.perf_counter() - started)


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


def _held_out_loss(objective: Objective, validation: Callable[[], float], group: ProcessGroup) -> float:
    objective.set_key(None)
    own = validation() if group.rank == 0 else 0
    group.finish_passes()
    return group.sum(own)


def _norm(gradient: FlatBuffer, group: ProcessGroup) -> float:
    return math.sqrt(group.sum(gradient.norm() ** 2)) if group.shards_trained else gradient.norm()


def _round_digest(objective: Objective, job: Job, round_number: int, group: ProcessGroup) -> bytes:
    """A checkpoint is used only by a round with the same settings, examples and starting weights."""
    settings = job.with_training(gradient_checkpointing=False).model_dump_json()
    examples = (objective.record_of, objective.length_of, objective.terms_of)
    return digest_of_all(
        f"{round_number} {group.size} {settings}".encode(),
        *(numbers.tobytes() for numbers in examples),
        *(digest(parameter.detach().cpu().numpy().tobytes()) for parameter in objective.parameters),
    )


@contextmanager
def _in_training(objective: Objective) -> Iterator[FlatBuffer]:
    """Gives the parameters' gradients as one vector, and puts the weights back on failure."""
    before, gradient = copies(objective.parameters), FlatBuffer(objective.parameters)
    objective.module.eval()  # torch's own dropout has no key, and batch statistics would couple examples
    try:
        for parameter in objective.parameters:
            parameter.grad = gradient.of[parameter]
        with torch.enable_grad():
            yield gradient
    except BaseException:
        restore(objective.parameters, before)
        raise
    finally:
        objective.set_key(None)
        for parameter in objective.parameters:
            parameter.grad = None


def _optimizer(parameters: Sequence[Tensor], training: Training) -> torch.optim.Optimizer:
    if training.optimizer == "sgd":
        return torch.optim.SGD(parameters, weight_decay=training.weight_decay, fused=True)
    adam = torch.optim.AdamW(parameters, weight_decay=training.weight_decay, fused=True)
    for p in parameters:  # now, so that a first step that fits shows that every step does
        moments = {"exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p)}
        adam.state[p] = {"step": p.new_zeros(()), **moments}
    return adam


@torch.no_grad()
def _require_finite(what: str, tensors: Sequence[Tensor], round_number: int) -> None:
    # The message leaves the silo, so it does not name the step, which would point at a batch of records.
    if not torch.stack([tensor.sum() for tensor in tensors]).isfinite().all():
        raise DivergenceError(
            f"training diverged in round {round_number}: {what} became NaN or infinite; "
            "lower the learning rate (training.learning_rate)"
        )


def _plain_gradients(
    objective: Objective, gradient: FlatBuffer, job: Job, round_number: int, group: ProcessGroup, done: int
) -> Iterator[StepWork]:
    """Fills `gradient` for each step in turn, after the first `done`."""
    if not len(objective):
        raise InputError("there is nothing to train on: every record is empty")
    training, rng = job.training, np.random.default_rng([job.seed, round_number])
    # Batches are grouped by length, so dividing by each one's own terms would make a short record's tokens
    # weigh more than a long one's.
    divisor = max(1, int(objective.terms_of.sum())) / -(-len(objective) // training.batch_size)

    def summed_loss(epoch: int, batch: NDArray[np.int64]) -> float:
        total = gradient.values.zero_().new_zeros(())
        for rows in objective.micro_batches(batch[group.rank :: group.size], training.pass_tokens):
            objective.set_key(f"{job.seed}/{round_number}/{epoch}/{rows[0]}".encode())
            loss = objective.losses(rows).sum()
            (loss / divisor).backward()
            total += loss.detach()
        return float(total)

    epochs = (length_batches(objective.length_of, training.batch_size, rng) for _ in range(training.epochs))
    batches = ((epoch, batch) for epoch, own in enumerate(epochs) for batch in own)
    for epoch, batch in islice(batches, done, None):
        loss = objective.retried(partial(summed_loss, epoch, batch))
        group.finish_passes()
        if not group.shards_trained:
            group.all_reduce(gradient.values)
        tokens, terms = (int(numbers[batch].sum()) for numbers in (objective.length_of, objective.terms_of))
        yield StepWork(tokens, len(batch), terms, group.sum(loss))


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
