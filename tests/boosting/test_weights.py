import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mmr_dist.boosting.weights import compute_current_weights, compute_initial_weights, subsample_weights


def test_the_classes_start_balanced():
    np.testing.assert_allclose(compute_initial_weights(np.array([True, False, False])), [0.5, 0.25, 0.25])


def test_large_margins_neither_overflow_nor_underflow():
    weights = compute_current_weights(np.array([0.5, 0.5, 0]), np.array([5000, 5000 + np.log(3), -5000]), 1)
    np.testing.assert_allclose(weights, [0.75, 0.25, 0], rtol=1e-6)


def test_the_cap_is_never_below_a_starting_weight():
    starting = np.array([0.5, 0.25, 0.25])
    np.testing.assert_allclose(compute_current_weights(starting, np.array([-9.0, 0, 0]), 0.01), starting)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-30, 30), min_size=2, max_size=30), st.floats(0.01, 0.9))
def test_the_cap_equals_clipping_and_rescaling_until_none_is_above_it(margins, max_weight):
    margins, cap = np.array(margins), max(max_weight, 1 / len(margins))
    plain, held = np.exp(-margins), np.zeros(len(margins), bool)
    for _ in margins:
        plain[~held] *= (1 - held.sum() * cap) / (plain[~held].sum() or 1)
        held |= plain > cap
        plain[held] = cap
    weights = compute_current_weights(np.full(len(margins), 1 / len(margins)), margins, max_weight)
    np.testing.assert_allclose(weights, plain, atol=1e-5)


def test_subsampling_keeps_large_weights_and_is_unbiased():
    random = np.random.default_rng(0)
    weights = np.exp(2 * random.normal(size=500))
    weights /= weights.sum()
    draws = np.array([subsample_weights(weights, 50, random) for _ in range(2000)])
    is_heavy = weights >= 1 / 50
    assert is_heavy.any()
    assert (draws[:, is_heavy] == weights[is_heavy]).all()
    assert np.count_nonzero(draws, axis=1).max() <= 51
    np.testing.assert_allclose(draws.mean(axis=0), weights, atol=1 / 50 / 20)
