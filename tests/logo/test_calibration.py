import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from mmr_dist.logo.calibration import fit_calibration, fit_rejection_threshold, fit_sigmoids
from mmr_dist.logo.scores import LogoCalibration
from mmr_dist.logo.settings import LogoSettings


def simulate_decisions(count, seed, noise=0.7, classes=5):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    return (2 * np.eye(classes)[labels] - 1 + rng.normal(0, noise, (count, classes)))[:, None], labels


def test_single_estimator_sigmoid_matches_logistic_regression():
    decisions, labels = simulate_decisions(5000, 0)
    peer = LogisticRegression(alpha=1e-6).fit(decisions[:, 0, :1], labels == 0)
    np.testing.assert_allclose(fit_sigmoids(decisions, labels)[0], [peer.coef_[0, 0], peer.intercept_[0]], rtol=0.02)


def test_class_without_validation_samples_uses_shared_sigmoid():
    decisions, labels = simulate_decisions(2000, 0)
    sigmoids = fit_sigmoids(decisions[labels > 0], labels[labels > 0])
    np.testing.assert_allclose(sigmoids[0], sigmoids[1:].mean(axis=0), atol=0.5)


def test_scores_and_the_unknown_rate_hold_on_new_data():
    calibration, min_score = fit_calibration(
        *simulate_decisions(3000, 0), LogoSettings(known_rejected=0.05, max_error_rate=1)
    )
    decisions, labels = simulate_decisions(5000, 1)
    scores = calibration(decisions)
    best, is_correct = scores.max(axis=1), scores.argmax(axis=1) == labels
    assert best.mean() == pytest.approx(is_correct.mean(), abs=0.015)
    assert np.mean(best < min_score) == pytest.approx(0.05, abs=0.015)
    assert scores.sum(axis=1).max() <= 1 + 1e-9


def test_estimators_are_averaged_as_probabilities():
    decisions = np.log([[[9, 1e-9], [1, 1e-9]]])
    identity = np.array([[1.0, 0], [1, 0]])
    assert LogoCalibration(identity)(decisions)[0, 0] == pytest.approx((0.9 + 0.5) / 2)
    assert LogoCalibration(identity, winner_odds=3)(decisions)[0, 0] == pytest.approx(21 / 24)


def test_a_few_separable_images_do_not_give_certainty():
    decisions, labels = simulate_decisions(6, 0, noise=0.01, classes=2)
    calibration, min_score = fit_calibration(decisions, labels, LogoSettings())
    best = calibration(decisions).max(axis=1)
    assert min_score < best.min() and best.max() < 0.97


def test_threshold_is_capped_when_all_scores_are_high():
    assert fit_rejection_threshold(np.full((200, 2), [0.99, 0]), 0.04) < 0.9
    assert fit_rejection_threshold(np.full((200, 2), [0.3, 0]), 0) == 0


def test_error_bound_takes_precedence_over_known_rejected():
    calibration, min_score = fit_calibration(*simulate_decisions(10_000, 0, noise=1.5), LogoSettings())
    decisions, labels = simulate_decisions(5000, 1, noise=1.5)
    scores = calibration(decisions)
    is_named = scores.max(axis=1) >= min_score
    assert 0.01 < np.mean(is_named & (scores.argmax(axis=1) != labels)) < 0.03 and is_named.mean() < 0.5
