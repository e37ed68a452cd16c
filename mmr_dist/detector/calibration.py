"""Fit the probability calibration and the score threshold on validation detections."""

from dataclasses import dataclass

import numpy as np

from mmr_dist.core.calibration import fit_sigmoid
from mmr_dist.core.geometry import compute_iou
from mmr_dist.core.probabilities import sigmoid
from mmr_dist.detector.annotated_image import AnnotatedImage
from mmr_dist.detector.mining import is_in_ignored_region, may_be_unlabelled

FALSE_POSITIVE, TRUE_POSITIVE, IGNORED, UNLABELLED = range(4)
_MATCH_IOU = 0.5
_FALSE_POSITIVE_TOLERANCE = 0.01  # per object; F-scores that differ by less than the cost of this many are tied
_MAX_SLOPE = 12  # per margin; keeps high scores from saturating to 1.0


@dataclass(frozen=True)
class Calibration:
    slope: float
    intercept: float
    threshold: float  # a calibrated probability


def match_detections(boxes: np.ndarray, image: AnnotatedImage) -> np.ndarray:
    """Return each box's outcome. `boxes` are in descending score order.

    UNLABELLED marks a false positive that overlaps no annotation in an image whose labels may be incomplete.
    """
    iou = compute_iou(boxes, image.objects)
    outcomes = np.where(may_be_unlabelled(boxes, image), UNLABELLED, FALSE_POSITIVE)
    outcomes[is_in_ignored_region(boxes, image.ignored)] = IGNORED
    for index in np.flatnonzero((iou >= _MATCH_IOU).any(axis=1)):
        if iou[index].max() >= _MATCH_IOU:
            outcomes[index] = TRUE_POSITIVE
            iou[:, iou[index].argmax()] = 0
    return outcomes


def find_unlabelled_objects(decision_scores: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Return a mask of the top-scoring UNLABELLED detections that are probably objects with a missing annotation.

    Their number is estimated as the count above a cutoff, divided by the fraction of true positives above that cutoff.
    """
    true_scores, unlabelled = decision_scores[outcomes == TRUE_POSITIVE], np.flatnonzero(outcomes == UNLABELLED)
    selected = np.zeros(len(decision_scores), bool)
    if len(true_scores) and np.median(true_scores) > 0:
        cutoff = max(min(np.quantile(true_scores, 0.25), np.median(true_scores) / 2), 0)
        count = round(np.sum(decision_scores[unlabelled] >= cutoff) / np.mean(true_scores >= cutoff))
        selected[unlabelled[np.argsort(-decision_scores[unlabelled], kind="stable")[:count]]] = True
    return selected


def fit_calibration(
    decision_scores: np.ndarray,
    outcomes: np.ndarray,
    object_count: int,
    margin: float,
    rejection_threshold: float,
    beta: float = 1,
) -> Calibration:
    """Fit Platt's sigmoid, and put the threshold at the centre of the range that maximizes the F-beta score.

    `margin` is the median score of the training positives. A pseudo-positive at `margin` and a pseudo-negative at
    `rejection_threshold` regularize the fit when the validation set is small or has no false positive.
    """
    counted = (outcomes != IGNORED) & ~find_unlabelled_objects(decision_scores, outcomes)
    decision_scores = np.concatenate([decision_scores[counted], [margin, max(rejection_threshold, -margin)]]) / margin
    is_true_positive = np.concatenate([outcomes[counted] == TRUE_POSITIVE, [True, False]])
    slope, intercept = fit_sigmoid(decision_scores, is_true_positive)
    if slope > _MAX_SLOPE:
        slope, intercept = _MAX_SLOPE, intercept * _MAX_SLOPE / slope
    cutoff = _select_threshold(decision_scores, is_true_positive, object_count + 1, beta)
    return Calibration(slope / margin, intercept, float(sigmoid(slope * cutoff + intercept)))


def _select_threshold(
    decision_scores: np.ndarray, is_true_positive: np.ndarray, object_count: int, beta: float
) -> float:
    cutoffs = np.linspace(decision_scores.min(), decision_scores.max(), 512)
    true_positives, false_positives = (
        mask.sum() - np.searchsorted(np.sort(decision_scores[mask]), cutoffs)
        for mask in (is_true_positive, ~is_true_positive)
    )
    f_scores = (1 + beta**2) * true_positives / (true_positives + false_positives + beta**2 * object_count)
    best = cutoffs[f_scores >= f_scores.max() - _FALSE_POSITIVE_TOLERANCE / (1 + beta**2)]
    return float(best[0] + best[-1]) / 2
