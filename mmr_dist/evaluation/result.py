"""The result of evaluating one model on one dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

from mmr_dist.bundle.format import TRAINING, StoredBundle
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import get_kind
from mmr_dist.core.model import Model
from mmr_dist.data.dataset import Dataset
from mmr_dist.evaluation.formatting import format_count, format_headline, format_points
from mmr_dist.evaluation.metrics import MetricSet
from mmr_dist.evaluation.passes import fuse_passes
from mmr_dist.evaluation.predictions import PredictionSet, apply_model_threshold, find_leaked_images
from mmr_dist.evaluation.slices import compute_slice_metrics
lazy from mmr_dist.evaluation.verification import compute_verification_rates
lazy from mmr_dist.vehicle.model import VehicleRecogniser


@dataclass(frozen=True)
class EvaluationResult:
    bundle: StoredBundle
    dataset: Dataset
    predictions: PredictionSet
    metrics: MetricSet
    leaked_images: list[str] | None  # the images that occur in training; None for an export, which has no record
    leakage_free_metrics: MetricSet | None  # without `leaked_images`; None if there are none, or no object remains
    unknown_labels: dict[str, int]  # the object count of each label that the model lacks
    slices: dict[str, dict[str, dict[str, Any]]]  # by column, then by value
    verification: dict[str, dict[str, float]] | None
    fuse_column: str | None

    @classmethod
    def from_predictions(
        cls,
        bundle: StoredBundle,
        model: Model,
        dataset: Dataset,
        predictions: PredictionSet,
        columns: Sequence[str] = (),
        fuse_column: str | None = None,
    ) -> Self:
        leaked_indices = set(find_leaked_images(bundle, predictions))
        leaked_images = [predictions.images[index].sample.name for index in sorted(leaked_indices)]
        passes = [[index] for index in range(len(predictions.images))]
        if fuse_column:
            predictions, passes = fuse_passes(predictions, fuse_column)
        leakage_free = predictions.select([leaked_indices.isdisjoint(indices) for indices in passes])
        metrics = predictions.compute_metrics()
        if metrics is None:
            first_skipped = predictions.skipped[0]
            raise InputError(
                f"Every image of {dataset.source} with a labelled object was skipped. Repair them: `mmr check` lists "
                f"them all, such as {first_skipped.name}, which {first_skipped.reason}."
            )
        known_labels = set(model.labels)
        labels = (outcome.label for outcome in metrics.outcomes if metrics.metric_name == "accuracy")
        return cls(
            bundle,
            dataset,
            predictions,
            apply_model_threshold(metrics, model),
            leaked_images=leaked_images if TRAINING in bundle.manifest.files else None,
            leakage_free_metrics=leakage_free.compute_metrics() if leaked_images else None,
            unknown_labels=dict(sorted(Counter(label for label in labels if label not in known_labels).items())),
            slices={column: compute_slice_metrics(predictions, column, model) for column in columns},
            verification=_compute_verification(model, predictions),
            fuse_column=fuse_column,
        )

    def to_json(self) -> dict[str, Any]:
        optional = {
            "unseen": self.leakage_free_metrics and self.leakage_free_metrics.to_json(),
            "by": self.slices,
            "fuse": self.fuse_column,
            "verification": self.verification,
        }
        return {
            "bundle": self.bundle.reference,
            "kind": self.bundle.manifest.kind,
            **self.metrics.to_json(),
            "seen_in_training": None if self.leaked_images is None else len(self.leaked_images),
            "unknown_labels": self.unknown_labels,
            "notes": self.get_notes(),
            "listings": self.get_listings(),
            **{key: value for key, value in optional.items() if value},
        }

    def get_notes(self) -> list[str]:
        """Return the caveats that apply to the metrics."""
        notes = list(self.dataset.notes)
        if self.fuse_column:
            objects = format_count(self.metrics.object_count, "object")
            notes.append(f"Frames with the same '{self.fuse_column}' are fused, so the rates are of {objects}.")
        if self.leaked_images is None:
            notes.append("An exported bundle does not know its training images, so none of these was checked for that.")
        elif self.leaked_images:
            leakage_free_text = (
                f"Without them: {format_headline(self.leakage_free_metrics.to_json())}."
                if self.leakage_free_metrics
                else "No labelled object remains without them."
            )
            notes.append(
                f"Seen in training, as a file, a near-copy or a group: {len(self.leaked_images):,} of the "
                f"{format_count(self.metrics.image_count, 'image')}. This data leakage can inflate the metrics. "
                f"{leakage_free_text}"
            )
        if self.unknown_labels:
            notes.append(self._format_unknown_labels_note())
        if self.predictions.skipped:
            notes.append(f"The metrics exclude {format_count(len(self.predictions.skipped), 'skipped file')}.")
        return notes

    def get_listings(self) -> dict[str, list[str]]:
        listings = {
            "Skipped files": [f"{item.name} {item.reason}" for item in self.predictions.skipped],
            "Labels that the model does not know": [
                f"{label}: {format_count(count, 'object')}" for label, count in self.unknown_labels.items()
            ],
            "Images that occur in training": self.leaked_images or [],
        }
        return {title: lines for title, lines in listings.items() if lines}

    def format_comparison(self, baseline: EvaluationResult) -> str:
        """`baseline` is the result of another bundle on the same data."""
        line = (
            f"On the same images {baseline.bundle.reference} has {format_headline(baseline.metrics.to_json())}, "
            f"so the change is {format_points(self.metrics.headline_value - baseline.metrics.headline_value)} points."
        )
        return f"{line} It saw {len(baseline.leaked_images):,} of them in training." if baseline.leaked_images else line

    def _format_unknown_labels_note(self) -> str:
        per_class, open_set_count = self.metrics.per_class, sum(self.unknown_labels.values())
        rejected_count = sum(per_class[label]["unknown"] * count for label, count in self.unknown_labels.items())
        note = (
            f"The model does not know the label of {format_count(open_set_count, 'object')}. They are never right, "
            f"and it answered unknown for {rejected_count / open_set_count:.1%} of them."
        )
        known_count = self.metrics.object_count - open_set_count
        correct_count = self.metrics.headline_value * self.metrics.object_count
        return f"{note} Right among the others: {correct_count / known_count:.1%}." if known_count else note


def _compute_verification(model: Model, predictions: PredictionSet) -> dict[str, dict[str, float]] | None:
    if not get_kind(model.kind).verifies:
        return None
    return compute_verification_rates(cast("VehicleRecogniser", model), predictions.get_pairs())
