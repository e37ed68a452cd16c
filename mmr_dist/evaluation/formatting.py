"""Text formatting of metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

SPLIT_TITLES = {"held_out": "Held-out", "test": "Test"}

_MAX_LABELS_LISTED = 12


def format_manifest_metrics(metrics: Mapping[str, Any]) -> list[str]:
    """Return one line for each split in a manifest's `metrics`."""
    return [f"{title}: {format_metrics(metrics[key])}" for key, title in SPLIT_TITLES.items() if key in metrics]


def format_metrics(metrics: Mapping[str, Any]) -> str:
    """Format the output of `MetricSet.to_json()`."""
    images = format_count(metrics["images"], "image")
    interval = metrics["interval"] if metrics["measure"] == "ap" else metrics.get("strict_interval")
    line = f"{format_headline(metrics, interval)} on {images}"
    if metrics["measure"] == "accuracy":
        line += f"; top-1 accuracy {metrics['accuracy']:.1%}"
    if metrics.get("calibration_error") is not None:
        line += f"; calibration error {metrics['calibration_error']:.1%}"
    if metrics.get("left_out"):
        line += f"; {metrics['left_out']:,} more left out as seen in training"
    return f"{line}."


def format_headline(metrics: Mapping[str, Any], interval: Sequence[float] | None = None) -> str:
    """Format AP, or the rates of right, wrong and unknown predictions. `interval` is that of the first value."""
    suffix = f" (95% interval {interval[0]:.1%} to {interval[1]:.1%})" if interval else ""
    if metrics["measure"] == "ap":
        return f"AP {metrics['ap']:.1%}{suffix}"
    rates = add_error_rate(metrics)
    text = (
        f"{rates['strict_accuracy']:.1%} right{suffix}, {rates['error_rate']:.1%} wrong, {rates['unknown']:.1%} unknown"
    )
    return f"{text}, {rates['missed']:.1%} not found" if rates["missed"] else text


def add_error_rate(metrics: Mapping[str, Any]) -> Mapping[str, Any]:
    """Derive `error_rate` for the manifests of release 0.1.0, which do not record it."""
    if "error_rate" in metrics or "strict_accuracy" not in metrics:
        return metrics
    return {**metrics, "error_rate": max(0.0, 1 - metrics["strict_accuracy"] - metrics["unknown"] - metrics["missed"])}


def format_labels(labels: Sequence[str]) -> str:
    remaining_count = len(labels) - _MAX_LABELS_LISTED
    return ", ".join(labels[:_MAX_LABELS_LISTED]) + (f" and {remaining_count:,} more" if remaining_count > 0 else "")


def format_pruning(
    name: str,
    versions: Sequence[int],
    freed_bytes: int,
    store_in_use: bool,
    versioned_bucket: bool,
    *,
    dry_run: bool = False,
) -> str:
    if store_in_use:
        return f"{name}: left alone, as a run holds its lease."
    removed = f"version{'s' * (len(versions) > 1)} {', '.join(map(str, versions))}" if versions else "no version"
    verbs = ("would remove", "free") if dry_run else ("removed", "freed")
    if versioned_bucket:
        return f"{name}: {verbs[0]} {removed}. The bucket is versioned: it keeps deleted data until that expires."
    return f"{name}: {verbs[0]} {removed} and {verbs[1]} {freed_bytes / 1e6:,.1f} MB."


def format_points(difference: float) -> str:
    """Format a difference of two rates in percentage points."""
    return f"{100 * difference:+.1f}" if round(100 * difference, 1) else "0.0"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
