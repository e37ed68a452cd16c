"""The default detector beside dlib and opencv_traincascade: accuracy, training time and scanning time.

    python -m benchmarks.detector DATA [--peer-python PYTHON] [--traincascade PROGRAM] [--keep DIR] [--sets cars ...]

DATA holds cars/, cans/, scenes/ and backgrounds/. PYTHON has opencv-contrib-python-headless and dlib-bin.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.detector_common import (
    compute_average_precision,
    compute_uiuc_recall,
    predict_images,
    print_row,
    train_with_cli,
)
from mmr_dist.core.results import Prediction, Rect
from mmr_dist.data.dataset import Dataset, Sample
from mmr_dist.data.files import find_images
from mmr_dist.data.images import read_image
from mmr_dist.data.reading import read_dataset
from mmr_dist.evaluation.metrics import SamplePredictions
from mmr_dist.stages.detector.labels import get_target_boxes


@dataclass(frozen=True)
class DetectionBenchmark:
    tests: tuple[str, ...]
    label: str | None
    score: Callable[[SamplePredictions], float]
    dlib: dict[str, Any]  # its window's area, and how much photos are enlarged for their smallest objects


BENCHMARKS = {
    "cars": DetectionBenchmark(
        ("test", "test-scale"), None, compute_uiuc_recall, {"window_area": 3240, "enlargement": 1.1}
    ),
    "cans": DetectionBenchmark(
        ("test",),
        "cola",
        lambda predictions: compute_average_precision(predictions, "cola"),
        {"window_area": 3000, "enlargement": 1.6},
    ),
    "scenes": DetectionBenchmark(("test",), None, compute_average_precision, {"window_area": 6400, "enlargement": 0.5}),
}
DLIB_MAX_IMAGES = 330  # it holds every photo's whole pyramid in memory
BOX_SIZES = (1, 0.9, 0.8)  # the peers' boxes tend to be too large, so each is scored at its best size
BOX_SHIFTS = (0, -0.05, 0.05)  # and at its best vertical offset, in box heights


def measure_scan_milliseconds(model: Any, paths: list[str]) -> float:
    images, times = list(map(read_image, paths)), []
    for _ in range(5):
        started = time.process_time()
        for rgb in images:
            model.predict(rgb, min_size=100)
        times.append((time.process_time() - started) / len(images))
    return 1000 * min(times)


def build_peer_training_set(dataset: Dataset, task: DetectionBenchmark) -> list[dict[str, Any]]:
    if dataset.layout == "crops":
        return [
            {"image": s.uri, "positive_crop": s.crop == "positive", "boxes": [[0, 0, 100, 40]] * (s.crop == "positive")}
            for s in dataset.samples
        ]
    # dlib stops at a box that its window cannot match, so photos with one are left out.
    boxes = {sample.uri: get_target_boxes(sample.boxes, task.label) for sample in dataset.samples}
    aspect = np.median([width / height for image_boxes in boxes.values() for *_, width, height in image_boxes])
    min_area = task.dlib["window_area"] / task.dlib["enlargement"] ** 2
    entries = [
        {"image": uri, "positive_crop": False, "boxes": image_boxes.tolist()}
        for uri, image_boxes in boxes.items()
        if all(0.85 < width / height / aspect < 1.15 and width * height > min_area for *_, width, height in image_boxes)
    ]
    return [entries[int(at)] for at in np.linspace(0, len(entries) - 1, min(len(entries), DLIB_MAX_IMAGES))]


def run_peer(python: str, directory: Path, job: dict[str, Any]) -> dict[str, Any]:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "job.json").write_text(json.dumps(job))
    subprocess.run([python, "-P", Path(__file__).with_name("detector_peers.py"), directory], check=True)
    return json.loads((directory / "result.json").read_text())


def load_peer_predictions(
    predictions: dict[str, list[list[float]]], size: float, shift: float, samples: tuple[Sample, ...], label: str | None
) -> SamplePredictions:
    def shrink_box(x: float, y: float, width: float, height: float, score: float) -> Prediction:
        inset = (1 - size) / 2
        return Prediction(
            Rect(x + inset * width, y + (inset + shift) * height, size * width, size * height), score, label
        )

    return [
        (sample, [shrink_box(*row) for row in sorted(predictions[sample.uri], key=lambda r: -r[4])])
        for sample in samples
    ]


def compare_with_peers(name: str, arguments: argparse.Namespace, keep: Path) -> None:
    task, data = BENCHMARKS[name], arguments.data
    tests = [read_dataset(data / name / test, split="test") for test in task.tests]
    timed = find_images(data / "scenes/test")[:50] if name == "cars" else []
    peers = (
        ["dlib-merged", "dlib-mosaics", "dlib-reflected"] + ["traincascade"] * bool(arguments.traincascade)
        if name == "cars"
        else ["dlib"]
    )
    for peer in peers if arguments.peer_python else []:
        job = task.dlib | {
            "peer": peer,
            "traincascade": arguments.traincascade,
            "colour": name != "cars",
            "train": build_peer_training_set(read_dataset(data / name / "train"), task),
            "backgrounds": find_images(data / "backgrounds"),
            "test": [sample.uri for test in tests for sample in test.samples],
            "timed": timed,
        }
        result = run_peer(arguments.peer_python, keep / f"{name}-{peer}", job)
        variants = list(product(result["detections"], BOX_SIZES, BOX_SHIFTS))
        best = [
            max(task.score(load_peer_predictions(*variant, test.samples, task.label)) for variant in variants)
            for test in tests
        ]
        print_row(name, peer, *best, result["training_seconds"], 1000 * result["scan_seconds"] if timed else "")

    options = ["--backgrounds", data / "backgrounds"] * (name == "cars") + ["--label", task.label] * bool(task.label)
    model, usage = train_with_cli(data / name / "train", *options)
    scores = [task.score(predict_images(model, test)) for test in tests]
    print_row(name, "mmr", *scores, usage.cpu_seconds, measure_scan_milliseconds(model, timed) if timed else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--peer-python")
    parser.add_argument("--traincascade")
    parser.add_argument("--keep", type=Path, help="keep the peers' models here, and use those that are there")
    parser.add_argument("--sets", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    print_row("set", "detector", "score on each test set", "training, CPU s", "640x480, ms")
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        for name in arguments.sets:
            compare_with_peers(name, arguments, arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
