"""One DP-SGD step: Poisson sampling, clipping, the sum over devices, and noise, in that order."""

from collections.abc import Iterator

import numpy as np

from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Job
from reticent.training.distributed.process_group import ProcessGroup
from reticent.training.dp.clipping import Clipper
from reticent.training.dp.noise import add_noise, poisson_sample
from reticent.training.objective import FlatBuffer, Objective
from reticent.training.sequences import IntArray


def private_gradients(
    objective: Objective, gradient: FlatBuffer, job: Job, mechanism: Mechanism, group: ProcessGroup
) -> Iterator[int]:
    """Fills `gradient` for each step in turn. It yields 0 tokens, since the true count would leak."""
    numbers = objective.subject_of if mechanism.unit == "subject" else objective.record_of
    units = _units_of(numbers)[group.rank :: group.size]  # so each is drawn and clipped on one device only
    clipper = Clipper(objective, gradient, mechanism.clip, job.training.pass_tokens)
    for _ in range(mechanism.steps):
        total = clipper.sum([units[i] for i in poisson_sample(len(units), mechanism.sample_rate)])
        group.all_reduce(total)
        if group.rank == 0:  # on the whole sum, so that nothing is added after the noise is rounded
            add_noise(total, mechanism.noise_multiplier)  # `total` is in units of `clip`
        group.broadcast(total)
        gradient.values.copy_(total).mul_(mechanism.clip / mechanism.expected_batch)
        yield 0


def _units_of(numbers: IntArray) -> list[IntArray]:
    """The indices of each unit's examples."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else []
