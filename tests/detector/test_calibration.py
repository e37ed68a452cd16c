import numpy as np
import pytest

from mmr_dist.detector.annotated_image import AnnotatedImage
from mmr_dist.detector.calibration import (
    FALSE_POSITIVE,
    IGNORED,
    TRUE_POSITIVE,
    UNLABELLED,
    fit_calibration,
    match_detections,
)


def compute_cutoff(calibration):
    return (np.log(calibration.threshold / (1 - calibration.threshold)) - calibration.intercept) / calibration.slope


def test_each_object_matches_one_detection():
    box = np.array([[0.0, 0, 10, 10]])
    image = AnnotatedImage(
        np.zeros((1, 1)), 1, objects=box, ignored=box + np.array([50, 0, 0, 0]), fully_labelled=False
    )
    detections = np.array([[1.0, 0, 10, 10], [0, 0, 10, 10], [52, 2, 5, 5], [100, 0, 10, 10]])
    assert match_detections(detections, image).tolist() == [TRUE_POSITIVE, FALSE_POSITIVE, IGNORED, UNLABELLED]


def test_the_sigmoid_is_recovered():
    rng = np.random.default_rng(0)
    decision_scores = rng.uniform(-2, 10, 5000)
    true = rng.random(5000) < 1 / (1 + np.exp(3 - decision_scores))
    calibration = fit_calibration(
        decision_scores,
        np.where(true, TRUE_POSITIVE, FALSE_POSITIVE),
        int(true.sum()),
        margin=8,
        rejection_threshold=-2,
    )
    assert (calibration.slope, calibration.intercept) == pytest.approx((1, -3), rel=0.1)
    assert 0.35 < calibration.threshold < 0.65


def test_the_threshold_lies_in_the_middle_of_a_gap_whatever_unlabelled_objects_score():
    decision_scores = np.array([1.0, 2, 10, 11, 12, 13, 12, 12, 13, 13, 14])
    outcomes = np.array([FALSE_POSITIVE] * 2 + [TRUE_POSITIVE] * 4 + [UNLABELLED] * 5)
    assert compute_cutoff(
        fit_calibration(decision_scores, outcomes, 4, margin=12, rejection_threshold=-2)
    ) == pytest.approx(6, abs=0.1)


@pytest.mark.parametrize(
    "outcomes", [[], [TRUE_POSITIVE], [FALSE_POSITIVE], [FALSE_POSITIVE, FALSE_POSITIVE, TRUE_POSITIVE]]
)
def test_calibration_is_monotonic_with_few_samples(outcomes):
    calibration = fit_calibration(
        -np.arange(len(outcomes), dtype=float), np.array(outcomes, int), 1, margin=5, rejection_threshold=-3
    )
    assert calibration.slope > 0
    assert -3 < compute_cutoff(calibration) < 5


def test_weak_unlabelled_objects_do_not_push_the_threshold_up():
    rng = np.random.default_rng(0)
    decision_scores = np.concatenate([rng.uniform(3, 12, 300), rng.uniform(-2, 1, 100)])
    outcomes = np.repeat([TRUE_POSITIVE, UNLABELLED], [100, 300])
    assert 0 < compute_cutoff(fit_calibration(decision_scores, outcomes, 100, margin=10, rejection_threshold=-2)) < 3.5


def test_a_small_part_of_a_labelled_object_is_a_false_positive():
    image = AnnotatedImage(np.zeros((1, 1)), 1, objects=np.array([[0.0, 0, 100, 50]]), fully_labelled=False)
    detections = np.array([[10.0, 10, 20, 10], [95, 10, 20, 10]])
    assert match_detections(detections, image).tolist() == [FALSE_POSITIVE, UNLABELLED]


def test_beta_above_one_accepts_false_positives_to_find_a_weak_object():
    decision_scores = np.repeat([10.0, 5, 4, 0], [20, 5, 1, 50])
    outcomes = np.repeat([TRUE_POSITIVE, FALSE_POSITIVE] * 2, [20, 5, 1, 50])
    balanced, for_recall = (
        compute_cutoff(fit_calibration(decision_scores, outcomes, 21, 10, -2, beta)) for beta in (1, 4)
    )
    assert 0 < for_recall < 4 < 5 < balanced < 10
