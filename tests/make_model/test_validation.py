from dataclasses import replace

import numpy as np
import pytest

from mmr_dist.make_model.held_out import HeldOutScores, mask_true_class, pack_scores
from mmr_dist.make_model.keypoint_classifier import add_open_set_scores
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.make_model.validation import audit_labels, fit_calibration

SETTINGS = MakeModelSettings()


def draw_scores(sample_count, class_count, margin, seed=0):
    rng = np.random.default_rng(seed)
    scores, targets = rng.normal(0, 0.05, (sample_count, class_count)), np.arange(sample_count) % class_count
    scores[np.arange(sample_count), targets] += margin
    arrays = pack_scores(add_open_set_scores(scores), add_open_set_scores(mask_true_class(scores, targets)))
    return HeldOutScores.from_arrays(np.arange(sample_count), targets, arrays)


def predict_is_named(calibration, top_scores):
    return calibration.decide(top_scores.scores, top_scores.open_set_scores)[1]


@pytest.mark.parametrize("margin", [0.05, 0.16])
def test_closed_set_probabilities_are_calibrated(margin):
    calibration, test = fit_calibration(draw_scores(3000, 6, margin), 6, SETTINGS), draw_scores(3000, 6, margin, seed=1)
    confidence = calibration.compute_closed_set_probabilities(test.known.scores).max(axis=1)
    assert test.is_right.mean() < 0.98 and confidence.mean() == pytest.approx(test.is_right.mean(), abs=0.03)


@pytest.mark.parametrize(("margin", "min_right"), [(0, 0), (0.08, 0.03), (0.15, 0.4), (0.25, 0.95)])
def test_wrong_answers_are_bounded_however_weak_the_classifier(margin, min_right):
    held_out, test = draw_scores(2000, 50, margin), draw_scores(4000, 50, margin, seed=1)
    calibration = fit_calibration(held_out, 50, SETTINGS, audit_labels(held_out, 50, SETTINGS))
    is_named = predict_is_named(calibration, test.known)
    assert (is_named & ~test.is_right).mean() < 0.03 and (is_named & test.is_right).mean() >= min_right


@pytest.mark.parametrize("fraction", [0.01, 0.05])
def test_open_set_threshold_rejects_at_most_false_unknown_where_the_scores_overlap(fraction):
    calibration = fit_calibration(draw_scores(3000, 6, 0.2), 6, MakeModelSettings(false_unknown=fraction))
    scores = draw_scores(3000, 6, 0.2, seed=1).known.open_set_scores
    assert (scores < calibration.threshold).mean() == pytest.approx(fraction, rel=0.5)


@pytest.mark.parametrize("class_count", [2, 3, 20])
def test_separable_scores_accept_every_known_and_no_open_set_sample(class_count):
    calibration = fit_calibration(draw_scores(4 * class_count, class_count, 0.6), class_count, SETTINGS)
    test = draw_scores(200, class_count, 0.6, seed=1)
    assert predict_is_named(calibration, test.known).all() and not predict_is_named(calibration, test.open_set).any()


def test_augmented_scores_lower_the_threshold_and_unlearned_classes_raise_it():
    held_out = draw_scores(400, 10, 0.6)
    threshold = fit_calibration(held_out, 10, SETTINGS).threshold
    assert fit_calibration(held_out, 10, SETTINGS, augmented=draw_scores(400, 10, 0.35)).threshold < threshold
    assert fit_calibration(held_out, 10, SETTINGS, unlearned_scores=np.full(20, 0.4)).threshold > 0.4 > threshold


def test_label_errors_are_found_and_do_not_move_the_thresholds():
    clean = draw_scores(200, 5, 0.5)
    is_flipped = np.arange(200) % 10 == 3
    noisy = replace(clean, targets=np.where(is_flipped, (clean.targets + 1) % 5, clean.targets))
    audit = audit_labels(noisy, 5, SETTINGS)
    assert np.array_equal(audit.is_confident, is_flipped)
    calibration = fit_calibration(noisy, 5, SETTINGS, audit)
    assert calibration.threshold == pytest.approx(fit_calibration(clean, 5, SETTINGS).threshold, rel=0.1)
    assert calibration.min_score == 0


def test_held_out_scores_keep_the_best_classes_only():
    held_out = draw_scores(10, 1000, 0.5)
    dense = held_out.known.to_dense(1000).class_scores
    assert held_out.known.scores.shape == (10, 32) and np.array_equal(dense.argmax(axis=1), held_out.targets)
    assert np.isfinite(dense).sum() == 320
