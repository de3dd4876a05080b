"""ε, with Google's dp-accounting as the second opinion."""

import dp_accounting
import numpy as np
import pytest

from reticent.privacy.accountant import FILTER_ORDERS, calibrate, epsilon, filter_epsilon, renyi
from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Privacy


def event(mechanism, rounds):
    step = dp_accounting.GaussianDpEvent(mechanism.noise_multiplier)
    sampled = dp_accounting.PoissonSampledDpEvent(mechanism.sample_rate, step)
    return dp_accounting.SelfComposedDpEvent(sampled, mechanism.steps * rounds)


@pytest.mark.parametrize(
    ("target", "delta", "size", "batch", "epochs", "rounds"),
    [
        (6.7, 1e-5, 67000, 2000, 3, 1),
        (6, 1e-5, 790, 8, 1, 3),
        (0.5, 1e-6, 45000, 256, 5, 2),
        (2, 1e-5, 100, 500, 4, 2),  # every unit in every step
        (30, 1e-3, 1000, 100, 1, 1),
    ],
)
def test_a_job_costs_its_epsilon_within_two_percent(target, delta, size, batch, epochs, rounds):
    privacy = Privacy(epsilon=target, delta=delta)
    mechanism = calibrate(privacy, size=size, batch_size=batch, epochs=epochs, rounds=rounds)
    assert mechanism.sample_rate == min(1, batch / size)
    assert epochs <= mechanism.steps * mechanism.sample_rate + 1e-9 < epochs + mechanism.sample_rate
    second = dp_accounting.pld.PLDAccountant(value_discretization_interval=target / 5000)
    theirs, ours = (
        second.compose(event(mechanism, rounds)).get_epsilon(delta),
        epsilon(mechanism, rounds, delta),
    )
    assert 0.98 * target <= theirs <= ours * 1.001 and ours <= target


def test_a_delta_too_small_for_the_tight_accountant_is_still_bounded():
    mechanism = Mechanism("record", 1.1, 0.01, 2000, 1.0, 10)
    loose = dp_accounting.rdp.RdpAccountant().compose(event(mechanism, 1)).get_epsilon(1e-12)
    assert epsilon(mechanism, 1, 1e-9) < epsilon(mechanism, 1, 1e-12) <= loose * 1.02


def test_the_filter_is_renyi_composition_with_delta_shared_among_its_orders():
    jobs = Mechanism("record", 2.0, 0.02, 100, 1.0, 20), Mechanism("record", 4.0, 0.1, 30, 1.0, 100)
    second = dp_accounting.rdp.RdpAccountant(orders=FILTER_ORDERS)
    for job in jobs:
        second.compose(event(job, 3))
    ours = filter_epsilon(np.sum([renyi(job, 3) for job in jobs], axis=0), 1e-5)
    assert ours == pytest.approx(second.get_epsilon(1e-5 / len(FILTER_ORDERS)), rel=1e-3)
