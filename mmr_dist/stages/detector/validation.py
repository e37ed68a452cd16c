"""Run a detector on the held-out images, to calibrate its scores and to report on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.geometry import compute_centres
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.model import Arrays
from mmr_dist.core.results import Prediction
from mmr_dist.data.dataset import Sample
from mmr_dist.detector.calibration import Calibration, find_unlabelled_objects, fit_calibration, match_detections
from mmr_dist.detector.model import Detector
from mmr_dist.detector.window_config import WindowConfig
from mmr_dist.ingest.image_refs import ImageRef
from mmr_dist.stages.detector.labels import get_object_boxes
from mmr_dist.stages.detector.sources import ScanInput, load_scan_inputs, partition_into_tasks
from mmr_dist.stages.detector.stage import StageResult
from mmr_dist.store.cache import read_entries


@dataclass(frozen=True)
class ValidationDetections:
    """All detections in `images`, sorted by image and then by descending score."""

    images: list[ImageRef]
    image_indices: np.ndarray  # each detection's index in `images`
    boxes: np.ndarray  # in pixels of the original image
    decision_scores: np.ndarray
    outcomes: np.ndarray

    def build_predictions(
        self, detector: Detector, labelled: Sequence[ImageRef]
    ) -> list[tuple[Sample, list[Prediction]]]:
        """Return the predictions for the images that are in `labelled`, with the calibration of `detector`."""
        keys = {image.key for image in labelled}
        return [
            (
                image.sample,
                detector.build_detections(
                    self.boxes[self.image_indices == index], self.decision_scores[self.image_indices == index], 0
                ),
            )
            for index, image in enumerate(self.images)
            if image.key in keys
        ]

    def list_unlabelled_objects(self) -> list[tuple[ImageRef, np.ndarray]]:
        is_unlabelled = find_unlabelled_objects(self.decision_scores, self.outcomes)
        return [
            (self.images[image_index], box)
            for image_index, box in zip(self.image_indices[is_unlabelled], self.boxes[is_unlabelled], strict=True)
        ]


def calibrate_detector(
    validations: Sequence[ValidationDetections], config: WindowConfig, stage_result: StageResult, recall_weight: float
) -> Calibration:
    """Fit the score calibration and the threshold on the pooled detections of `validations`."""
    images = [image for validation in validations for image in validation.images]
    return fit_calibration(
        np.concatenate([validation.decision_scores for validation in validations]),
        np.concatenate([validation.outcomes for validation in validations]),
        sum(int(config.is_trainable(get_object_boxes(image, config.label)).sum()) for image in images),
        stage_result.margin,
        float(stage_result.cascade.rejection_thresholds[-1]),
        recall_weight,
    )


def run_validation(
    run: TaskRunner, detector: Detector, sources: Sequence[ScanInput], config: WindowConfig, *, augment: bool = False
) -> ValidationDetections:
    """With `augment`, scan the images after camera augmentation. Only the scores and outcomes are then meaningful."""
    blocks = [sources[block] for block in partition_into_tasks(sources, config)]
    title = "Calibrating on augmented images" if augment else "Calibrating"
    records = run.map(title, detect_candidates, [(block, detector, config, run.seed, augment) for block in blocks])
    images = [image for source in sources for image in source.images]
    offsets = np.cumsum([0, *(sum(len(source.images) for source in block) for block in blocks)])
    results = list(read_entries(records))
    for result, offset in zip(results, offsets, strict=False):
        result["image_indices"] = result["image_indices"] + offset
    return ValidationDetections(images, **_concatenate_arrays(results))


def detect_candidates(
    sources: Sequence[ScanInput], detector: Detector, config: WindowConfig, seed: int, augment: bool
) -> Arrays:
    """Return the arrays of `ValidationDetections`. `image_indices` counts from the first image of `sources`."""
    results, offset = [], 0
    for source, loaded in zip(sources, load_scan_inputs(sources, config, seed), strict=True):
        annotated = loaded.image
        if augment and config.camera_augmentation:
            annotated = config.camera_augmentation.augment_image(annotated, create_rng(seed, "validation", source))
        pixels = annotated.pixels
        min_size = max(annotated.min_size, detector.compute_min_size_limit(pixels))
        boxes, decision_scores = detector.find_candidates(pixels, min_size)
        distances = np.linalg.norm(compute_centres(boxes)[:, None] - compute_centres(loaded.tile_boxes), axis=2)
        image_indices = distances.argmin(axis=1)
        tile_boxes = loaded.tile_boxes[image_indices]
        scales = np.array([(image.width, image.height) for image in source.images])[image_indices] / tile_boxes[:, 2:]
        results.append(
            {
                "image_indices": offset + image_indices,
                "boxes": np.hstack([(boxes[:, :2] - tile_boxes[:, :2]) * scales, boxes[:, 2:] * scales]),
                "decision_scores": decision_scores,
                "outcomes": match_detections(boxes, annotated),
            }
        )
        offset += len(source.images)
    return _concatenate_arrays(results)


def _concatenate_arrays(results: Sequence[Arrays]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
