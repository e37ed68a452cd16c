"""Derives the label errors, the calibration and the thresholds from any classifier's held-out scores."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from mmr_dist.core.calibration import compute_error_threshold, estimate_label_errors, fit_sigmoid
from mmr_dist.core.probabilities import softmax
from mmr_dist.make_model.calibration import ScoreCalibration
from mmr_dist.make_model.held_out import HeldOutScores
from mmr_dist.make_model.settings import MakeModelSettings

_MIN_THRESHOLD_FRACTION = 0.5  # of the median open-set score; see `_choose_open_set_threshold`
_SUFFICIENT_CLASS_COUNT = 5
_FRACTION_PER_MISSING_CLASS = 0.05
_CONFIDENT_ERROR_PROBABILITY = 0.9
_REDUCED_FALSE_UNKNOWN_FRACTION = 1 / 3
_MAX_FIT_SAMPLES = 20_000
_LOG_INVERSE_TEMPERATURE_BOUNDS = (-3.0, 4.0)  # per unit of the median best score's lead over the last kept one
_MIN_LIKELIHOOD = 1e-4  # bounds the loss of an undetected label error


class CalibrationOptions(NamedTuple):
    """What differs between the classifiers."""

    open_set_prior: float = 0.1  # the assumed fraction of crops of an unknown class
    augmented_error_factor: float = 1.0  # times `max_error_rate`, the bound on the augmented crops
    detected_box_error_factor: float = 1.0  # the error rate on a detector's boxes, relative to labelled ones


DEFAULT_OPTIONS = CalibrationOptions()


class LabelAudit(NamedTuple):
    """Arrays are aligned with the held-out scores, and the masks are all False unless `can_judge`."""

    can_judge: bool
    probabilities: np.ndarray  # that the label is wrong
    is_candidate: np.ndarray  # the label is probably wrong, or the crop resembles no class
    is_confident: np.ndarray  # a candidate that clearly belongs to another known class


def audit_labels(held_out: HeldOutScores, class_count: int, settings: MakeModelSettings) -> LabelAudit:
    estimate = estimate_label_errors(held_out.known.scores, held_out.target_columns, class_count)
    if not estimate.can_judge:
        return LabelAudit(False, estimate.probabilities, estimate.is_candidate, estimate.is_candidate)
    known, open_set = held_out.known.open_set_scores, held_out.open_set.open_set_scores[held_out.is_right]
    is_of_no_class = ~held_out.is_right & (known < np.quantile(open_set, 0.75))
    is_candidate = estimate.is_candidate | is_of_no_class
    trusted = known[~is_candidate]
    is_named = known >= _choose_open_set_threshold(trusted, trusted, open_set, class_count, settings)
    is_confident = is_named & (estimate.probabilities > _CONFIDENT_ERROR_PROBABILITY)
    return LabelAudit(True, estimate.probabilities, is_candidate, is_confident)


def fit_calibration(
    held_out: HeldOutScores,
    class_count: int,
    settings: MakeModelSettings,
    audit: LabelAudit | None = None,
    augmented: HeldOutScores | None = None,
    unlearned_scores: np.ndarray | None = None,
    options: CalibrationOptions = DEFAULT_OPTIONS,
) -> ScoreCalibration:
    """Fit the probabilities and the open-set threshold, then the minimum score that bounds the wrong answers.

    `unlearned_scores` are the open-set scores of crops whose class their fold could not learn.
    """
    conditions = [held_out, augmented] if augmented else [held_out]
    trusted = conditions
    if audit:
        trusted = [scores[~np.isin(scores.indices, held_out.indices[audit.is_candidate])] for scores in conditions]
        # Other candidates may be the classifier's own errors, so they count against the error bound.
        conditions = [scores[~np.isin(scores.indices, held_out.indices[audit.is_confident])] for scores in conditions]
    pooled = HeldOutScores.concatenate(trusted)
    clean, known, open_set = (scores.open_set_scores for scores in (trusted[0].known, pooled.known, pooled.open_set))
    if unlearned_scores is not None:
        # One that scores like a known class is probably that class under another name.
        open_set = np.concatenate([open_set, unlearned_scores[unlearned_scores < np.quantile(clean, 0.1)]])
    slope, midpoint = _fit_known_probability(known, open_set, options.open_set_prior)
    calibration = ScoreCalibration(
        sharpness=_fit_inverse_temperature(trusted[0]),
        slope=slope,
        midpoint=midpoint,
        threshold=_choose_open_set_threshold(clean, known, open_set, class_count, settings),
    )

    def add_min_score(calibration: ScoreCalibration) -> ScoreCalibration:
        min_scores = []
        for scores, factor in zip(conditions, (1, options.augmented_error_factor), strict=False):
            max_error_rate = factor * settings.max_error_rate
            best_scores, is_named = calibration.decide(scores.known.scores, scores.known.open_set_scores)
            min_scores.append(compute_error_threshold(best_scores, is_named & ~scores.is_right, max_error_rate))
        return calibration.model_copy(update={"min_score": max(min_scores)})

    bounded = add_min_score(calibration)
    best_scores, _ = bounded.decide(trusted[0].known.scores, clean)
    if np.mean(best_scores < bounded.min_score) <= settings.false_unknown:
        return bounded
    # The minimum score already rejects more than `false_unknown`, and with it most cars of unknown models.
    reduced_rate = _REDUCED_FALSE_UNKNOWN_FRACTION * settings.false_unknown
    threshold = min(calibration.threshold, max(float(np.quantile(clean, reduced_rate, method="lower")), 1e-6))
    return add_min_score(calibration.model_copy(update={"threshold": threshold}))


def _choose_open_set_threshold(
    clean: np.ndarray, known: np.ndarray, open_set: np.ndarray, class_count: int, settings: MakeModelSettings
) -> float:
    """Halfway between the `known` scores (augmented ones included) and the `open_set` scores, within two bounds.

    The simulated open-set samples were negatives in training, so real ones score higher, most of all with two or
    three classes. Hence the lower bound, a fraction of the median. The upper bound is the `false_unknown` quantile.
    """
    highest_open_set = np.quantile(open_set, 0.99)
    halfway = (np.quantile(known, settings.false_unknown, method="lower") + highest_open_set) / 2
    fraction = _MIN_THRESHOLD_FRACTION + _FRACTION_PER_MISSING_CLASS * max(0, _SUFFICIENT_CLASS_COUNT - class_count)
    threshold = max(halfway, highest_open_set, fraction * np.median(clean))
    return max(float(min(threshold, np.quantile(clean, settings.false_unknown, method="lower"))), 1e-6)


def _fit_inverse_temperature(held_out: HeldOutScores) -> float:
    """Maximum likelihood with one pseudo-error to the runner-up, so that a few right answers do not give certainty."""
    held_out = held_out[:: -(-len(held_out) // _MAX_FIT_SAMPLES)]
    scores, columns = held_out.known.scores.astype(np.float64), held_out.target_columns
    rows, smoothing = np.arange(len(scores)), 1 / (len(scores) + 2)
    runner_up = (columns == 0).astype(np.intp)
    spreads = scores[:, 0] - scores.min(axis=1, where=np.isfinite(scores), initial=np.inf)
    unit = max(float(np.median(spreads)), 1e-3)

    def compute_loss(log_inverse_temperature: float) -> float:
        probabilities = softmax(np.exp(log_inverse_temperature) / unit * scores)
        right = np.log(np.where(columns >= 0, probabilities[rows, columns], 0) + _MIN_LIKELIHOOD)
        wrong = np.log(probabilities[rows, runner_up] + 1e-12)
        return -float(((1 - smoothing) * right + smoothing * wrong).mean())

    return float(np.exp(minimize_scalar(compute_loss, bounds=_LOG_INVERSE_TEMPERATURE_BOUNDS).x) / unit)


def _fit_known_probability(known: np.ndarray, open_set: np.ndarray, prior: float) -> tuple[float, float]:
    """Return the slope and the midpoint of the sigmoid from an open-set score to the probability of a known class."""
    scores = np.concatenate([known, open_set])
    is_known = np.arange(len(scores)) < len(known)
    center, unit = scores.mean(), max(float(scores.std()), 1e-3)
    weights = len(scores) * np.where(is_known, (1 - prior) / len(known), prior / len(open_set))
    slope, intercept = fit_sigmoid((scores - center) / unit, is_known, weights)
    return slope / unit, float(center - intercept / slope * unit)
