"""Tables of `MetricSet.to_json()` values, for the terminal and the HTML report."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmr_dist.evaluation.formatting import format_points
from mmr_dist.evaluation.metrics import HEADLINE_METRICS
from mmr_dist.report.elements import ReportTable

MetricsJson = Mapping[str, Any]

COLUMN_TITLES = {
    "ap": "AP",
    "strict_accuracy": "right",
    "strict_interval": "interval of right",
    "error_rate": "wrong",
    "unknown": "unknown",
    "accuracy": "top-1",
    "calibration_error": "calibration error",
    "make_error_rate": "make wrong",
    "make_accuracy": "make right",
    "max_recall": "recall at any score",
    "equal_error_recall": "equal-error recall",
    "false_alarms": "false alarms",
    "missed": "not found",
    "taken_for": "most often taken for",
}

_OUTCOME_COLUMNS = ("strict_accuracy", "error_rate", "unknown", "missed")
_CLASS_COLUMNS = {
    "accuracy": ("objects", *_OUTCOME_COLUMNS, "accuracy", "precision", "taken_for"),
    "ap": ("objects", "recall", "max_recall"),
}
_SLICE_COLUMNS = {
    "accuracy": ("images", "objects", *_OUTCOME_COLUMNS, "accuracy", "strict_interval"),
    "ap": ("images", "objects", "ap", "interval", "precision", "recall", "false_alarms"),
}


def build_class_table(metrics: MetricsJson, baseline: MetricsJson | None = None) -> ReportTable:
    """Sort the classes worst first. With `baseline`, another version's metrics, add a column for the change."""
    columns = _CLASS_COLUMNS[metrics["measure"]]
    key = columns[1]
    classes = sorted(metrics["per_class"].items(), key=lambda item: (item[1][key], -item[1].get("error_rate", 0)))
    table = _build_table("class", columns, classes, key)
    baseline_values = (
        {label: class_metrics[key] for label, class_metrics in baseline["per_class"].items() if key in class_metrics}
        if baseline
        else {}
    )
    if baseline_values:
        table.header.insert(3, "change")
        for row, (label, class_metrics) in zip(table.rows, classes, strict=True):
            row.insert(
                3, format_points(class_metrics[key] - baseline_values[label]) if label in baseline_values else "new"
            )
    return table


def build_slice_table(column: str, slices: Mapping[str, MetricsJson], metric_name: str) -> ReportTable:
    return _build_table(column, _SLICE_COLUMNS[metric_name], list(slices.items()), HEADLINE_METRICS[metric_name])


def format_cell(value: Any) -> str:
    """Format a float as a percentage and a list as an interval."""
    if isinstance(value, list):
        return " to ".join(map(format_cell, value))
    if isinstance(value, float):
        return f"{value:.1%}"
    return f"{value:,}" if isinstance(value, int) else value or "-"


def _build_table(
    title: str, columns: Sequence[str], entries: Sequence[tuple[str, MetricsJson]], bar_metric: str
) -> ReportTable:
    if not any(values.get("missed") for _, values in entries):
        columns = [column for column in columns if column != "missed"]
    return ReportTable(
        header=[title, *(COLUMN_TITLES.get(column, column) for column in columns)],
        rows=[[name, *(format_cell(values.get(column)) for column in columns)] for name, values in entries],
        bars=[values.get(bar_metric, 0) for _, values in entries],
        error_bars=[values.get("error_rate", 0) for _, values in entries] if "error_rate" in columns else [],
    )
