"""Each step's gradient, with differential privacy and without."""

from collections.abc import Iterator

import numpy as np

from reticent.errors import InputError
from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Job
from reticent.training.distributed.process_group import ProcessGroup
from reticent.training.dp.noise import add_noise, poisson_sample
from reticent.training.objective import FlatBuffer, Objective
from reticent.training.schedule import length_batches


def plain_gradients(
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


def private_gradients(
    objective: Objective, gradient: FlatBuffer, job: Job, mechanism: Mechanism, group: ProcessGroup
) -> Iterator[int]:
    """As `plain_gradients`, by the mechanism. It yields 0, since a count of tokens would tell of the data."""
    from reticent.training.dp.clipping import Clipper, units_of

    numbers = objective.subject_of if mechanism.unit == "subject" else objective.record_of
    units = units_of(numbers)[group.rank :: group.size]  # so each is drawn and clipped on one device only
    clipper = Clipper(objective, gradient, mechanism.clip, job.training.pass_tokens)
    for _ in range(mechanism.steps):
        total = clipper.sum([units[i] for i in poisson_sample(len(units), mechanism.sample_rate)])
        group.all_reduce(total)
        if group.rank == 0:  # on the whole sum, so that nothing is added after the noise is rounded
            add_noise(total, mechanism.noise_multiplier)  # `total` is measured in clips
        group.broadcast(total)
        gradient.values.copy_(total).mul_(mechanism.clip / mechanism.expected_batch)
        yield 0
