"""The default settings on awkward data: missing labels, grey backgrounds, and small plates in a few HD frames.

python -m benchmarks.detector_robustness DATA [unlabelled] [grey] [plates]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.detector_common import compute_average_precision, print_row, train_detector
from mmr_dist.cluster.runner import open_local_runner
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box, Dataset, Sample
from mmr_dist.data.demo.classes import CarModel
from mmr_dist.data.demo.scenes import draw_scene
from mmr_dist.data.files import find_images
from mmr_dist.data.images import convert_to_grey, read_image
from mmr_dist.data.reading import read_dataset, read_images
from mmr_dist.detector.model import Detector
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.evaluation.metrics import apply_threshold, compute_detection_metrics

HD = (1920, 1080)
PLATE_WIDTHS = (50, 300)


def train_variant(dataset: Dataset, label: str, backgrounds: Dataset | None = None) -> Detector:
    with tempfile.TemporaryDirectory() as home, open_local_runner(home, 2) as run:
        return train_detector(run, dataset, DetectorSettings(label=label), backgrounds).model


def print_metrics(title: str, model: Detector, test: Dataset, label: str, grey: bool = False) -> None:
    images = (convert_to_grey(read_image(sample.uri)) if grey else read_image(sample.uri) for sample in test.samples)
    found = [(sample, model.predict(pixels, min_score=0)) for sample, pixels in zip(test.samples, images, strict=True)]
    figures = apply_threshold(compute_detection_metrics(found, label), model.parameters.threshold).secondary
    print_row(title, compute_average_precision(found, label), 100 * figures["recall"], 100 * figures["precision"])


def drop_random_boxes(dataset: Dataset, fraction: float) -> Dataset:
    rng = np.random.default_rng(0)
    kept = (replace(s, boxes=tuple(box for box in s.boxes if rng.random() >= fraction)) for s in dataset.samples)
    return replace(dataset, samples=tuple(kept))


def draw_plates(output_directory: Path, photos: list[str], seed: int, labelled: int) -> Dataset:
    """HD mosaics of real photos, each with three drawn cars pasted in. The first `labelled` plates get a box."""
    rng, samples = np.random.default_rng(seed), []
    for number in range(50):
        tiles = [cv2.resize(read_image(path), (HD[0] // 3, HD[1] // 2)) for path in rng.choice(photos, 6)]
        frame, boxes = np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])]), []
        for lane in rng.permutation(3):
            scene = draw_scene([CarModel(int(rng.integers(24)))], rng, (960, 720))
            plate = scene.cars[0].plate
            scale = np.exp(rng.uniform(*np.log(PLATE_WIDTHS))) / plate.width
            size = np.minimum(3 * plate.width * scale, (HD[0] // 3, HD[1] // 2)).astype(int)
            shift = size / 2 - scale * np.array([plate.x + plate.width / 2, plate.y + plate.height / 2])
            turn = cv2.getRotationMatrix2D((size / 2).tolist(), rng.normal(0, 2), 1)
            matrix = turn @ np.vstack([np.column_stack([scale * np.eye(2), shift]), (0, 0, 1)])
            x, y = lane * HD[0] // 3 + rng.integers(HD[0] // 3 - size[0] + 1), rng.integers(HD[1] - size[1] + 1)
            car = cv2.warpAffine(scene.rgb, matrix, size.tolist(), borderMode=cv2.BORDER_REPLICATE)
            frame[y : y + size[1], x : x + size[0]] = car
            rect = np.multiply(plate, scale) + np.array([*(shift + np.array([x, y])), 0, 0])
            boxes.append(Box(Rect(*rect.tolist()), "plate"))
        path = output_directory / f"{seed}-{number}.jpg"
        cv2.imwrite(str(path), cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        samples.append(Sample(str(path), path.name, "", path.stat().st_size, boxes=tuple(boxes[:labelled])))
    return Dataset(str(output_directory), "boxes", tuple(samples))


def main(data: Path, parts: list[str]) -> None:
    cans, test = read_dataset(data / "cans/train"), read_dataset(data / "cans/test", split="test")
    print_row("case", "AP", "recall at the threshold", "precision at the threshold")
    if "unlabelled" in parts:
        print_metrics(
            "cans, 20% of the boxes removed", train_variant(drop_random_boxes(cans, 0.2), "cola"), test, "cola"
        )
    if "grey" in parts:
        model = train_variant(cans, "cola", read_images(data / "backgrounds"))
        print_metrics("cans, with grey backgrounds", model, test, "cola")
        print_metrics("the same detector, on grey test photos", model, test, "cola", grey=True)
    if "plates" in parts:
        photos = find_images(data / "backgrounds")
        with tempfile.TemporaryDirectory() as output_directory:
            unseen = draw_plates(Path(output_directory), photos[1::2], 1, 3)
            model = train_variant(draw_plates(Path(output_directory), photos[::2], 0, 1), "plate")
            print_metrics("plates in 50 HD frames, one of three labelled", model, unseen, "plate")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["unlabelled", "grey", "plates"])
