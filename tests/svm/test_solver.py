import numpy as np
import pytest
from sklearn.svm import SVC

from mmr_dist.svm.kernel import compute_rbf, compute_squared_distances
from mmr_dist.svm.solver import _argmax, solve_path
from tests.svm.synthetic import create_blobs


def compute_gram(features, gamma):
    return compute_rbf(compute_squared_distances(features, features), gamma)


@pytest.mark.parametrize("gamma", [0.01, 0.2, 5.0])
def test_regularization_path_matches_scikit_learn(gamma):
    features, targets = create_blobs()
    signs, weights = targets.encode_one_vs_rest(0)
    gram, c_values = compute_gram(features, gamma), [0.1, 2, 100]
    for c_value, (coefficients, bias) in zip(c_values, solve_path(gram, signs, weights, c_values, 1e-5), strict=True):
        expected = SVC(C=c_value, gamma=gamma, tol=1e-5).fit(features, signs).decision_function(features)
        np.testing.assert_allclose(gram @ coefficients + bias, expected, atol=2e-3)


def test_weights_repeat_rows_and_leave_them_out():
    features, targets = create_blobs()
    signs, _ = targets.encode_one_vs_rest(1)
    counts = np.random.default_rng(0).poisson(0.8, len(signs))
    gram = compute_gram(features, 0.2)
    coefficients, bias = next(solve_path(gram, signs, counts, [1], 1e-5))
    peer = SVC(C=1, gamma=0.2, tol=1e-5).fit(features.repeat(counts, axis=0), signs.repeat(counts))
    np.testing.assert_allclose(gram @ coefficients + bias, peer.decision_function(features), atol=1e-3)
    assert not coefficients[counts == 0].any()


def test_two_points_match_analytic_solution():
    gram = np.array([[1, 0.5], [0.5, 1]], np.float32)
    (bound, _), (free, bias) = solve_path(gram, np.array([1.0, -1.0]), np.ones(2), [1, 10])
    assert (bound.tolist(), free.tolist(), bias) == ([1, -1], [2, -2], 0)


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_rows_of_one_sign_give_that_sign(sign):
    coefficients, bias = next(solve_path(np.eye(3, dtype=np.float32), np.full(3, sign), np.ones(3), [1]))
    assert not coefficients.any() and bias == sign


def test_identical_rows_of_both_signs_end_at_their_bounds():
    signs = np.array([1.0, -1.0, 1.0, -1.0])
    coefficients, _ = next(solve_path(np.ones((4, 4), np.float32), signs, np.ones(4), [1e5]))
    np.testing.assert_array_equal(coefficients, 1e5 * signs)


@pytest.mark.parametrize("shift", [-10, 0, 10])
def test_argmax_on_bits_is_argmax(shift):
    for length in (1, 7, 64, 301):
        values = np.random.default_rng(length).normal(shift, 1, length).astype(np.float32)
        assert _argmax(values.view(np.int32)) == values.argmax()
