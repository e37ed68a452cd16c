"""The HTML report: one file, with no script and no request."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mmr_dist.bundle.manifest import Manifest
from mmr_dist.core.trace import TaskTrace
from mmr_dist.evaluation.formatting import format_count, format_points
from mmr_dist.evaluation.label_errors import LabelError
from mmr_dist.evaluation.metrics import MetricSet
from mmr_dist.report.changes import build_change_section, flatten_settings
from mmr_dist.report.confusion import build_confusion_sections
from mmr_dist.report.curve import build_precision_recall_curve
from mmr_dist.report.elements import ReportSection, ReportTable
from mmr_dist.report.errors import illustrate_label_errors, select_worst_errors
from mmr_dist.report.redaction import redact_text
from mmr_dist.report.saving import GENERATOR
from mmr_dist.report.tables import COLUMN_TITLES, build_class_table, build_slice_table, format_cell
from mmr_dist.report.timeline import build_timeline
lazy from mmr_dist.evaluation.verification import CLAIM_TITLES

MAX_ERROR_IMAGES = 12
MAX_LABEL_ERROR_IMAGES = 48

_DEFINITIONS = {
    "accuracy": "Right means named with the true label, and not unknown. Top-1 ignores the unknown threshold.",
    "ap": "The area under the precision-recall curve, where a box that overlaps a true one by half is right.",
}
_SECONDARY_METRICS = (
    *("accuracy", "calibration_error", "make_accuracy", "make_error_rate"),
    *("precision", "recall", "false_alarms"),
)


@dataclass(frozen=True)
class SplitResult:
    """The metrics of one data split, with their context."""

    title: str
    method: str  # a sentence or two on how it was measured
    metrics: MetricSet  # for a detector, after `apply_threshold`
    baseline: tuple[str, Mapping[str, Any]] | None = None  # another bundle's reference and metrics
    slices: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by column
    verification: Mapping[str, Mapping[str, Any]] | None = None


@dataclass(frozen=True)
class ReportPage:
    purpose: str  # such as "Training report"
    manifest: Manifest
    results: Sequence[SplitResult]
    previous: Manifest | None = None
    learned: Sequence[ReportSection] = ()
    stages: Sequence[Mapping[str, Any]] = ()  # each has a title and seconds, and may have steps and reused
    notes: Sequence[str] = ()
    listings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    label_errors: Sequence[LabelError] = ()
    trace: TaskTrace | None = None


def render_page(page: ReportPage) -> bytes:
    """Render `page` as HTML. Reads the image files of the worst errors."""
    manifest = page.manifest
    max_images = MAX_ERROR_IMAGES // max(1, len(page.results))
    facts = {name: value for name, value in manifest.facts.items() if name != "verification"}
    details = {
        "Settings": {"recipe": manifest.recipe, "seed": manifest.seed, **manifest.settings},
        "Counts and chosen values": facts,
        "Libraries": manifest.libraries,
    }
    return render_template(
        "page.html",
        page=page,
        results=[_build_result_context(result, max_images) for result in page.results],
        label_errors=illustrate_label_errors(page.label_errors[:MAX_LABEL_ERROR_IMAGES]),
        change=build_change_section(manifest, page.previous) if page.previous else None,
        stages=_build_stage_table(page.stages),
        timeline=build_timeline(page.trace) if page.trace else None,
        details={title: flatten_settings(values) for title, values in details.items() if values},
    )


def render_template(name: str, **context: Any) -> bytes:
    return _create_environment().get_template(name).render(generator=GENERATOR, **context).encode()


def _build_result_context(result: SplitResult, max_images: int) -> dict[str, Any]:
    metrics, is_detection = result.metrics, result.metrics.metric_name == "ap"
    reference, before = result.baseline or (None, None)
    values = metrics.to_json()
    outcome_keys = () if is_detection else ("error_rate", "unknown", *["missed"] * bool(values["missed"]))
    errors, error_count = select_worst_errors(metrics, max_images)
    return {
        "title": result.title,
        "method": result.method,
        "metrics": metrics,
        "interval": values.get("strict_interval", values["interval"]),
        "other_outcomes": {COLUMN_TITLES[key]: values[key] for key in outcome_keys},
        "name": COLUMN_TITLES[metrics.headline_name],
        "definition": _DEFINITIONS[metrics.metric_name],
        "change": (format_points(metrics.headline_value - before[metrics.headline_name]), reference)
        if before
        else None,
        "secondary_metrics": _format_secondary_metrics(values),
        "classes": build_class_table(values, before),
        "slices": [build_slice_table(column, slices, metrics.metric_name) for column, slices in result.slices.items()],
        "curve": build_precision_recall_curve(metrics) if is_detection else None,
        "confusion": [] if is_detection else build_confusion_sections(metrics),
        "verification": _build_verification_table(result.verification) if result.verification else None,
        "errors": errors,
        "has_boxes": any(error.drawing and error.drawing.marks for error in errors),
        "error_count": error_count,
    }


def _format_secondary_metrics(values: Mapping[str, float]) -> dict[str, str]:
    formatted = {COLUMN_TITLES.get(key, key): format_cell(values[key]) for key in _SECONDARY_METRICS if key in values}
    return {"at its threshold": f"{values['threshold']:.2f}", **formatted} if "threshold" in values else formatted


def _build_verification_table(values: Mapping[str, Mapping[str, Any]]) -> ReportTable:
    columns = ("claims", "match", "unsure", "mismatch")
    rows = [
        [title, *(format_cell(values[claim_type][key]) for key in columns)]
        for claim_type, title in CLAIM_TITLES.items()
        if claim_type in values
    ]
    return ReportTable(header=["", *columns], rows=rows)


def _build_stage_table(stages: Sequence[Mapping[str, Any]]) -> ReportTable | None:
    """Stages with the same title are summed."""
    totals: dict[str, Counter[str]] = {}
    for stage in stages:
        sums = totals.setdefault(stage["title"], Counter())
        sums.update({key: stage.get(key, 0) for key in ("seconds", "steps", "reused")})
    if not totals:
        return None
    longest = max(1e-9, *(sums["seconds"] for sums in totals.values()))
    rows = [
        [title, f"{sums['seconds']:,.1f}", format_cell(sums["steps"]), format_cell(sums["reused"])]
        for title, sums in totals.items()
    ]
    columns = 4 if any(sums["reused"] for sums in totals.values()) else 2
    return ReportTable(
        header=["stage", "seconds", "steps", "already stored"][:columns],
        rows=[row[:columns] for row in rows],
        bars=[sums["seconds"] / longest for sums in totals.values()],
    )


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("mmr_dist.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: (
            redact_text(value) if isinstance(value, str) and not isinstance(value, Markup) else value
        ),
    )
    environment.filters.update(cell=format_cell, counted=format_count)
    return environment
