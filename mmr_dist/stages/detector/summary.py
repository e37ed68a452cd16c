"""The detector's training summary, for the terminal, the report and the manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mmr_dist.data.dataset import Box
from mmr_dist.detector.model import Detector
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.detector.window_config import WindowConfig
from mmr_dist.evaluation.metrics import SamplePredictions, compute_detection_metrics
from mmr_dist.ingest.image_refs import ImageRef
from mmr_dist.stages.detector.training_data import DetectorTrainingData
from mmr_dist.stages.detector.validation import ValidationDetections


@dataclass(frozen=True)
class StageCounts:
    """Sample and filter counts of the last stage."""

    positives: int
    negatives: int
    mined: list[int]  # by each pass
    filters: int


def describe_validation_method(training_data: DetectorTrainingData) -> str:
    if not training_data.has_validation_split:
        return "Nothing was held out: the objects are in too few distinct images."
    mosaic_note = ", laid side by side as mosaics" if training_data.data.layout == "crops" else ""
    fraction = training_data.held_out.mean()
    return (
        f"A second detector, trained in the same way without {fraction:.0%} of the images, scanned those{mosaic_note}."
    )


def collect_facts(detector: Detector, training_data: DetectorTrainingData, counts: StageCounts) -> dict[str, Any]:
    parameters = detector.parameters
    return {
        "objects": len(training_data.objects),
        "ignored_boxes": len(training_data.unusable),
        "positives": counts.positives,
        "negatives": counts.negatives,
        "mined_negatives": counts.mined,
        "filters": counts.filters,
        "rounds": len(detector.cascade.rejection_thresholds),
        "colour": parameters.window.colour,
        "min_size": round(parameters.min_size, 1),
        "threshold": round(parameters.threshold, 4),
    }


def format_notes(
    detector: Detector, training_data: DetectorTrainingData, counts: StageCounts, settings: DetectorSettings
) -> list[str]:
    window = detector.parameters.window
    lines = [
        f"Trained on {counts.positives:,} windows of {len(training_data.objects):,} objects and {counts.negatives:,} "
        f"distinct negatives, {sum(counts.mined):,} of them mined.",
        f"The window is {window.columns * window.cell}x{window.rows * window.cell} px, in "
        f"{'colour' if window.colour else 'grey'}. It finds objects from {detector.parameters.min_size:.0f} px wide; "
        "--min-size changes that.",
    ]
    if counts.mined and counts.mined[-1] < settings.negatives // (len(counts.mined) + 1):
        lines.append("Mining ran out of false positives, which is success. Random windows made up the rest.")
    if counts.negatives < settings.negatives:
        lines.append(
            f"The images did not hold the {settings.negatives:,} negatives asked for. --backgrounds adds more."
        )
    if counts.filters < settings.filters:
        lines.append(f"The window has room for {counts.filters:,} distinct filters, not {settings.filters:,}.")
    if training_data.unusable:
        lines.append(
            f"Ignored {len(training_data.unusable):,} boxes that do not suit the window. The report lists them."
        )
    if not training_data.has_validation_split:
        lines.append("Too few distinct images to hold any out, so the scores are calibrated on the training images.")
    return lines


def format_untrainable_note(predictions: SamplePredictions, config: WindowConfig) -> list[str]:
    """Explain a low held-out AP if it comes from objects that the window cannot match, which count as misses."""

    def is_untrainable(box: Box) -> bool:
        is_target = not box.ignore and config.label in (None, box.label)
        return is_target and not (min(box.rect[2:]) > 0 and config.is_trainable(np.array([box.rect], float)).item())

    count = sum(is_untrainable(box) for sample, _ in predictions for box in sample.boxes)
    if not count:
        return []
    filtered = [
        (replace(sample, boxes=tuple(replace(b, ignore=b.ignore or is_untrainable(b)) for b in sample.boxes)), objects)
        for sample, objects in predictions
    ]
    metrics = compute_detection_metrics(filtered, config.label)
    if metrics is None:
        return []
    return [
        f"The held-out AP includes {count:,} objects whose shape or size does not suit the window. "
        f"Without them it is {metrics.value:.1%}."
    ]


def build_listings(training_data: DetectorTrainingData, validation: ValidationDetections) -> dict[str, list[str]]:
    boxes_by_title = {
        "Ignored boxes: far from the usual shape, too small, or mostly outside the image": training_data.unusable,
        "Objects that seem to have no label": validation.list_unlabelled_objects(),
    }
    return {title: _format_boxes(boxes) for title, boxes in boxes_by_title.items() if boxes}


def _format_boxes(boxes: Sequence[tuple[ImageRef, np.ndarray]]) -> list[str]:
    return sorted("{}: {:.0f},{:.0f},{:.0f},{:.0f}".format(image.sample.name, *box) for image, box in boxes)
