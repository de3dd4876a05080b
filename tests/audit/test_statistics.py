"""The statistics against SciPy, scikit-learn and known answers."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.metrics import roc_auc_score, roc_curve

from reticent.audit.attacks.epsilon import epsilon_lower_bound
from reticent.audit.stats.auc import ScoreSample, auc, auc_bounds, roc, threshold_figures
from reticent.audit.stats.bounds import bounded_mean, excess, rate
from reticent.audit.stats.exposure import CHANCE_BITS, mean_exposure, rank_chances, top_ranks
from reticent.audit.stats.membership import min_k
from reticent.inference import Scores


def hits(k, n):
    return [True] * k + [False] * (n - k)


@pytest.mark.parametrize(("k", "n"), [(0, 1), (0, 100), (1, 100), (3, 40), (37, 40), (100, 100)])
def test_rates_have_the_exact_binomial_bounds(k, n):
    figure = rate(hits(k, n))
    assert figure.value == k / n
    assert figure.high == pytest.approx(stats.binomtest(k, n, alternative="less").proportion_ci().high)
    assert figure.low == pytest.approx(stats.binomtest(k, n, alternative="greater").proportion_ci().low)


def test_more_records_of_the_same_subjects_do_not_narrow_a_rate():
    assert rate(hits(10, 200), [i // 10 for i in range(200)]) == rate(hits(1, 20))


def test_an_excess_over_no_hits_has_the_exact_upper_bound():
    assert excess(rate(hits(3, 200)), rate(hits(0, 100))).high == pytest.approx(rate(hits(3, 200)).high)


def test_bounds_on_a_mean_are_the_quantiles_of_the_dirichlet_weighted_mean():
    random = np.random.default_rng(0)
    values = 6 - np.log2(random.integers(1, 65, 100))
    weights = random.dirichlet([1] * 100 + [0.5], 20_000)
    low, high = np.quantile(weights @ np.r_[values, 0], 0.05), np.quantile(weights @ np.r_[values, 6], 0.95)
    # Four standard errors of a 5% quantile of 20,000 draws whose deviation is 0.14.
    tolerance = 4 * np.sqrt(0.05 * 0.95 / 20_000) * 0.14 / stats.norm.pdf(1.645)
    figure = bounded_mean(values, 6)
    assert (figure.low, figure.high) == pytest.approx((low, high), abs=tolerance)


@pytest.mark.parametrize("n", [1, 5, 100])
@pytest.mark.parametrize("value", [0, 1.375, 6])
def test_bounds_on_a_mean_keep_a_width_when_all_values_are_equal(value, n):
    figure = bounded_mean([value] * n, 6)
    assert 0 <= figure.low <= figure.value <= figure.high <= 6
    assert figure.high - figure.low > 6 / (n + 1)


@pytest.mark.parametrize("decimals", [0, 8])
def test_auc_agrees_with_scikit_learn_when_each_subject_weighs_the_same(decimals):
    random = np.random.default_rng(1)
    members, others = random.normal(0.6, 1, 150).round(decimals), random.normal(0, 1, 70).round(decimals)
    ours, theirs = random.integers(40, size=150), random.integers(20, size=70)
    labels, scores = hits(150, 220), np.r_[members, others]
    weights = np.r_[1 / np.bincount(ours)[ours], 1 / np.bincount(theirs)[theirs]]

    assert auc(ScoreSample.of(members), ScoreSample.of(others)).value == pytest.approx(
        roc_auc_score(labels, scores)
    )
    clustered = ScoreSample.of(members, list(ours)), ScoreSample.of(others, list(theirs))
    assert auc(*clustered).value == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights))


def test_the_roc_curve_agrees_with_scikit_learn():
    random = np.random.default_rng(2)
    members, others = random.normal(1, 1, 150), random.normal(0, 1, 71)
    false_rates, true_rates, _ = roc_curve(hits(150, 221), np.r_[members, others])
    expected = np.interp(np.linspace(0, 1, 21), false_rates, true_rates)
    assert roc(ScoreSample.of(members), ScoreSample.of(others)) == pytest.approx(expected, abs=0.0051)


def test_a_hundred_against_a_hundred_pass_up_to_an_auc_of_about_0_635():
    assert auc_bounds(0.635, 100, 100).high < 0.70 < auc_bounds(0.64, 100, 100).high


def test_forty_against_forty_cannot_tell_0_38_or_0_63_from_chance():
    # The two-sided 95% range of chance is 0.38 to 0.63; one-sided bounds are 1.645/1.96 as wide.
    figure = auc_bounds(0.5, 40, 40)
    assert figure.high - 0.5 == pytest.approx(0.125 * 1.645 / 1.96, abs=0.005)
    assert 0.5 - figure.low == pytest.approx(figure.high - 0.5)


@pytest.mark.parametrize("n", [1, 2, 3, 10, 100])
def test_auc_bounds_keep_a_width_at_0_and_1_and_when_all_scores_tie(n):
    low, high = ScoreSample.of(np.zeros(n)), ScoreSample.of(np.ones(n))
    perfect, reverse, tied = auc(high, low), auc(low, high), auc(low, low)
    assert (perfect.value, perfect.high, reverse.value, reverse.low, tied.value) == (1, 1, 0, 0, 0.5)
    assert perfect.low < 1 - 1 / n + 1e-9
    assert reverse.high > 1 / n - 1e-9
    assert tied.high - tied.low > 0.13


def test_more_records_of_the_same_subjects_do_not_narrow_the_auc():
    members, others = np.random.default_rng(3).normal(size=(2, 8))
    subjects = list(np.repeat(range(8), 25))
    repeated = auc(ScoreSample.of(members.repeat(25), subjects), ScoreSample.of(others.repeat(25), subjects))
    assert repeated.model_dump() == pytest.approx(
        auc(ScoreSample.of(members), ScoreSample.of(others)).model_dump()
    )


def test_auc_refuses_nan():
    with pytest.raises(ValueError, match="finite"):
        ScoreSample.of([0.0, np.nan])


def test_chance_exposure_is_1_375_bits():
    every_rank = rank_chances(np.arange(64.0), np.tile(np.arange(63) + 0.5, (64, 1)))
    assert mean_exposure(every_rank).value == pytest.approx(CHANCE_BITS) == pytest.approx(1.375, abs=5e-4)
    assert top_ranks(every_rank) == pytest.approx([2**bits / 64 for bits in range(7)], abs=1e-3)


def test_ranks_agree_with_scipy():
    scores = np.random.default_rng(4).normal(size=(50, 64)).round(1)
    chances = rank_chances(scores[:, 0], scores[:, 1:])
    assert chances @ np.arange(1, 65) == pytest.approx(stats.rankdata(-scores, axis=1)[:, 0])


def test_a_tie_with_every_decoy_is_chance_and_not_rank_1():
    assert mean_exposure(rank_chances(np.zeros(9), np.zeros((9, 63)))).value == pytest.approx(CHANCE_BITS)


def test_a_tie_for_first_place_does_not_hide_leakage():
    decoys = np.full((9, 63), -9.0)
    decoys[:, 0] = 0
    assert mean_exposure(rank_chances(np.zeros(9), decoys)).value == 5.5


@pytest.mark.parametrize("decimals", [0, 8])
def test_threshold_figures_agree_with_scikit_learn(decimals):
    random = np.random.default_rng(5)
    members, others = random.normal(1, 1, 150).round(decimals), random.normal(0, 1, 310).round(decimals)
    labels, scores = np.array(hits(150, 460)), np.r_[members, others]
    false_rates, true_rates, thresholds = roc_curve(labels, scores, drop_intermediate=False)
    named = scores >= thresholds[np.argmax(true_rates - false_rates)]
    figures = threshold_figures(ScoreSample.of(members), ScoreSample.of(others), 0.05)
    expected = {
        "pr_auc": metrics.average_precision_score(labels, scores),
        "tpr_at_1_percent_fpr": true_rates[false_rates <= 0.01].max(),
        "accuracy": metrics.accuracy_score(labels, named),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, named),
        "precision": metrics.precision_score(labels, named),
        "recall": metrics.recall_score(labels, named),
        "specificity": metrics.recall_score(labels, named, pos_label=False),
        "f1": metrics.f1_score(labels, named),
    }
    assert {name: figure.value for name, figure in figures.items()} == pytest.approx(expected, abs=5e-5)
    assert figures["pr_auc"].control == pytest.approx(150 / 460, abs=0.02)
    assert figures["pr_auc"].control < figures["pr_auc"].low < expected["pr_auc"] < figures["pr_auc"].high


def test_min_k_is_the_mean_of_the_lowest_fifth_of_the_standard_scores():
    logprobs = np.array([-1, -9, -2, -7, -1, -1, -1, -1, -1, -1], np.float32)
    scores = Scores(logprobs, logprobs > 0, np.full(10, -3, np.float32), np.full(10, 4, np.float32))
    assert min_k(scores) == ((-9 + 3) / 2 + (-7 + 3) / 2) / 2


@pytest.mark.parametrize(
    ("m", "delta", "bound"), [(100, 0, 0.7022), (100, 1e-4, 0.6995), (1000, 1e-4, 0.6730)]
)
def test_the_one_run_bound_has_its_known_answers(m, delta, bound):
    assert epsilon_lower_bound(m, 100, 75, delta) == pytest.approx(bound, abs=1e-4)


@pytest.mark.parametrize("epsilon", [0.1, 1, 2])
def test_the_one_run_bound_exceeds_a_true_epsilon_at_most_one_time_in_twenty(epsilon):
    """Randomized response is the worst case: each guess is right with chance e^ε / (1 + e^ε)."""
    chances = stats.binom.pmf(range(51), 50, 1 / (1 + np.exp(-epsilon)))
    assert sum(p for v, p in enumerate(chances) if epsilon_lower_bound(100, 50, v, 1e-5) > epsilon) <= 0.05
