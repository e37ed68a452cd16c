"""Classification and detection metrics, shared by validation, testing and the promotion gate."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from mmr_dist.core.kinds import get_kind
from mmr_dist.core.results import Prediction, VehiclePrediction
from mmr_dist.data.dataset import Sample
from mmr_dist.evaluation.intervals import (
    GroupIds,
    Interval,
    assign_units,
    compute_bootstrap_interval,
    compute_proportion_interval,
    compute_wilson_interval,
)
from mmr_dist.evaluation.matching import MatchOutcome, match_classifications, match_detections

SamplePredictions = Sequence[tuple[Sample, Sequence[Prediction]]]

HEADLINE_METRICS = {"ap": "ap", "accuracy": "strict_accuracy"}  # by `metric_name`

_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class MetricSet:
    metric_name: Literal["ap", "accuracy"]
    value: float
    interval: Interval
    image_count: int
    object_count: int
    secondary: dict[str, Any]
    per_class: dict[str, dict[str, Any]]
    outcomes: list[MatchOutcome] = field(repr=False)  # detections by descending score, then the misses

    @property
    def headline_name(self) -> str:
        return HEADLINE_METRICS[self.metric_name]

    @property
    def headline_value(self) -> float:
        """AP, or the rate of objects that are right and not unknown."""
        return self.secondary.get(self.headline_name, self.value)

    def to_json(self) -> dict[str, Any]:
        return {
            "measure": self.metric_name,
            self.metric_name: self.value,
            "interval": list(self.interval),
            "images": self.image_count,
            "objects": self.object_count,
            **self.secondary,
            "per_class": self.per_class,
        }


class RankedDetections(NamedTuple):
    """Detections by descending score."""

    scores: np.ndarray
    hits: np.ndarray
    object_count: int  # ground-truth objects

    @classmethod
    def from_metrics(cls, metrics: MetricSet) -> RankedDetections:
        scores = np.array([outcome.prediction.score for outcome in metrics.outcomes if outcome.prediction])
        hits = np.array([outcome.truth is not None for outcome in metrics.outcomes[: len(scores)]], bool)
        return cls(scores, hits, metrics.object_count)

    def compute_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and recall after each detection."""
        true_positives = np.cumsum(self.hits)
        return true_positives / np.arange(1, len(true_positives) + 1), true_positives / self.object_count

    def compute_operating_point(self, min_score: float) -> dict[str, float]:
        """Return the metrics of `predict --min-score`. Precision is 1 when there are no detections."""
        detection_count = int(np.count_nonzero(self.scores >= min_score))
        hits = int(np.count_nonzero(self.hits[:detection_count]))
        return {
            "threshold": min_score,
            "precision": hits / detection_count if detection_count else 1.0,
            "recall": hits / self.object_count,
            "false_alarms": detection_count - hits,
        }


def compute_metrics(
    kind: str, predictions: SamplePredictions, label: str | None = None, groups: GroupIds | None = None
) -> MetricSet | None:
    """Return None if the samples have no labelled object. `label` selects a detector's ground-truth boxes."""
    if get_kind(kind).is_detection:
        return compute_detection_metrics(predictions, label, groups)
    return compute_classification_metrics(predictions, groups)


def compute_classification_metrics(predictions: SamplePredictions, groups: GroupIds | None = None) -> MetricSet | None:
    """Accuracy is top-1, ignoring the unknown threshold; strict accuracy counts unknown as not correct."""
    outcomes = [outcome for sample, objects in predictions for outcome in match_classifications(sample, objects)]
    if not outcomes:
        return None
    units = assign_units([outcome.sample for outcome in outcomes], groups)
    top_1 = np.array([outcome.top_label == outcome.label for outcome in outcomes])
    correct = np.array([outcome.is_correct for outcome in outcomes])
    secondary: dict[str, Any] = {
        **_compute_outcome_rates(outcomes),
        "strict_interval": list(compute_proportion_interval(correct, units)),
        "calibration_error": compute_calibration_error(outcomes),
    }
    if any(isinstance(outcome.prediction, VehiclePrediction) for outcome in outcomes):
        secondary |= _compute_make_rates(outcomes)
    interval, per_class = compute_proportion_interval(top_1, units), _compute_per_class_metrics(outcomes)
    return MetricSet(
        "accuracy", float(top_1.mean()), interval, len(predictions), len(outcomes), secondary, per_class, outcomes
    )


def compute_calibration_error(outcomes: Sequence[MatchOutcome]) -> float | None:
    """Return the expected calibration error of the top-1 scores, over bins of equal width; None without any."""
    residuals, bins = [], []
    for outcome in outcomes:
        if outcome.prediction and outcome.prediction.ranking:
            top = outcome.prediction.ranking[0]
            residuals.append(top.score - (top.label == outcome.label))
            bins.append(min(int(top.score * _CALIBRATION_BINS), _CALIBRATION_BINS - 1))
    return float(np.abs(np.bincount(bins, residuals)).sum() / len(bins)) if bins else None


