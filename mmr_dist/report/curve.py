"""A detector's precision-recall curve and its operating points."""

from dataclasses import dataclass

import numpy as np

from mmr_dist.evaluation.metrics import MetricSet, RankedDetections
from mmr_dist.report.elements import ReportTable
from mmr_dist.report.tables import format_cell

_MAX_CURVE_POINTS = 400
_MIN_SCORES = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)


@dataclass(frozen=True)
class PrecisionRecallCurve:
    points: list[tuple[float, float]]  # recall and precision
    operating_point: tuple[float, float]
    thresholds: ReportTable


def build_precision_recall_curve(metrics: MetricSet) -> PrecisionRecallCurve:
    """Return the interpolated curve, whose area is the AP. `metrics` must come from `apply_threshold`."""
    ranking, operating_point = RankedDetections.from_metrics(metrics), metrics.secondary
    precision, recall = ranking.compute_curve()
    precisions, recalls = np.maximum.accumulate(precision[::-1])[::-1][ranking.hits], recall[ranking.hits]
    selected = np.unique(np.linspace(0, len(recalls) - 1, min(len(recalls), _MAX_CURVE_POINTS)).round().astype(int))
    points: list[tuple[float, float]] = []
    start = 0.0
    for end, height in zip(recalls[selected].tolist(), precisions[selected].tolist(), strict=True):
        if points and points[-1][1] == height:
            points.pop()
        else:
            points.append((start, height))
        points.append((end, height))
        start = end

    rows = []
    for min_score in sorted({*_MIN_SCORES, operating_point["threshold"]}):
        values = ranking.compute_operating_point(min_score)
        title = f"{min_score:.2f}{' (its own)' * (min_score == operating_point['threshold'])}"
        rows.append([title, *(format_cell(values[name]) for name in ("precision", "recall", "false_alarms"))])
    table = ReportTable(header=["--min-score", "precision", "recall", "false alarms"], rows=rows)
    return PrecisionRecallCurve(
        [*points, (start, 0.0)], (operating_point["recall"], operating_point["precision"]), table
    )
