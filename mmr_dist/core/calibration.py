"""Calibration and thresholds from held-out scores, shared by the detector and all classifiers."""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import bdtr

from mmr_dist.core.probabilities import sigmoid, softmax

MAX_ERROR_RATE = 0.03  # the default bound on the fraction of samples that get a wrong label
_BOUND_CONFIDENCE = 0.9
_THRESHOLD_MARGIN = 1e-7  # above the rounding error of a recomputed probability
_SLOPE_BOUNDS = (0.1, 100.0)
_INTERCEPT_BOUNDS = (-100.0, 100.0)

_INVERSE_TEMPERATURES = np.geomspace(0.5, 60, 40)  # per unit of the median margin between the best two classes
_NOISE_RATES = np.geomspace(0.002, 0.4, 20)
_LIKELIHOOD_TOLERANCE = 2.0  # nats
_MIN_ERROR_MARGIN = 0.4  # of the median margin; a label that loses by less is a close call, not an error
_MAX_FIT_SAMPLES = 5000
_MIN_JUDGING_ACCURACY = 0.85  # on the samples that are not label error candidates
_MAX_LABEL_ERROR_RATE = 0.3


def fit_sigmoid(
    scores: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray | None = None,
    prior: tuple[float, float] = (1.0, 0.0),
    regularization: float = 1e-3,
) -> tuple[float, float]:
    """Platt scaling: return the slope (positive) and intercept with `sigmoid(slope * score + intercept)` calibrated.

    `scores` must be of order 1. `regularization` is the L2 penalty on the distance from `prior`.
    """
    positive_count, negative_count = np.count_nonzero(is_positive), np.count_nonzero(~is_positive)
    # Platt's smoothed targets keep the slope finite when the classes are separable.
    targets = np.where(is_positive, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2))
    design = np.column_stack([scores, np.ones(len(scores))])
    sample_weights = np.ones(len(scores)) if weights is None else weights

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits, offset = design @ parameters, parameters - prior
        loss = sample_weights @ (np.logaddexp(0, logits) - targets * logits) + regularization / 2 * offset @ offset
        return loss, (sample_weights * (sigmoid(logits) - targets)) @ design + regularization * offset

    bounds = [_SLOPE_BOUNDS, _INTERCEPT_BOUNDS]
    slope, intercept = minimize(compute_loss_and_gradient, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(slope), float(intercept)


def compute_error_threshold(confidence: np.ndarray, is_wrong: np.ndarray, max_error_rate: float) -> float:
    """Return the lowest threshold (at least 0) such that `confidence >= threshold` accepts few enough wrong samples.

    The accepted wrong samples stay within `max_error_rate` of all samples, by a one-sided binomial bound at 90%
    confidence. With too few samples for that bound, no wrong sample is accepted.
    """
    sample_count = len(confidence)
    wrong = np.sort(confidence[is_wrong])[::-1]
    is_bounded = bdtr(np.arange(len(wrong) + 1), sample_count, max_error_rate) <= 1 - _BOUND_CONFIDENCE
    allowed_count = max(int(np.count_nonzero(is_bounded)) - 1, 0)
    if allowed_count >= len(wrong) or max_error_rate >= 1:
        return 0.0
    return float(wrong[allowed_count]) + _THRESHOLD_MARGIN


class LabelErrorEstimate(NamedTuple):
    probabilities: np.ndarray  # per sample, that its label is wrong
    can_judge: bool  # False if the classifier is too weak to tell label errors from its own errors

    @property
    def is_candidate(self) -> np.ndarray:
        return (self.probabilities > 0.5) & self.can_judge


def estimate_label_errors(
    scores: np.ndarray, label_columns: np.ndarray, class_count: int | None = None
) -> LabelErrorEstimate:
    """Fit `(1 - noise) * softmax(scores / T) + noise / class_count` to the labels, and return the noise posterior.

    `scores` are (samples, columns) held-out logits in any unit, for all classes or for the best ones of each sample.
    `label_columns` holds the column of each sample's label, or -1 if it is not among them.
    """
    if not len(scores):
        return LabelErrorEstimate(np.zeros(0), can_judge=False)
    class_count = class_count or scores.shape[1]
    is_right = scores.argmax(axis=1) == label_columns
    best_two = np.partition(scores, -2, axis=1)[:, -2:]
    margins = best_two[:, 1] - best_two[:, 0]
    unit = max(float(np.median(margins[np.isfinite(margins)])), 1e-9) if np.isfinite(margins).any() else 1.0

    def compute_label_probabilities(inverse_temperature: float, rows: slice) -> np.ndarray:
        probabilities, columns = softmax(scores[rows] * float(inverse_temperature / unit)), label_columns[rows]
        return np.where(columns >= 0, probabilities[np.arange(len(columns)), columns], 0)

    subsample, noise = slice(None, None, -(-len(scores) // _MAX_FIT_SAMPLES)), _NOISE_RATES[:, None]
    log_likelihoods = np.array(
        [
            np.log((1 - noise) * compute_label_probabilities(value, subsample) + noise / class_count).sum(axis=1)
            for value in _INVERSE_TEMPERATURES
        ]
    )
    # If all margins are alike, a soft softmax explains wrong labels as well as noise does. Take the sharpest fit.
    temperature_index = np.flatnonzero(log_likelihoods.max(axis=1) > log_likelihoods.max() - _LIKELIHOOD_TOLERANCE)[-1]
    label_probabilities = compute_label_probabilities(_INVERSE_TEMPERATURES[temperature_index], slice(None))
    noise_rate = _NOISE_RATES[log_likelihoods[temperature_index].argmax()]
    flipped = noise_rate / class_count * (1 - label_probabilities)
    probabilities = flipped / ((1 - noise_rate) * label_probabilities + noise_rate / class_count)
    label_scores = np.where(label_columns >= 0, scores[np.arange(len(scores)), label_columns], scores.min(axis=1))
    probabilities[best_two[:, 1] - label_scores < _MIN_ERROR_MARGIN * unit] = 0
    return LabelErrorEstimate(probabilities, can_judge_labels(is_right, probabilities > 0.5))


def can_judge_labels(is_right: np.ndarray, is_candidate: np.ndarray) -> bool:
    """Return whether the candidates are a minority, and held-out top-1 accuracy is high on the other samples."""
    if not len(is_right) or is_candidate.mean() > _MAX_LABEL_ERROR_RATE:
        return False
    return bool(is_right[~is_candidate].mean() >= _MIN_JUDGING_ACCURACY)
