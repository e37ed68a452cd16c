"""What a make-model training reports: held-out predictions, label errors, facts and warnings."""

import numpy as np

from mmr_dist.core.results import Prediction
from mmr_dist.evaluation.label_errors import LabelError
from mmr_dist.stages.fit_result import FitResult
from mmr_dist.stages.make_model.training import MakeModelTrainingResult

_TOP_K = 5
_MAX_LISTED_CLASSES = 8
_ROWS_PER_BLOCK = 1024  # bounds the dense (rows, classes) scores


def summarize_training(result: MakeModelTrainingResult) -> FitResult:
    model, fit, held_out, audit = result.model, result.classifier_fit, result.held_out, result.audit
    crops = [result.crops[index] for index in held_out.indices]
    predictions = _predict_held_out(result)
    is_named = np.array([prediction.label is not None for prediction in predictions], bool)
    candidates = np.flatnonzero(audit.is_candidate)
    order = np.lexsort((-audit.probabilities[candidates], ~audit.is_confident[candidates]))
    label_errors = [
        LabelError(crop.sample, crop.box.rect if crop.box else None, crop.label, predictions[row].label)
        for row in candidates[order]
        for crop in [crops[row]]
    ]
    counts = np.bincount(held_out.targets, minlength=len(model.labels))
    untested = [model.labels[index] for index in np.flatnonzero(counts == 0)]
    listings = {
        "Suspect labels": sorted(
            f"{error.sample.name}: labelled {error.label}, but looks like {error.predicted or 'none of the models'}"
            for error in label_errors
        ),
        "Models too small to validate": untested,
    }
    facts = {
        "fronts": len(result.crops),
        **fit.facts,
        "unknown_below_familiarity": model.calibration.threshold,
        "unknown_below_score": model.calibration.min_score,
        "label_errors_left_out": int(result.is_label_error.sum()),
    }
    method = (
        f"{result.folds.max() + 1}-fold cross-validation that keeps near-copies and groups together, {fit.method}; "
        "the unknown threshold was set once, on these same scores."
    )
    right_counts = np.bincount(held_out.targets, is_named & held_out.is_right, len(model.labels))
    weakest_class = int(np.where(counts > 0, right_counts / np.maximum(counts, 1), np.inf).argmin())
    return FitResult(
        model,
        [(crop.sample, [prediction]) for crop, prediction in zip(crops, predictions, strict=True)],
        method,
        facts,
        [*fit.notes, *_list_warnings(result, is_named, untested)],
        {title: lines for title, lines in listings.items() if lines},
        fit.build_diagnostics(weakest_class) if fit.build_diagnostics else {},
        label_errors,
        is_provisional=result.is_provisional,
    )


def _predict_held_out(result: MakeModelTrainingResult) -> list[Prediction]:
    model, predictions = result.model, []
    for start in range(0, len(result.held_out), _ROWS_PER_BLOCK):
        block = result.held_out[start : start + _ROWS_PER_BLOCK]
        calibrated = model.calibrate_scores(block.known.to_dense(len(model.labels)))
        for index, scores in zip(block.indices, calibrated, strict=True):
            crop = result.crops[index]
            predictions.append(model.build_prediction(scores, crop.box.rect if crop.box else crop.region, top_k=_TOP_K))
    return predictions


def _list_warnings(result: MakeModelTrainingResult, is_named: np.ndarray, untested: list[str]) -> list[str]:
    held_out, warnings = result.held_out, []
    if untested:
        more = f" and {len(untested) - _MAX_LISTED_CLASSES} more" if len(untested) > _MAX_LISTED_CLASSES else ""
        warnings.append(
            f"No accuracy can be measured for {', '.join(untested[:_MAX_LISTED_CLASSES])}{more}: that takes "
            "fronts of two vehicles of the model, and another model to tell them from. Add photos of other vehicles."
        )
    if not result.is_validated:
        warnings.append("Too few fronts could be held out, so the scores and the unknown threshold are estimates.")
    elif not result.audit.can_judge:
        warnings.append(
            f"The model is too weak to judge labels (held-out top-1 {held_out.is_right.mean():.0%}), so none is "
            f"listed as suspect. To bound its wrong answers, it calls {(~is_named).mean():.0%} of the cars unknown."
        )
    is_counted = ~result.is_label_error[held_out.indices]
    if not is_counted.all():
        right, wrong = ((is_named & outcome)[is_counted].mean() for outcome in (held_out.is_right, ~held_out.is_right))
        warnings.append(
            f"Left {(~is_counted).sum():,} of the suspect labels out of the fit and the thresholds. The validation "
            f"figures count them as errors; without them, {right:.1%} are right and {wrong:.1%} wrong."
        )
    return warnings
