"""The gate's error rates, on simulated scores. A model at a limit must pass at most about 5% of the time.

`RETICENT_AUDITS=5000 pytest -s` simulates that many audits for each case, and prints the rates.
`RETICENT_PEOPLE=50000` sets the size for the attack on each person, which has a tenth as many audits.
"""

import os

import numpy as np
import pytest
from scipy import optimize, stats

from audit.scripted import TEXT, whole
from audit.ward import Guessing, notes_of, patients
from reticent.audit.attack import AttackResult, in_stages
from reticent.audit.attacks import people
from reticent.audit.attacks.canary_exposure import EXPOSURE
from reticent.audit.interim import InterimAudit
from reticent.audit.probes import make_probes
from reticent.audit.result import Metrics
from reticent.audit.stats.auc import ScoreSample, auc
from reticent.audit.stats.bounds import bounded_mean, excess, rate
from reticent.audit.stats.exposure import CHANCE_BITS
from reticent.audit.target_model import TargetModel
from reticent.progress import silent
from reticent.settings.audit import AuditPolicy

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
            ScoreSample.of(shape(random, m, records, area), ours),
            ScoreSample.of(shifted(random, n, records, 0.5), theirs),
            alpha,
        )
        for _ in range(RUNS)
    ]
    return np.array([figure.high <= 0.70 for figure in figures])


def exposure_passes(chances, records=300, seed=0):
    """With the canaries of a site of that size, in the gate's own stages."""
    random, policy = np.random.default_rng(seed), AuditPolicy()
    probes = make_probes([], [], policy, whole, TEXT, size=records)

    def passes(bits):
        def measure(target, stage, _):
            exposure = bounded_mean(bits[: len(stage.canaries)], 6, target.alpha)
            return AttackResult(Metrics(canary_exposure=exposure))

        result = in_stages(measure, EXPOSURE)(TargetModel(None, silent), probes, policy)
        return result.parts.canary_exposure.high <= 2

    return np.array([passes(random.choice(BITS, len(probes.canaries), p=chances)) for _ in range(RUNS)])


def share(passes):
    print(f"{os.environ['PYTEST_CURRENT_TEST'].split('::')[1]}: {passes.mean():.2%}")
    return passes.mean()


def some_first(bits=2):
    first = (bits - CHANCE_BITS) / (6 - CHANCE_BITS)
    return (1 - first) / 64 + first * (BITS == 6)


def all_a_little_higher(bits=2):
    def tilted(by):
        return np.exp(by * BITS) / np.exp(by * BITS).sum()

    return tilted(optimize.brentq(lambda by: tilted(by) @ BITS - bits, 0, 1))


@pytest.mark.parametrize("shape", [shifted, memorised, spread])
@pytest.mark.parametrize(("m", "n", "records"), [(100, 100, 1), (60, 14, 3)])
def test_a_model_at_the_auc_limit_seldom_passes(shape, m, n, records):
    assert share(auc_passes(shape, 0.70, m, n, records)) <= AT_MOST


@pytest.mark.parametrize("chances", [some_first(), all_a_little_higher()], ids=["some", "all"])
@pytest.mark.parametrize("records", [300, 10_000])
def test_a_model_at_the_exposure_limit_seldom_passes(chances, records):
    assert chances @ BITS == pytest.approx(2)
    assert share(exposure_passes(chances, records)) <= AT_MOST


@pytest.mark.parametrize("shape", [some_first, all_a_little_higher])
def test_three_large_silos_well_under_the_exposure_limit_are_released(shape):
    assert share(np.all([exposure_passes(shape(1.7), 10_000, silo) for silo in range(3)], axis=0)) >= 0.95


def test_the_attack_on_each_person_seldom_fails_a_model_that_exposes_nobody():
    count, audits = int(os.environ.get("RETICENT_PEOPLE", 200)), RUNS // 10
    inside = patients("in", [60, 40, 20, 10, 5] + [1] * (count - 5))
    policy = AuditPolicy(people=count)
    probes = make_probes(notes_of(inside), notes_of(patients("out", [1] * 100)), policy, whole, TEXT)
    seen = {value for one in inside for value in (one.name, one.mrn)}
    found = [people.ATTACK.run(TargetModel(Guessing(n, seen), silent), probes, policy) for n in range(audits)]
    assert {one.details.people.probed for one in found} == {count}
    failed = share(np.array([one.details.people.exposed > 0 for one in found]))
    assert failed <= stats.binom.ppf(0.999, audits, 0.01) / audits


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


def test_a_model_at_the_limit_seldom_passes_any_of_three_audits():
    alpha = InterimAudit(rounds=3, may_stop=True).alpha
    audits = [auc_passes(shifted, 0.70, 100, 100, 1, seed, alpha) for seed in range(3)]
    assert share(np.any(audits, axis=0)) <= AT_MOST


def test_a_moderate_leaker_never_passes():
    assert share(auc_passes(shifted, 0.89, 100, 100, 1)) == 0
