"""The ε of a mechanism, between data sets that differ by adding or removing one unit.

One job gets a tight ε, from its privacy loss distribution. Jobs are chosen after seeing earlier results, so
several are composed by a Rényi filter, with δ shared among a fixed set of orders.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq

from reticent.errors import InputError
from reticent.privacy.bounds import Floats, prv_epsilon, renyi_divergence, renyi_to_epsilon
from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Privacy

# Changing these changes the filter of every ledger that is partly spent.
FILTER_ORDERS = (1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 11, 16, 24, 40, 64, 128, 512)
_ORDERS = tuple(sorted({*FILTER_ORDERS, 1.75, 3.5, *range(2, 16), 20, 32, 50, 90, 256, 1024}))
_PRECISION = 1 / 400  # of ε; the bound is rounded up by that much
_MAX_GRID = 4e6
_NOISE = (0.1, 1e6)


def calibrate(privacy: Privacy, *, size: int, batch_size: int, epochs: int, rounds: int) -> Mechanism:
    """The round whose `rounds` repeats cost ε, or up to half a percent less. `size` is the declared one."""
    batch = min(batch_size, size)
    plan = Mechanism(privacy.unit, 1.0, batch / size, -(-epochs * size // batch), privacy.clip, batch)

    def min_noise(bound: Callable[[Mechanism, int, float], float], noise: float, stride: float) -> float:
        @lru_cache
        def excess(noise: float) -> float:
            cost = bound(replace(plan, noise_multiplier=noise), rounds, privacy.delta) / privacy.epsilon
            return 0.0 if 0.995 <= cost <= 1 else math.log(max(cost, 1e-9))

        while excess(noise) > 0:
            if (noise := noise * stride) > _NOISE[1]:
                raise InputError("no noise reaches so small an ε in so many steps; train for fewer")
        while excess(noise) < 0 and noise / stride > _NOISE[0]:
            if excess(noise / stride) >= 0:
                found = float(brentq(excess, noise / stride, noise, rtol=1e-4))
                return next(one for one in (found, found * 1.001, noise) if excess(one) <= 0)
            noise /= stride
        return noise

    return replace(plan, noise_multiplier=min_noise(epsilon, min_noise(_renyi_epsilon, 1.0, 2), 1.15))


@lru_cache(maxsize=256)
def epsilon(mechanism: Mechanism, rounds: int, delta: float) -> float:
    """An upper bound on ε for `rounds` rounds."""
    if not rounds:
        return 0.0
    loose, steps = _renyi_epsilon(mechanism, rounds, delta), rounds * mechanism.steps
    # The grid spans about ±(2ε + 3), at a spacing of the error over 3.5·√steps.
    error = max(loose * _PRECISION, 7 * (2 * loose + 3) * math.sqrt(steps) / _MAX_GRID)
    delta_error = delta / 1000
    whole = _renyi_epsilon(mechanism, rounds, delta_error / 4)
    one_step = _renyi_epsilon(replace(mechanism, steps=1), 1, delta_error / (8 * steps))
    limit = max(whole + error, one_step) + 3
    rate, noise = mechanism.sample_rate, mechanism.noise_multiplier
    tight = prv_epsilon(rate, noise, steps, delta, error=error, delta_error=delta_error, limit=limit)
    return tight if 0 < tight < loose else loose


def renyi(mechanism: Mechanism, rounds: int) -> Floats:
    """The Rényi divergence at each of `FILTER_ORDERS`. It adds up across jobs."""
    return _divergences(mechanism, FILTER_ORDERS) * rounds


def filter_epsilon(divergences: Floats, delta: float) -> float:
    """The least cap that admits this sum. The best order depends on past results, hence the union bound."""
    return (
        renyi_to_epsilon(FILTER_ORDERS, divergences, delta / len(FILTER_ORDERS)) if divergences.any() else 0.0
    )


def _renyi_epsilon(mechanism: Mechanism, rounds: int, delta: float) -> float:
    return renyi_to_epsilon(_ORDERS, _divergences(mechanism, _ORDERS) * rounds, delta)


@lru_cache(maxsize=1024)
def _divergences(mechanism: Mechanism, orders: tuple[float, ...]) -> Floats:
    rate, noise = mechanism.sample_rate, mechanism.noise_multiplier
    return np.array([renyi_divergence(rate, noise, order) * mechanism.steps for order in orders])
