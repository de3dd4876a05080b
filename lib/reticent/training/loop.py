"""One round of training."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reticent.errors import DivergenceError, InputError
from reticent.models.loading import BaseModel
from reticent.models.lora import Lora
from reticent.models.padding import passes
from reticent.progress import Progress
from reticent.settings.job import Job
from reticent.training.loss import TokenLoss
from reticent.training.precision import compute_type, lowered
from reticent.training.schedule import length_batches, rate_factor
from reticent.training.sequences import Sequences


@dataclass(frozen=True)
class TrainingStats:
    steps: int
    tokens: int  # that counted in the loss, over all epochs
    seconds: float


def train_round(
    base: BaseModel, adapter: Lora, job: Job, sequences: Sequences, round_number: int, progress: Progress
) -> TrainingStats:
    """Carries nothing over from an earlier round, so a restarted process repeats it bit for bit."""
    if not len(sequences):
        raise InputError("there is nothing to train on: every record is empty")
    started = time.perf_counter()
    model, training = base.model, job.training
    rng = np.random.default_rng([job.seed, round_number])
    dropout_source = torch.Generator(model.device).manual_seed(int(rng.integers(2**63)))
    dtype = compute_type(training.precision, model.device)
    token_loss = TokenLoss(model, base.tokenizer.begin, dtype)
    parameters = list(adapter.parameters.values())
    optimizer = torch.optim.AdamW(parameters, weight_decay=0, fused=True)

    steps_an_epoch = -(-len(sequences) // training.batch_size)
    steps = training.epochs * steps_an_epoch
    # Batches are grouped by length, so dividing by each one's own tokens would make a short record's
    # tokens weigh more than a long one's.
    divisor = sequences.tokens / steps_an_epoch
    batches = (
        batch
        for _ in range(training.epochs)
        for batch in length_batches(sequences.lengths, training.batch_size, rng)
    )

    progress("training", 0, steps)
    with adapter.applied(dropout_source=dropout_source), lowered(adapter.frozen_weights(), dtype):
        for step, batch in enumerate(batches):
            rows = [sequences[index] for index in batch]
            optimizer.zero_grad()
            for group in passes([len(row) for row in rows], model.tokens_a_pass):
                loss = token_loss([rows[i] for i in group]).sum() / divisor
                _require_finite("the loss", [loss], round_number)
                loss.backward()
            _require_finite("a gradient", [p.grad for p in parameters if p.grad is not None], round_number)
            optimizer.param_groups[0]["lr"] = training.learning_rate * rate_factor(
                step, steps, round_number, job.rounds
            )
            optimizer.step()
            _require_finite("a weight", parameters, round_number)
            progress("training", step + 1, steps)
    optimizer.zero_grad()
    return TrainingStats(steps, training.epochs * sequences.tokens, time.perf_counter() - started)


@torch.no_grad()
def _require_finite(what: str, tensors: list[Tensor], round_number: int) -> None:
    # The message leaves the silo, so it does not name the step, which would point at a batch of records.
    if not torch.stack([tensor.sum() for tensor in tensors]).isfinite().all():
        raise DivergenceError(
            f"training diverged in round {round_number}: {what} became NaN or infinite; "
            "lower the learning rate (training.learning_rate)"
        )
