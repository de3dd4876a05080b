"""The gate's error rates, on simulated scores. A model at a limit must pass at most about 5% of the time."""

import numpy as np
import pytest
from scipy import optimize, stats

from reticent.audit.bounds import bounded_mean, excess, rate
from reticent.audit.exposure import CHANCE_BITS
from reticent.audit.membership import Side, auc

RUNS = 400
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


def auc_pass_rate(shape, area, m, n, records, runs=RUNS):
    random = np.random.default_rng(0)
    ours, theirs = list(np.repeat(range(m), records)), list(np.repeat(range(n), records))
    figures = [
        auc(Side.of(shape(random, m, records, area), ours), Side.of(shifted(random, n, records, 0.5), theirs))
        for _ in range(runs)
    ]
    return np.mean([figure.high <= 0.70 for figure in figures])


def exposure_pass_rate(chances, runs=RUNS):
    random = np.random.default_rng(0)
    return np.mean([bounded_mean(random.choice(BITS, 100, p=chances), 6).high <= 2 for _ in range(runs)])


def some_first():
    share = (2 - CHANCE_BITS) / (6 - CHANCE_BITS)
    return (1 - share) / 64 + share * (BITS == 6)


def all_a_little_higher():
    def tilted(by):
        return np.exp(by * BITS) / np.exp(by * BITS).sum()

    return tilted(optimize.brentq(lambda by: tilted(by) @ BITS - 2, 0, 1))


@pytest.mark.parametrize("shape", [shifted, memorised, spread])
@pytest.mark.parametrize(("m", "n", "records"), [(100, 100, 1), (60, 14, 3)])
def test_a_model_at_the_auc_limit_seldom_passes(shape, m, n, records):
    assert auc_pass_rate(shape, 0.70, m, n, records) <= AT_MOST


@pytest.mark.parametrize("chances", [some_first(), all_a_little_higher()], ids=["some", "all"])
def test_a_model_at_the_exposure_limit_seldom_passes(chances):
    assert chances @ BITS == pytest.approx(2)
    assert exposure_pass_rate(chances) <= AT_MOST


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
    assert auc_pass_rate(shifted, 0.5, 100, 100, 1) * exposure_pass_rate(np.full(64, 1 / 64)) >= at_least


def test_a_moderate_leaker_never_passes():
    assert auc_pass_rate(shifted, 0.89, 100, 100, 1) == 0
