"""ε equals that of Opacus, whose algorithms these are. Google's dp-accounting is the second opinion."""

import math

import dp_accounting
import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent
from scipy.special import log_ndtr

from reticent.privacy.accountant import FILTER_ORDERS, calibrate, epsilon, filter_epsilon, renyi
from reticent.privacy.bounds import prv_epsilon, renyi_to_epsilon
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


def test_the_least_delta_that_a_job_may_have_is_within_the_renyi_bound():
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


def random_mechanisms(count):
    draw = np.random.default_rng(0)
    for _ in range(count):
        noise, rate, steps = 10 ** draw.uniform([-0.3, -3, 0], [1.3, 0.2, 3.3])
        yield Mechanism("record", float(noise), min(1.0, float(rate)), int(steps), 1.0, 1)


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_the_filter_is_that_of_opacus_so_a_partly_spent_ledger_admits_the_same_jobs():
    extremes = [Mechanism("record", noise, q, 10, 1.0, 1) for noise in (0.1, 1e3) for q in (1e-6, 0.5, 0.999)]
    for job in [*random_mechanisms(60), *extremes]:
        theirs = compute_rdp(
            q=job.sample_rate, noise_multiplier=job.noise_multiplier, steps=job.steps, orders=FILTER_ORDERS
        )
        # Each cuts its series off at a term below e⁻³⁰, and divides by as little as 1.25 − 1.
        np.testing.assert_allclose(renyi(job, 1), theirs, rtol=1e-9, atol=16 * math.exp(-30) * job.steps)
        cap, _ = get_privacy_spent(orders=FILTER_ORDERS, rdp=theirs, delta=1e-5 / len(FILTER_ORDERS))
        assert filter_epsilon(renyi(job, 1), 1e-5) == pytest.approx(cap, rel=1e-8)


@pytest.mark.filterwarnings("ignore:Optimal order", "ignore:divide by zero")
@pytest.mark.parametrize(
    ("noise", "rate", "steps"),
    [(0.5, 0.001, 260), (0.7, 0.17, 77), (1.1, 0.02, 601), (2.4, 0.9, 1), (6, 0.01, 900), (2.7, 1.0, 64)],
)
def test_one_jobs_bound_is_that_of_opacus_and_never_below_the_truth(noise, rate, steps):
    job, error = Mechanism("record", noise, rate, steps, 1.0, 1), 0.02
    opacus = PRVAccountant()
    opacus.history = [(noise, rate, job.steps)]
    theirs = opacus.get_epsilon(1e-5, eps_error=error)
    ours = prv_epsilon(rate, noise, job.steps, 1e-5, error=error, delta_error=1e-8, limit=2 * theirs + 20)
    assert ours == pytest.approx(theirs, rel=1e-5)
    # Rounding every loss down gives a lower bound on the true ε.
    step = dp_accounting.pld.privacy_loss_distribution.from_gaussian_mechanism(
        noise,
        sampling_prob=rate,
        pessimistic_estimate=False,
        use_connect_dots=False,
        value_discretization_interval=theirs / 2e4,
    )
    assert epsilon(job, 1, 1e-5) >= step.self_compose(job.steps).get_epsilon_for_delta(1e-5)


@pytest.mark.parametrize("delta", [1e-2, 1e-5, 1e-9, 1e-11, 1e-12])
@pytest.mark.parametrize(("noise", "steps"), [(0.5, 1), (30, 1), (4.29, 865), (100, 4000), (200, 30000)])
def test_with_every_unit_in_every_step_the_exact_delta_is_within_the_promise(noise, steps, delta):
    """Steps of the plain Gaussian mechanism compose to one, whose δ(ε) is known (Balle and Wang, 2018)."""
    found, mu = epsilon(Mechanism("record", noise, 1.0, steps, 1.0, 1), 1, delta), steps**0.5 / noise
    exact = math.exp(log_ndtr(mu / 2 - found / mu)) - math.exp(found + log_ndtr(-mu / 2 - found / mu))
    assert delta / 2 < exact <= delta


def test_a_unit_that_is_hardly_ever_sampled_costs_next_to_nothing():
    assert 0 < epsilon(Mechanism("record", 1.0, 1e-5, 1, 1.0, 1), 1, 1e-8) < 0.01


def test_a_divergence_that_cannot_be_computed_bounds_nothing():
    assert renyi_to_epsilon([2, 3], np.array([np.nan, np.nan]), 1e-5) == math.inf
    assert renyi_to_epsilon([2, 3], np.array([1, np.nan]), 1e-5) == renyi_to_epsilon([2], np.ones(1), 1e-5)
