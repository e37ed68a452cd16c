"""Probability calibration and the open-set rejection threshold, fitted on held-out decision values."""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from mmr_dist.core.calibration import compute_error_threshold, fit_sigmoid
from mmr_dist.logo.scores import LogoCalibration
from mmr_dist.logo.settings import LogoSettings

_PRIOR_SIGMOID = (6.0, 0.0)  # slope and offset without validation data
_SHARED_REGULARIZATION = 0.02
_CLASS_REGULARIZATION = 2.0
_MAX_WINNER_ODDS = 20

# When every held-out logo scores high, rejecting the lowest few would cost accuracy and catch no unknown make.
_MAX_THRESHOLD = 0.8
_MIN_SCORE_FACTOR = 0.85


def fit_calibration(decisions: np.ndarray, labels: np.ndarray, settings: LogoSettings) -> tuple[LogoCalibration, float]:
    """Return the calibration and minimum score for (n, estimators, classes) decision values. `n` may be 0."""
    sigmoids = fit_sigmoids(decisions, labels)
    scores = LogoCalibration(sigmoids)(decisions)
    best_scores, is_correct = scores.max(axis=1), scores.argmax(axis=1) == labels
    odds = _fit_winner_odds(best_scores, is_correct)
    open_set_threshold = _scale_odds(fit_rejection_threshold(scores, settings.known_rejected), odds)
    error_threshold = compute_error_threshold(_scale_odds(best_scores, odds), ~is_correct, settings.max_error_rate)
    return LogoCalibration(sigmoids, odds), min(max(open_set_threshold, error_threshold), 1.0)


def fit_sigmoids(decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return (classes, 2) slopes and offsets, each regularized towards one sigmoid fitted to all classes."""
    _, estimator_count, class_count = decisions.shape
    if not len(labels):
        return np.tile(_PRIOR_SIGMOID, (class_count, 1))
    is_positive = labels[:, None] == np.arange(class_count)
    shared = fit_sigmoid(
        decisions.mean(axis=1).reshape(-1), is_positive.reshape(-1), None, _PRIOR_SIGMOID, _SHARED_REGULARIZATION
    )
    sigmoids = np.tile(shared, (class_count, 1))
    weights = np.full(len(labels) * estimator_count, 1 / estimator_count)
    # Negatives alone could only lower a class's scores, so one with no held-out image keeps the shared sigmoid.
    for label in np.unique(labels):
        values, is_class = decisions[:, :, label].reshape(-1), is_positive[:, label].repeat(estimator_count)
        sigmoids[label] = fit_sigmoid(values, is_class, weights, shared, _CLASS_REGULARIZATION)
    return sigmoids


def fit_rejection_threshold(scores: np.ndarray, known_rejected: float) -> float:
    """Return the score that a new logo of a known make is below with probability at most `known_rejected`."""
    count, class_count = scores.shape
    if not known_rejected:
        return 0.0
    if not count:
        return 0.2 + 0.7 / class_count  # without validation data, slightly above chance
    best_scores = np.sort(scores.max(axis=1))
    rank = int(known_rejected * (count + 1))
    # If too few were held out to estimate this quantile, the threshold is below the lowest score.
    threshold = best_scores[rank - 1] if rank else _MIN_SCORE_FACTOR * best_scores[0]
    return float(min(threshold, _MAX_THRESHOLD))


def _fit_winner_odds(best_scores: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the odds factor for which the top scores sum to the number of correct predictions minus one."""
    if best_scores.sum() >= is_correct.sum() - 1:
        return 1.0

    def compute_gap(odds: float) -> float:
        return abs(np.sum(_scale_odds(best_scores, odds)) - (is_correct.sum() - 1))

    return float(minimize_scalar(compute_gap, bounds=(1, _MAX_WINNER_ODDS), method="bounded").x)


def _scale_odds(score: Any, odds: float) -> Any:
    return score * odds / (1 + (odds - 1) * score)
