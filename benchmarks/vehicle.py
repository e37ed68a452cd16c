"""The vehicle pipeline on whole images: accuracy, verification, speed, and images without a vehicle.

python -m benchmarks.vehicle DATA [--bundle BUNDLE]

DATA holds scenes/train, scenes/test, views and backgrounds. Without a bundle, one is trained and timed.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from skimage.feature import hog
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import mmr_dist
from benchmarks.measure import run_mmr
from benchmarks.vehicle_variants import VARIANTS, find_mask
from mmr_dist.core.crops import crop_and_resize, get_image_rect
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.main_object import select_main_prediction
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Sample
from mmr_dist.data.files import find_images
from mmr_dist.data.images import convert_to_grey, read_image
from mmr_dist.data.reading import read_dataset
from mmr_dist.evaluation.metrics import SamplePredictions, compute_metrics
from mmr_dist.evaluation.verification import compute_verification_rates
from mmr_dist.vehicle.model import VehicleRecogniser

LabelledImages = Sequence[tuple[Sample, np.ndarray]]

_TRUNCATED_IMAGE_COUNT = 101
_MIN_FRONT_WIDTH = 345  # pixels; the detector should find it
_COLUMNS = (
    ("true_model", "mismatch"),
    ("true_model", "unsure"),
    ("sibling", "match"),
    ("sibling", "mismatch"),
    ("true_make", "mismatch"),
    ("true_make", "unsure"),
    ("other_make", "match"),
    ("other_make", "mismatch"),
)


def read_labelled_images(directory: Path) -> LabelledImages:
    return [(sample, read_image(sample.uri)) for sample in read_dataset(directory).samples]


def train_bundle(data: Path) -> VehicleRecogniser:
    with tempfile.TemporaryDirectory() as home:
        usage = run_mmr("train", "vehicle", data / "scenes/train", "--name", "gate", "--home", home, "--json")
        print(f"mmr train vehicle: {usage}")
        return load_bundle(json.loads(usage.stdout)["path"])


def load_bundle(reference: str) -> VehicleRecogniser:
    bundle = mmr_dist.load(reference)
    bundle.warm_up()
    return cast(VehicleRecogniser, bundle.model)


def print_variants(model: VehicleRecogniser, images: LabelledImages) -> None:
    print(
        "photos | right | wrong | top-1 | make | CPU ms |",
        " | ".join(f"{kind}: {verdict}" for kind, verdict in _COLUMNS),
    )
    for name, transform in VARIANTS.items():
        transformed = [transform(rgb, sample.boxes[0].rect, create_rng(0, name, sample.name)) for sample, rgb in images]
        predictions, milliseconds = _measure_cpu_time(model.predict, transformed)
        _print_row(name, model, list(zip([sample for sample, _ in images], predictions, strict=True)), milliseconds)
    plated = [(rgb, find_mask(rgb, sample.boxes[0].rect)) for sample, rgb in images]
    predictions, milliseconds = _measure_cpu_time(lambda image: model.predict(image[0], plate=image[1]), plated)
    _print_row(
        "plate given", model, list(zip([sample for sample, _ in images], predictions, strict=True)), milliseconds
    )


def print_truncated(model: VehicleRecogniser, images: LabelledImages) -> None:
    """True claims of a car that is 20 to 60% out of the photo, beside a whole one that is a little smaller."""
    verdicts: Counter[str] = Counter()
    for number, ((near, rgb), (far, other)) in enumerate(pairwise(images[:_TRUNCATED_IMAGE_COUNT])):
        front = near.boxes[0].rect
        left = rgb[:, max(0, round(front.x + front.width * (0.2 + 0.1 * (number % 5)))) :]
        width = other.shape[1] * max(0.75 * front.width, _MIN_FRONT_WIDTH) / far.boxes[0].rect.width
        region = Rect(0, 0, other.shape[1], len(left) * other.shape[1] / width)
        both = np.hstack([left, crop_and_resize(other, region, (round(width), len(left))).pixels])
        verdicts[model.verify(both, near.boxes[0].label).verdict] += 1
    print(f"True claims of a car that is cut off, beside another: {dict(verdicts)}")


def print_other_domain(model: VehicleRecogniser, directory: Path) -> None:
    """Makes predicted for web photos of untrained models, from any direction."""
    counts: Counter[str] = Counter()
    samples = read_dataset(directory).samples
    for sample in samples:
        car = select_main_prediction(model.predict(read_image(sample.uri)))
        make, true_make = getattr(car, "make", None), str(sample.boxes[0].make).lower().replace("volkswagen", "vw")
        counts[
            "no car" if car is None else "no make" if make is None else "right" if make == true_make else "wrong"
        ] += 1
    print(f"Makes of {len(samples)} photos from another domain: {dict(counts)}")


def print_peer(train: LabelledImages, test: LabelledImages, *, given_box: bool) -> None:
    """HOG and an RBF SVM. It has no detector, so it is either shown the whole photo or handed the labelled box."""

    def extract_hog(image: tuple[Sample, np.ndarray]) -> np.ndarray:
        sample, rgb = image
        region, size = (sample.boxes[0].rect, (160, 64)) if given_box else (get_image_rect(rgb), (160, 120))
        return hog(crop_and_resize(convert_to_grey(rgb), region, size).pixels)

    svm = SVC(C=10).fit(list(map(extract_hog, train)), [sample.boxes[0].label for sample, _ in train])
    results, milliseconds = _measure_cpu_time(lambda image: svm.predict([extract_hog(image)])[0], test)
    accuracy = np.mean([result == sample.boxes[0].label for result, (sample, _) in zip(results, test, strict=True)])
    print(f"HOG and SVM, {'labelled box' if given_box else 'whole photo'} | {accuracy:.1%} | | {milliseconds:.1f}")


def _measure_cpu_time(function: Callable, inputs: Sequence) -> tuple[list, float]:
    started = time.process_time()
    return list(map(function, inputs)), 1000 * (time.process_time() - started) / len(inputs)


def _print_row(name: str, model: VehicleRecogniser, results: SamplePredictions, milliseconds: float) -> None:
    metrics, verification = compute_metrics("vehicle", results), compute_verification_rates(model, results)
    assert metrics
    right, wrong = metrics.secondary["strict_accuracy"], metrics.secondary["error_rate"]
    verdicts = " | ".join(f"{verification[kind][verdict]:.1%}" for kind, verdict in _COLUMNS)
    rates = [f"{rate:.1%}" for rate in (right, wrong, metrics.value, metrics.secondary["make_accuracy"])]
    print(name, *rates, f"{milliseconds:.1f}", verdicts, sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--bundle", help="a vehicle bundle that was trained on DATA/scenes/train")
    arguments = parser.parse_args()
    model = load_bundle(arguments.bundle) if arguments.bundle else train_bundle(arguments.data)
    threadpool_limits(1)
    cv2.setNumThreads(1)
    test = read_labelled_images(arguments.data / "scenes/test")
    print_variants(model, test)
    print_truncated(model, test)
    print_other_domain(model, arguments.data / "views/test")
    train = read_labelled_images(arguments.data / "scenes/train")
    print_peer(train, test, given_box=False)
    print_peer(train, test, given_box=True)
    empty = [not model.predict(read_image(path)) for path in find_images(arguments.data / "backgrounds")]
    print(f"No object in {sum(empty)} of {len(empty)} photos with no car ({np.mean(empty):.1%}).")


if __name__ == "__main__":
    main()
