"""The training report stored in every bundle, and the report of `mmr evaluate`."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from mmr_dist.bundle.format import REPORT
from mmr_dist.bundle.manifest import Manifest
from mmr_dist.bundle.registry import Registry
from mmr_dist.core.model import Arrays, Model
from mmr_dist.core.trace import TaskTrace
from mmr_dist.evaluation.formatting import SPLIT_TITLES, format_count
from mmr_dist.evaluation.label_errors import LabelError
from mmr_dist.evaluation.metrics import MetricSet
from mmr_dist.evaluation.predictions import apply_model_threshold
from mmr_dist.evaluation.result import EvaluationResult
from mmr_dist.report.changes import find_previous_version
from mmr_dist.report.learned.sections import SECTIONS_FILE, build_model_sections, encode_sections, read_sections
from mmr_dist.report.rendering import ReportPage, SplitResult, render_page

_DETECTOR_METHOD = (
    "A second detector, trained in the same way, scanned the training images that it had not seen. "
    "Unlabelled cars in the background count as false alarms."
)


def build_training_report(
    manifest: Manifest,
    model: Model,
    registry: Registry,
    *,
    split_metrics: Mapping[str, MetricSet | None],
    diagnostics: Arrays,
    stages: Sequence[Mapping[str, Any]],
    notes: Sequence[str],
    listings: Mapping[str, Sequence[str]],
    label_errors: Sequence[LabelError] = (),
    detector_metrics: MetricSet | None = None,
    trace: TaskTrace | None = None,
) -> dict[str, bytes]:
    """Return the side files of a version being published. `split_metrics` has the keys of `manifest.metrics`.

    `detector_metrics` are the held-out metrics of the model's detector component, if it has one.
    """
    manifest = Manifest.from_bytes(manifest.to_bytes())  # the round trip converts NumPy values
    previous = find_previous_version(registry, manifest)
    results = [
        _build_split_result(split, apply_model_threshold(metrics, model), manifest, previous)
        for split in reversed(SPLIT_TITLES)
        if (metrics := split_metrics.get(split))
    ]
    if detector_metrics and (detector := getattr(model, "detector", None)):
        results.append(SplitResult("Detector", _DETECTOR_METHOD, apply_model_threshold(detector_metrics, detector)))
    learned = build_model_sections(model, manifest.facts, diagnostics)
    page = ReportPage(
        "Training report", manifest, results, previous, learned, stages, notes, listings, label_errors, trace
    )
    return {REPORT: render_page(page), SECTIONS_FILE: encode_sections(learned)}


def build_evaluation_report(
    evaluation: EvaluationResult,
    baseline: EvaluationResult | None,
    stages: Sequence[Mapping[str, Any]],
    home: str | None,
) -> bytes:
    bundle, registry = evaluation.bundle, Registry(home)
    manifest, source = bundle.manifest, posixpath.basename(evaluation.dataset.source)
    result = SplitResult(
        "Test",
        f"The bundle answered every usable image of '{source}'.",
        evaluation.metrics,
        baseline=(baseline.bundle.reference, baseline.metrics.to_json()) if baseline else None,
        slices=evaluation.slices,
        verification=evaluation.verification,
    )
    # A bundle from outside the registry may have the same name as an unrelated one in it.
    is_from_registry = bundle.uri == registry.get_uri(manifest.name, manifest.version)
    previous = find_previous_version(registry, manifest) if is_from_registry and not baseline else None
    notes = [*([evaluation.format_comparison(baseline)] if baseline else []), *evaluation.get_notes()]
    learned, listings = read_sections(bundle), evaluation.get_listings()
    return render_page(
        ReportPage(f"Evaluation on '{source}'", manifest, [result], previous, learned, stages, notes, listings)
    )


def _build_split_result(split: str, metrics: MetricSet, manifest: Manifest, previous: Manifest | None) -> SplitResult:
    recorded = manifest.metrics.get(split, {})
    method = recorded.get("method") or "The published model answered the test data, which played no part in training."
    if recorded.get("left_out"):
        method += f" Left out as seen in training: {format_count(recorded['left_out'], 'image')}."
    earlier = previous.metrics.get(split, {}) if previous else {}
    before = (previous.reference, earlier) if previous and metrics.headline_name in earlier else None
    verification = manifest.facts.get("verification") if split == "held_out" else None
    return SplitResult(SPLIT_TITLES[split], method, metrics, before, verification=verification)
