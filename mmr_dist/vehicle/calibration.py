"""The thresholds of the decision rule and of verification, fitted on out-of-fold scores."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.special import bdtr

from mmr_dist.core.calibration import compute_error_threshold
from mmr_dist.make_model.validation import DEFAULT_OPTIONS, CalibrationOptions
from mmr_dist.vehicle.decision_rule import DecisionRule
from mmr_dist.vehicle.fusion import ClassifierScores, Posteriors, ScoreFusion
from mmr_dist.vehicle.settings import VehicleSettings
from mmr_dist.vehicle.taxonomy import LabelTaxonomy
from mmr_dist.vehicle.validation import ValidationScores, fit_fusion
from mmr_dist.vehicle.verification import DecisionThresholds

_MIN_THRESHOLD = 0.5
_DEFAULT_THRESHOLD = 0.75  # without open-set samples, as when every make has several models
_MAX_THRESHOLD = 0.9  # when all known vehicles score high, rejecting the lowest would catch no unknown one
_MIN_MAKE_EVIDENCE = 0.5
_CONFIDENCE = 0.95
_UNCONFIRMED_VEHICLE_FRACTION = 0.02  # of vehicles of unknown models


def fit_decision_rule(
    validation: ValidationScores,
    taxonomy: LabelTaxonomy,
    settings: VehicleSettings,
    min_known_probability: float = 0,
    augmented: ValidationScores | None = None,
    options: CalibrationOptions = DEFAULT_OPTIONS,
) -> DecisionRule:
    """Fit the fusion and all thresholds. `validation` must exclude label errors.

    `min_known_probability` is the recogniser's own open-set threshold. `augmented` scores the same crops under
    simulated camera changes, so that the acceptance thresholds are not tuned to one camera.
    """
    if not len(validation):
        thresholds = DecisionThresholds(
            model=_MIN_THRESHOLD, known=min_known_probability, make=_DEFAULT_THRESHOLD, make_evidence=_MIN_MAKE_EVIDENCE
        )
        return DecisionRule(taxonomy, ScoreFusion(), thresholds)
    membership = taxonomy.membership
    fusion, _ = fit_fusion(validation, membership, options.open_set_prior)
    pooled = ValidationScores.concatenate(validation, augmented) if augmented else validation
    model_threshold, match_threshold = _fit_model_thresholds(validation, pooled, fusion, membership, settings, options)
    thresholds = DecisionThresholds(
        model=model_threshold,
        match=match_threshold,
        known=min_known_probability,
        confirmation=float(np.quantile(validation.open_set.known_probability, _UNCONFIRMED_VEHICLE_FRACTION)),
        make=_fit_make_threshold(validation, fusion, membership, settings),
        make_evidence=_MIN_MAKE_EVIDENCE,
    )
    rule = DecisionRule(taxonomy, fusion, thresholds)
    return replace(rule, thresholds=_fit_mismatch_thresholds(rule, validation, settings.false_mismatch))


def _fit_model_thresholds(
    validation: ValidationScores,
    pooled: ValidationScores,
    fusion: ScoreFusion,
    membership: np.ndarray,
    settings: VehicleSettings,
    options: CalibrationOptions,
) -> tuple[float, float]:
    """Return the minimum scores to predict a model, and to confirm a claim of it."""
    thresholds = [_MIN_THRESHOLD]
    max_error_rate = settings.max_error_rate / (1 if settings.takes_plates else options.detected_box_error_factor)
    for scores in (validation, pooled):
        models = fusion(scores.closed_set, membership).models
        is_wrong = models.argmax(axis=1) != scores.true_labels
        thresholds.append(compute_error_threshold(models.max(axis=1), is_wrong, max_error_rate))
    open_set = fusion(_select_correct(validation, fusion, membership).open_set, membership)
    match_threshold = _compute_upper_quantile(open_set.models.max(axis=1), settings.false_match)
    # Among near-identical trims, `false_match` would leave many known cars unnamed. It then limits `verify` alone.
    clean_scores = fusion(validation.closed_set, membership).models.max(axis=1)
    thresholds.append(min(match_threshold, float(np.quantile(clean_scores, settings.false_unknown))))
    # Real unknown models score higher than these, which were negatives in training, so use all of `false_unknown`.
    best_scores = fusion(pooled.closed_set, membership).models.max(axis=1)
    thresholds.append(min(_compute_lower_tolerance_bound(best_scores, settings.false_unknown), _MAX_THRESHOLD))
    return min(max(thresholds), 1.0), min(match_threshold, 1.0)


def _fit_make_threshold(
    validation: ValidationScores, fusion: ScoreFusion, membership: np.ndarray, settings: VehicleSettings
) -> float:
    """Bound the wrong makes of known models, of unknown models, and of unknown makes."""
    correct = _select_correct(validation, fusion, membership)

    def score_wrong_makes(scores: ClassifierScores, true_labels: np.ndarray) -> np.ndarray:
        return (fusion(scores, membership).makes * (1 - membership[true_labels])).max(axis=1, initial=0)

    closed_set = score_wrong_makes(validation.closed_set, validation.true_labels)
    open_set = score_wrong_makes(correct.open_set, correct.true_labels)
    is_unknown_make = membership[correct.true_labels] @ membership.sum(axis=0) == 1
    return max(
        _compute_upper_quantile(closed_set, settings.max_error_rate),
        _compute_upper_quantile(open_set, settings.max_error_rate),
        _compute_upper_quantile(open_set[is_unknown_make], settings.false_match),
    )


def _select_correct(validation: ValidationScores, fusion: ScoreFusion, membership: np.ndarray) -> ValidationScores:
    """Select the valid open-set samples. A mislabelled crop is not one, as its real model was not left out."""
    return validation[fusion(validation.closed_set, membership).models.argmax(axis=1) == validation.true_labels]


def _fit_mismatch_thresholds(rule: DecisionRule, validation: ValidationScores, rate: float) -> DecisionThresholds:
    labels, membership, true_labels = rule.taxonomy.models, rule.taxonomy.membership, validation.true_labels

    # Label pairs confused in validation never produce a mismatch. Those seen once estimate the rate of new pairs.
    closed_set, confusions = _find_confusions(rule, validation.closed_set, true_labels)
    pair_counts = Counter(confusions.values())
    model_ratios = [
        closed_set.models[index, true] / closed_set.models[index, predicted]
        for index, (true, predicted) in confusions.items()
        if pair_counts[true, predicted] == 1
    ]
    # A claim of a make is true of unknown models too. Without its only model a make is unknown, and never a mismatch.
    has_siblings = membership @ membership.sum(axis=0) > 1
    open_set, open_set_confusions = _find_confusions(rule, validation.open_set, true_labels)
    make_ratios = [
        open_set.makes[index] @ membership[true] / open_set.models[index, predicted]
        for index, (true, predicted) in open_set_confusions.items()
        if (true, predicted) not in pair_counts and has_siblings[true] and not membership[true] @ membership[predicted]
    ]
    model_mismatch = _fit_mismatch_ratio(model_ratios, len(validation), rate)
    mismatches = {
        "model_mismatch": model_mismatch,
        "make_mismatch": min(model_mismatch, _fit_mismatch_ratio(make_ratios, len(validation), rate)),
        "lookalikes": tuple(sorted((labels[true], labels[predicted]) for true, predicted in pair_counts)),
        "untested": tuple(labels[model] for model in np.setdiff1d(range(len(labels)), true_labels)),
    }
    return rule.thresholds.model_copy(update=mismatches)


def add_sibling_confusions(rule: DecisionRule, label_errors: ValidationScores) -> DecisionRule:
    """Prevent mismatches between models of one make that `label_errors` confuse, as those may be prediction errors."""
    labels, membership = rule.taxonomy.models, rule.taxonomy.membership
    _, confusions = _find_confusions(rule, label_errors.closed_set, label_errors.true_labels)
    pairs = {(labels[a], labels[b]) for a, b in confusions.values() if membership[a] @ membership[b]}
    lookalikes = tuple(sorted(pairs.union(rule.thresholds.lookalikes)))
    return replace(rule, thresholds=rule.thresholds.model_copy(update={"lookalikes": lookalikes}))


def _find_confusions(
    rule: DecisionRule, scores: ClassifierScores, true_labels: np.ndarray
) -> tuple[Posteriors, dict[int, tuple[int, int]]]:
    """Return the posteriors, and the (true, predicted) labels of each crop that is assigned a wrong model."""
    posteriors = rule.fusion(scores, rule.taxonomy.membership)
    best = posteriors.models.argmax(axis=1)
    indices = np.flatnonzero(rule.accepts_posteriors(scores, posteriors) & (best != true_labels))
    return posteriors, {index: (true_labels[index], best[index]) for index in indices.tolist()}


def _compute_lower_tolerance_bound(scores: np.ndarray, max_rate: float) -> float:
    """Return the highest score that, with confidence, at most `max_rate` of new scores are below, or the minimum."""
    is_safe = bdtr(np.arange(len(scores)), len(scores), max_rate) <= 1 - _CONFIDENCE
    return float(np.sort(scores)[max(is_safe.sum() - 1, 0)])


def _compute_upper_quantile(scores: np.ndarray, max_rate: float) -> float:
    """Return a threshold that at most `max_rate` of the scores reach, and at least _MIN_THRESHOLD."""
    max_rejected_score = np.quantile(scores, 1 - max_rate, method="higher") if len(scores) else _DEFAULT_THRESHOLD
    return max(float(np.nextafter(max_rejected_score, 1)), _MIN_THRESHOLD)


def _fit_mismatch_ratio(true_claim_ratios: list[float], sample_count: int, rate: float) -> float:
    """Return the maximum ratio of a claim's score to the predicted model's that is a mismatch.

    With calibrated scores, `rate` itself is safe. It is lowered in proportion if `sample_count` is too small to
    measure that rate, and until at most `rate` of the samples are below it in `true_claim_ratios`.
    """
    allowed_count = round(rate * sample_count)
    limit = sorted(true_claim_ratios)[allowed_count] if len(true_claim_ratios) > allowed_count else 1
    return float(min(rate * min(1, rate * sample_count), limit))
