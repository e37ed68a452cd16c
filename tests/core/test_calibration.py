import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from mmr_dist.core.calibration import compute_error_threshold, estimate_label_errors, fit_sigmoid
from mmr_dist.core.probabilities import sigmoid


def draw_logits(margin, sample_count=2000, class_count=20):
    scores, targets = np.random.default_rng(0).normal(size=(sample_count, class_count)), np.arange(sample_count) % 20
    scores[np.arange(sample_count), targets] += margin
    return scores, targets


def test_sigmoid_fit_matches_logistic_regression():
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(size=5000), rng.uniform(0.5, 1.5, 5000)
    is_positive = rng.random(5000) < sigmoid(2 * scores - 1)
    reference = LogisticRegression().fit(scores[:, None], is_positive, sample_weight=weights)
    expected = (reference.coef_.item(), reference.intercept_.item())
    assert fit_sigmoid(scores, is_positive, weights) == pytest.approx(expected, abs=0.02)


def test_sigmoid_slope_is_finite_on_separable_scores():
    slope, intercept = fit_sigmoid(np.array([-1.0, -1, 1, 1]), np.array([False, False, True, True]))
    assert sigmoid(slope + intercept) == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("sample_count", [200, 5000])
def test_error_threshold_bounds_the_error_rate_of_new_samples(sample_count):
    rng, error_rates = np.random.default_rng(0), []
    for _ in range(200):
        confidence = rng.random(sample_count)
        threshold = compute_error_threshold(confidence, rng.random(sample_count) > confidence, 0.025)
        error_rates.append((1 - threshold) ** 2 / 2)  # exact, for calibrated uniform confidence
    assert np.mean(np.array(error_rates) <= 0.025) >= 0.7 and np.mean(error_rates) > 0.01


def test_error_threshold_is_zero_within_the_bound_and_rejects_every_error_of_a_small_sample():
    confidence = np.linspace(0, 1, 1000)
    assert compute_error_threshold(confidence, confidence > 0.995, 0.025) == 0
    assert 0.6 < compute_error_threshold(np.array([0.9, 0.6, 0.3]), np.array([False, True, True]), 0.025) < 0.61


def test_label_errors_of_a_strong_classifier_are_found():
    scores, targets = draw_logits(margin=8)
    is_flipped = np.arange(len(targets)) % 11 == 0
    estimate = estimate_label_errors(scores, np.where(is_flipped, (targets + 3) % 20, targets))
    assert np.array_equal(estimate.is_candidate, is_flipped)


@pytest.mark.parametrize(("margin", "can_judge"), [(0, False), (1, False), (2.5, False), (3.5, True)])
def test_a_classifiers_own_errors_are_not_label_errors(margin, can_judge):
    estimate = estimate_label_errors(*draw_logits(margin))
    assert estimate.can_judge == can_judge and estimate.is_candidate.mean() < 0.005
