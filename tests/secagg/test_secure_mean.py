import numpy as np
import pytest

from reticent.errors import InputError
from reticent.secagg import BLOCK_VALUES, MAX_PARTIES, POLY_BYTES, Encoding, secure_mean


def uniform(parties, count, value_range=1.0):
    return np.random.default_rng(0).uniform(-value_range, value_range, (parties, count))


@pytest.mark.parametrize(("parties", "count"), [(2, 1), (3, 4 * BLOCK_VALUES + 5), (50, 999), (63, 999)])
def test_the_encrypted_mean_equals_the_plain_one_within_the_formulas_bound(parties, count):
    updates = uniform(parties, count, 0.3)
    # The ends of the range in every lane, and side by side with opposite signs.
    updates[:, :12] = 0.3 * np.array([1, 1, 1, 1, -1, -1, -1, -1, 1, -1, 1, -1])[:count]
    weights = np.random.default_rng(1).integers(1, 1000, parties)
    error = secure_mean(list(updates), list(weights), 0.3) - np.average(updates, 0, weights)
    assert np.abs(error).max() <= Encoding(0.3, parties).error_bound


def test_the_range_does_not_overflow_when_63_parties_all_round_outwards():
    steps = round(1 / Encoding(1.0, MAX_PARTIES).step)
    weights = [steps // 63 + 0.501] * 62
    weights.append(steps - sum(weights))
    ends = np.repeat([1.0, -1.0], 4)
    error = np.abs(secure_mean([ends] * 63, weights) - ends).max()
    assert 0.9 * Encoding(1.0, 63).error_bound < error <= Encoding(1.0, 63).error_bound


def test_sites_of_100_and_400000_examples_with_small_values_keep_their_precision():
    updates, weights = uniform(2, 5000, 1e-4), [100, 400_000]
    error = secure_mean(list(updates), weights) - np.average(updates, 0, weights)
    assert np.abs(error).max() <= Encoding(1.0, 2).error_bound < 1e-9


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4"])
def test_the_mean_has_the_updates_type_and_shape(dtype):
    updates = [update.astype(dtype).reshape(20, 30).T for update in uniform(3, 600)]
    mean = secure_mean(updates, [1, 1, 1])
    assert (mean.dtype, mean.shape) == (np.dtype(dtype), (30, 20))
    bound = Encoding(1.0, 3).error_bound + float(np.finfo(dtype).eps) / 2
    assert np.abs(mean - np.mean(updates, 0, np.float64)).max() <= bound


def test_weights_1_0_0_give_the_first_update():
    halves, doubles = uniform(3, 5000).astype(np.float16), uniform(3, 5000)
    assert np.array_equal(secure_mean(list(halves), [1, 0, 0]), halves[0])
    # A type finer than the step is rounded to it once; the others add nothing at all.
    mean = secure_mean(list(doubles), [1, 0, 0])
    assert np.abs(mean - doubles[0]).max() <= Encoding(1.0, 3).error_bound / 3 + 2**-50
    assert np.array_equal(mean, secure_mean([doubles[0], np.zeros(5000)], [1, 0]))


def test_fresh_keys_and_another_order_give_the_same_bits():
    updates = list(uniform(3, 5000))
    assert secure_mean(updates, [1, 2, 4]).tobytes() == secure_mean(updates[::-1], [4, 2, 1]).tobytes()


@pytest.mark.parametrize(
    ("value", "name"),
    [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity"), (1.25, "out of range"), (-1.25, "range")],
)
def test_a_value_that_would_overflow_is_refused_by_name_and_not_quoted(parties, value, name):
    update = np.array([0.0, value, 0.0], np.float32)
    with pytest.raises(InputError, match=name) as refusal:
        parties[0].encrypt(update, 0.1, Encoding(1.0, 3))
    assert "1.25" not in str(refusal.value)


@pytest.mark.parametrize(
    ("updates", "weights", "value_range", "message"),
    [
        ([np.zeros(2)], [1], 1, "from 2 to 63"),
        ([np.zeros(2)] * 64, [1] * 64, 1, "from 2 to 63"),
        ([np.zeros(2)] * 2, [1], 1, "2 updates but 1 weights"),
        ([np.zeros(2)] * 2, [0, 0], 1, "not all zero"),
        ([np.zeros(2)] * 2, [2, -1], 1, "not negative"),
        ([np.zeros(2)] * 2, [1, np.nan], 1, "finite"),
        ([np.zeros(2)] * 2, [1, 1], np.nan, "value_range"),
        ([np.zeros(2), np.zeros(3)], [1, 1], 1, "one shape"),
        ([np.zeros(2, int)] * 2, [1, 1], 1, "floating-point"),
    ],
)
def test_bad_arguments_are_refused(updates, weights, value_range, message):
    with pytest.raises(InputError, match=message):
        secure_mean(updates, weights, value_range)


def test_a_value_costs_under_20_bytes_up_and_14_down(parties):
    c0, c1 = parties[0].encrypt(np.zeros(BLOCK_VALUES), 1.0, Encoding(1.0, 3))
    assert len(c0) == len(c1) == POLY_BYTES
    assert len(c0 + c1 + parties[0].share(0, c1)) < 20 * BLOCK_VALUES
    assert len(c0 + c1) < 14 * BLOCK_VALUES
