"""Training and scoring that the detector's benchmarks share."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mmr_dist
from benchmarks.measure import ResourceUsage, run_mmr
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.data.dataset import Dataset
from mmr_dist.data.images import read_image
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.evaluation.metrics import SamplePredictions, compute_detection_metrics
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.stages.detector.fit import create_extractors, fit
from mmr_dist.stages.fit_result import FitResult


def train_with_cli(data: Path, *options: object) -> tuple[Any, ResourceUsage]:
    """The whole of `mmr train detector`, in an empty home: the loaded bundle and what it cost."""
    with tempfile.TemporaryDirectory() as home:
        usage = run_mmr("train", "detector", data, "--name", "timed", "--home", home, "--json", *options)
        return mmr_dist.load(json.loads(usage.stdout)["path"]), usage


def train_detector(
    run: TaskRunner, dataset: Dataset, settings: DetectorSettings, backgrounds: Dataset | None = None
) -> FitResult:
    return fit(run, settings, ingest_training_sets(run, dataset, backgrounds, create_extractors(settings))[0])


def predict_images(model: Any, dataset: Dataset) -> SamplePredictions:
    return [(sample, model.predict(read_image(sample.uri), min_score=0)) for sample in dataset.samples]


def compute_average_precision(predictions: SamplePredictions, label: str | None = None) -> float:
    return 100 * compute_detection_metrics(predictions, label).value


def compute_uiuc_recall(predictions: SamplePredictions) -> float:
    """Recall where it equals precision. A hit has the centre, and the width if widths vary, right within a quarter."""
    cars = {sample.uri: [box.rect for box in sample.boxes] for sample, _ in predictions}
    widths = [car.width for boxes in cars.values() for car in boxes]
    ranked = sorted(
        ((item, sample.uri) for sample, items in predictions for item in items), key=lambda pair: -pair[0].score
    )
    hits = 0
    for item, uri in ranked[: len(widths)]:
        errors = [_compute_uiuc_error(item.box, car, min(widths) != max(widths)) for car in cars[uri]]
        if errors and min(errors) <= 1:
            del cars[uri][int(np.argmin(errors))]
            hits += 1
    return 100 * hits / len(widths)


def _compute_uiuc_error(box: Sequence[float], car: Sequence[float], with_width: bool) -> float:
    x, y, width, height = np.subtract(box, car)
    return float(np.linalg.norm([x + width / 2, 2.5 * (y + height / 2), width * with_width]) / (car[2] / 4))


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
