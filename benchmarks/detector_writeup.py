"""The can detector write-up's experiment: 127 cans, 20 rounds, and 480, 1,000 or 10,000 random negatives.

python -m benchmarks.detector_writeup DATA
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.detector_common import compute_average_precision, predict_images, print_row, train_detector
from benchmarks.measure import measure_usage
from mmr_dist.cluster.runner import open_local_runner
from mmr_dist.data.dataset import Dataset
from mmr_dist.data.images import read_image
from mmr_dist.data.reading import read_dataset
from mmr_dist.detector.annotated_image import AnnotatedImage
from mmr_dist.detector.mining import sample_random_negatives
from mmr_dist.detector.model import Detector
from mmr_dist.detector.positives import extract_positive
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.detector.window_config import WindowConfig
from mmr_dist.stages.detector.labels import get_target_boxes

CANS, LABEL = 127, "cola"
RUNS = [
    *(("paper", {"negatives": count}) for count in (480, 1000, 10_000)),
    ("paper", {"negatives": 10_000, "colour": True}),
    ("default", {}),
]


def select_upright_cans(dataset: Dataset) -> Dataset:
    """Photos with one upright can each, spread over the whole set."""
    boxes = [get_target_boxes(sample.boxes, LABEL) for sample in dataset.samples]
    fit = [
        s for s, own in zip(dataset.samples, boxes, strict=True) if len(own) == 1 and 0.35 < own[0, 2] / own[0, 3] < 0.6
    ]
    return replace(dataset, samples=tuple(fit[int(at)] for at in np.linspace(0, len(fit) - 1, CANS)))


def compute_crop_accuracy(detector: Detector, test: Dataset) -> float:
    """On each test can and twice as many random windows, as in the write-up. A can is a positive sum of votes."""
    window, min_size, rng = detector.parameters.window, detector.parameters.min_size, np.random.default_rng(0)
    plan, right = WindowConfig(window, min_size, LABEL, 100, mirror=False), []
    for sample in test.samples:
        rgb, cans = read_image(sample.uri), get_target_boxes(sample.boxes, LABEL)
        drawn = sample_random_negatives(AnnotatedImage(rgb, min_size, cans), window, 50, rng).feature_maps[
            -2 * len(cans) :
        ][: 2 * len(cans)]
        crops = [(extract_positive(rgb, can, plan, rng, jitter=0).feature_map, True) for can in cans]
        for cells, is_can in crops + [(cells, False) for cells in drawn]:
            right.append((detector.cascade.scan(np.ascontiguousarray(cells), window)[2] > 0).any() == is_can)
    return 100 * float(np.mean(right))


def main(data: Path) -> None:
    train, test = select_upright_cans(read_dataset(data / "cans/train")), read_dataset(data / "cans/test", split="test")
    print_row("recipe", "settings", "CPU s, with the cluster's start", "crop accuracy", "whole-image AP")
    for recipe, changes in RUNS:
        settings = DetectorSettings.resolve(recipe, changes | {"label": LABEL})
        with tempfile.TemporaryDirectory() as home, measure_usage() as usage, open_local_runner(home, 2) as run:
            model = train_detector(run, train, settings).model
        score = compute_average_precision(predict_images(model, test), LABEL)
        print_row(recipe, changes, usage.cpu_seconds, compute_crop_accuracy(model, test), score)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