def compute_detection_metrics(
    predictions: SamplePredictions, label: str | None = None, groups: GroupIds | None = None
) -> MetricSet | None:
    """Compute average precision at IoU 0.5, with all-point interpolation."""
    by_image = [match_detections(sample, objects, label) for sample, objects in predictions]
    outcomes = [outcome for group in by_image for outcome in group]
    has_truth = np.array([outcome.truth is not None for outcome in outcomes], bool)
    count = int(has_truth.sum())
    if not count:
        return None
    image_units = assign_units([sample for sample, _ in predictions], groups)
    units = np.repeat(image_units, list(map(len, by_image)))
    objects_in_unit = np.bincount(units[has_truth], minlength=image_units.max() + 1)

    # False positives sort first among equal scores, so that ties cannot inflate AP.
    scores = np.array([outcome.prediction.score if outcome.prediction else -np.inf for outcome in outcomes])
    order = np.lexsort((has_truth, -scores))
    hits = np.flatnonzero((has_truth & np.isfinite(scores))[order])
    ranked_units = units[order[: hits.max(initial=-1) + 1]]  # detections after the last hit do not affect AP

    def compute_average_precision(unit_weights: np.ndarray) -> float:
        weights = unit_weights[ranked_units]
        precision = np.cumsum(weights[hits]) / np.maximum(np.cumsum(weights)[hits], 1)
        area = weights[hits] @ np.maximum.accumulate(precision[::-1])[::-1]
        return float(area / max(1, unit_weights @ objects_in_unit))

    value = compute_average_precision(np.ones_like(objects_in_unit))
    # The bootstrap interval of a perfect result has zero width, so Wilson's interval sets the minimum width.
    lows, highs = zip(
        compute_bootstrap_interval(compute_average_precision, len(objects_in_unit)),
        compute_wilson_interval(value, count),
        strict=True,
    )
    secondary = {"equal_error_recall": int(np.count_nonzero(hits < count)) / count}
    per_class = {
        name: {"objects": len(group), "max_recall": _compute_recall(group, 0)}
        for name, group in _group_by_label(outcomes).items()
    }
    ranked = [outcomes[index] for index in order.tolist()]
    return MetricSet("ap", value, (min(lows), max(highs)), len(predictions), count, secondary, per_class, ranked)


def apply_threshold(metrics: MetricSet, threshold: float) -> MetricSet:
    """Return a detector's `metrics` with the precision and recall of the detections scoring at least `threshold`."""
    per_class = {
        name: {**metrics.per_class[name], "recall": _compute_recall(group, threshold)}
        for name, group in _group_by_label(metrics.outcomes).items()
    }
    return replace(
        metrics,
        secondary=metrics.secondary | RankedDetections.from_metrics(metrics).compute_operating_point(threshold),
        per_class=per_class,
    )


def _compute_per_class_metrics(outcomes: Sequence[MatchOutcome]) -> dict[str, dict[str, Any]]:
    total_predicted_counts = Counter(outcome.top_label for outcome in outcomes)
    per_class = {}
    for label, group in _group_by_label(outcomes).items():
        predicted_counts = Counter(outcome.top_label for outcome in group)
        confusions = sorted(
            (-count, predicted) for predicted, count in predicted_counts.items() if predicted and predicted != label
        )
        per_class[label] = {
            "objects": len(group),
            "accuracy": predicted_counts[label] / len(group),
            "precision": predicted_counts[label] / total_predicted_counts[label]
            if total_predicted_counts[label]
            else None,
            **_compute_outcome_rates(group),
            "taken_for": confusions[0][1] if confusions else None,
        }
    return per_class


def _group_by_label(outcomes: Sequence[MatchOutcome]) -> dict[str, list[MatchOutcome]]:
    outcomes_by_label = defaultdict(list)
    for outcome in outcomes:
        if outcome.truth:
            outcomes_by_label[outcome.truth.label].append(outcome)
    return dict(sorted(outcomes_by_label.items()))


def _compute_recall(outcomes: Sequence[MatchOutcome], min_score: float) -> float:
    return sum(outcome.has_min_score(min_score) for outcome in outcomes) / len(outcomes)


def _compute_outcome_rates(outcomes: Sequence[MatchOutcome]) -> dict[str, float]:
    """Return four rates that sum to 1."""
    return {
        "strict_accuracy": sum(outcome.is_correct for outcome in outcomes) / len(outcomes),
        "error_rate": sum(outcome.is_wrong for outcome in outcomes) / len(outcomes),
        "unknown": sum(outcome.is_unknown for outcome in outcomes) / len(outcomes),
        "missed": sum(outcome.prediction is None for outcome in outcomes) / len(outcomes),
    }


def _compute_make_rates(outcomes: Sequence[MatchOutcome]) -> dict[str, float]:
    pairs = [
        (outcome.truth.make, getattr(outcome.prediction, "make", None))
        for outcome in outcomes
        if outcome.truth and outcome.truth.make
    ]
    if not pairs:
        return {}
    return {
        "make_accuracy": sum(predicted == make for make, predicted in pairs) / len(pairs),
        "make_error_rate": sum(predicted not in (None, make) for make, predicted in pairs) / len(pairs),
    }
