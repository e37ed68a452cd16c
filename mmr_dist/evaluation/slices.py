"""Metrics for each value of a column, such as the camera or the time of day."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Model
from mmr_dist.data.dataset import Dataset, Sample
from mmr_dist.data.labels import get_label_key
from mmr_dist.evaluation.predictions import PredictionSet, apply_model_threshold

MAX_SLICES = 200
BLANK = "(blank)"


def find_column(dataset: Dataset, requested: str, purpose: str) -> str:
    """Return the dataset's spelling of the column `requested`. `purpose` completes "to ... by" in errors."""
    names = sorted({name for sample in dataset.samples for name in sample.columns})
    if not names:
        raise InputError(
            f"{dataset.source} has no column to {purpose} by. "
            f"List its images in a CSV, with a column named '{requested}'."
        )
    matches = [name for name in names if get_label_key(name) == get_label_key(requested)]
    if not matches:
        raise InputError(
            f"{dataset.source} has no column '{requested}' to {purpose} by. Choose from: {', '.join(names)}."
        )
    return requested if requested in matches else matches[0]


def find_slice_column(dataset: Dataset, requested: str) -> str:
    column = find_column(dataset, requested, "slice")
    if (count := len(group_by_column(dataset.samples, column))) > MAX_SLICES:
        raise InputError(
            f"The column '{column}' has {count:,} different values, and the limit for slices is {MAX_SLICES}. "
            "Add a coarser column, such as the month in place of the time."
        )
    return column


def compute_slice_metrics(predictions: PredictionSet, column: str, model: Model) -> dict[str, dict[str, Any]]:
    """Return `MetricSet.to_json()` for each value of `column`, or only counts if it has no labelled object."""
    slices = {}
    for value, indices in group_by_column([image.sample for image in predictions.images], column).items():
        metrics = replace(predictions, images=[predictions.images[index] for index in indices]).compute_metrics()
        empty = {"images": len(indices), "objects": 0}
        slices[value] = apply_model_threshold(metrics, model).to_json() if metrics else empty
    return slices


def group_by_column(samples: Sequence[Sample], column: str) -> dict[str, list[int]]:
    """Return the sample indices for each value. Values that differ in case or spacing use the first spelling."""
    spellings: dict[str, str] = {}
    indices = defaultdict(list)
    for index, sample in enumerate(samples):
        value = sample.columns.get(column, "").strip() or BLANK
        indices[spellings.setdefault(get_label_key(value), value)].append(index)
    return dict(sorted(indices.items()))
