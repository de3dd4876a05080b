"""The gate's error rates, on simulated scores. A model at a limit must pass at most about 5% of the time.

`RETICENT_AUDITS=5000 pytest -s` simulates that many audits for each case, and prints the rates.
"""

import os

import numpy as np
import pytest
from scipy import optimize, stats

from reticent.audit import Look
from reticent.audit.bounds import bounded_mean, excess, rate
from reticent.audit.exposure import CHANCE_BITS
from reticent.audit.membership import Side, auc

RUNS = int(os.environ.get("RETICENT_AUDITS", 400))
AT_MOST = stats.binom.ppf(0.999, RUNS, 0.05) / RUNS  # what a true 5% can show in this many runs
BITS = 6 - np.log2(np.arange(1, 65))


def shifted(random, subjects, records, area):
    """Every member leaks a little. Four fifths of the variance belongs to the subject."""
    own = random.normal(0, np.sqrt(0.8), subjects).repeat(records)
    return np.sqrt(2) * stats.norm.ppf(area) + own + random.normal(0, np.sqrt(0.2), subjects * records)


def memorised(random, subjects, records, area):
    """Some subjects leak completely, and the others not at all."""
    leaks = random.random(subjects) < 2 * area - 1
    return shifted(random, subjects, records, 0.5) + 100 * leaks.repeat(records)


def spread(random, subjects, records, area):
    """Members lie far above or far below all non-members: the largest variance that an AUC can have."""
    return np.where(random.random(subjects) < area, 100.0, -100.0).repeat(records)


def auc_passes(shape, area, m, n, records, seed=0, alpha=0.05):
    random = np.random.default_rng(seed)
    ours, theirs = list(np.repeat(range(m), records)), list(np.repeat(range(n), records))
    figures = [
        auc(
            Side.of(shape(random, m, records, area), ours),
            Side.of(shifted(random, n, records, 0.5), theirs),
            alpha,
        )
        for _ in range(RUNS)
    ]
    return np.array([figure.high <= 0.70 for figure in figures])


def exposure_passes(chances):
    random = np.random.default_rng(0)
    return np.array([bounded_mean(random.choice(BITS, 100, p=chances), 6).high <= 2 for _ in range(RUNS)])


def share(passes):
    print(f"{os.environ['PYTEST_CURRENT_TEST'].split('::')[1]}: {passes.mean():.2%}")
    return passes.mean()


def some_first():
    first = (2 - CHANCE_BITS) / (6 - CHANCE_BITS)
    return (1 - first) / 64 + first * (BITS == 6)


def all_a_little_higher():
    def tilted(by):
        return np.exp(by * BITS) / np.exp(by * BITS).sum()

    return tilted(optimize.brentq(lambda by: tilted(by) @ BITS - 2, 0, 1))


@pytest.mark.parametrize("shape", [shifted, memorised, spread])
@pytest.mark.parametrize(("m", "n", "records"), [(100, 100, 1), (60, 14, 3)])
def test_a_model_at_the_auc_limit_seldom_passes(shape, m, n, records):
    assert share(auc_passes(shape, 0.70, m, n, records)) <= AT_MOST


@pytest.mark.parametrize("chances", [some_first(), all_a_little_higher()], ids=["some", "all"])
def test_a_model_at_the_exposure_limit_seldom_passes(chances):
    assert chances @ BITS == pytest.approx(2)
    assert share(exposure_passes(chances)) <= AT_MOST


@pytest.mark.parametrize("boilerplate", [0, 0.02, 0.1, 0.4])
def test_a_model_at_the_extraction_limit_passes_at_most_one_time_in_twenty(boilerplate):
    """Exactly: by summing over every pair of counts."""

    def outcomes(n, p):
        chances = stats.binom.pmf(range(n + 1), n, p)
        return [(rate([True] * k + [False] * (n - k)), c) for k, c in enumerate(chances) if c > 1e-7]

    members, held_out = outcomes(200, boilerplate + 0.05), outcomes(100, boilerplate)
    assert sum(p * q for a, p in members for b, q in held_out if excess(a, b).high <= 0.05) <= 0.05


def test_a_model_with_no_leakage_passes_about_99_times_in_100():
    at_least = stats.binom.ppf(0.001, RUNS, 0.99) / RUNS
    # Two scores on canaries and two on records, each with its own noise: the worst case for a clean model.
    aucs = [auc_passes(shifted, 0.5, 100, 100, 1, seed) for seed in range(1, 5)]
    assert share(np.all([*aucs, exposure_passes(np.full(64, 1 / 64))], axis=0)) >= at_least


def test_a_model_at_the_limit_seldom_passes_any_of_three_looks():
    alpha = Look(rounds=3, may_stop=True).alpha
    looks = [auc_passes(shifted, 0.70, 100, 100, 1, seed, alpha) for seed in range(3)]
    assert share(np.any(looks, axis=0)) <= AT_MOST


def test_a_moderate_leaker_never_passes():
    assert share(auc_passes(shifted, 0.89, 100, 100, 1)) == 0
