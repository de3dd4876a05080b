"""One DP-SGD step: Poisson sampling, clipping, the sum over devices, and noise, in that order."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Job
from reticent.training.distributed.process_group import ProcessGroup
from reticent.training.dp.clipping import Clipper
from reticent.training.dp.noise import add_noise, draw_ahead, poisson_sample
from reticent.training.objective import FlatBuffer, Objective
from reticent.training.sequences import IntArray
from reticent.training.steps import StepWork


def private_gradients(
    objective: Objective, gradient: FlatBuffer, job: Job, mechanism: Mechanism, group: ProcessGroup
) -> Iterator[StepWork]:
    """Fills `gradient` for each step in turn. It yields the expected tokens, rounded: a true count leaks."""
    numbers = objective.subject_of if mechanism.unit == "subject" else objective.record_of
    units = _units_of(numbers)[group.rank :: group.size]  # so each is drawn and clipped on one device only
    clipper = Clipper(objective, gradient, mechanism.clip, job.training.pass_tokens)
    tokens = float(f"{mechanism.sample_rate * objective.length_of.sum():.2g}")
    draws_ahead = group.rank == 0 and gradient.values.device.type != "cpu"
    with ThreadPoolExecutor(1) as pool:
        for _ in range(mechanism.steps):
            noise = draw_ahead(pool, len(gradient.values)) if draws_ahead else None
            batch = [units[i] for i in poisson_sample(len(units), mechanism.sample_rate)]
            total = objective.retried(partial(clipper.sum, batch))
            group.finish_passes()
            group.all_reduce(total)
            if group.rank == 0:  # on the whole sum, so that nothing is added after the noise is rounded
                add_noise(total, mechanism.noise_multiplier, noise)  # `total` is in units of `clip`
            group.broadcast(total)
            gradient.values.copy_(total).mul_(mechanism.clip / mechanism.expected_batch)
            yield StepWork(tokens)


def _units_of(numbers: IntArray) -> list[IntArray]:
    """The indices of each unit's examples."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else []
