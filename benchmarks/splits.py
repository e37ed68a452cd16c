"""Data leakage across validation folds, and the run time of the splitter.

python -m benchmarks.splits DATA [--scale N] [--check N...] [--train]
"""

import argparse
import json
import os
import resource
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from skimage.feature import hog
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from benchmarks.measure import run_mmr
from mmr_dist.core.hashing import compute_digest, create_rng
from mmr_dist.data.dataset import Sample
from mmr_dist.data.deduplication.thumbnails import SCENE, create_thumbnails
from mmr_dist.data.demo.classes import Make
from mmr_dist.data.demo.logos import draw_logo
from mmr_dist.data.images import read_image
from mmr_dist.data.reading import read_dataset
from mmr_dist.data.splits import assign_folds, find_groups

FOLD_COUNT = 5
DATASET_NAMES = ("fronts", "logos", "logos-web", "logos-bulk", "scenes", "cans", "cars")
TRAINING_RUNS = (
    ("make-model", "fronts"),
    ("logo", "logos"),
    ("logo", "logos-web"),
    ("detector", "cars"),
    ("detector", "cans"),
    ("detector", "scenes"),
    ("vehicle", "scenes"),
)


@dataclass
class FingerprintedSamples:
    samples: list[Sample]
    content_hashes: list[str]
    thumbnails: list[np.ndarray]

    def add_image(self, sample: Sample, rgb: np.ndarray) -> None:
        self.samples.append(sample)
        self.content_hashes.append(compute_digest(rgb))
        self.thumbnails.append(create_thumbnails(rgb, sample.boxes))

    def compute_groups(self) -> np.ndarray:
        return find_groups(self.samples, self.content_hashes, self.thumbnails)


def fingerprint_dataset(directory: Path) -> FingerprintedSamples:
    dataset = FingerprintedSamples([], [], [])
    for sample in read_dataset(directory).samples:
        dataset.add_image(sample, read_image(sample.uri))
    return dataset


def perturb_image(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a shift of up to 6%, a zoom, a rotation, a gamma change and JPEG recompression."""
    height, width = rgb.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-3, 3), rng.uniform(0.95, 1.1))
    matrix[:, 2] += rng.uniform(-0.06, 0.06, 2) * (width, height)
    curve = 255 * np.linspace(0, 1, 256) ** rng.uniform(0.8, 1.25) * rng.uniform(0.8, 1.1)
    warped = cv2.warpAffine(rgb, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    adjusted = cv2.LUT(warped, curve.clip(0, 255).astype(np.uint8))
    return cv2.imdecode(cv2.imencode(".jpg", adjusted, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], cv2.IMREAD_COLOR)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def benchmark_grouping(datasets: dict[str, FingerprintedSamples]) -> dict[str, np.ndarray]:
    print_header("Set", "Images", "Groups", "Largest", "CPU s", "Injected duplicates found")
    datasets["logos"].compute_groups()  # loads the kernels
    result = {}
    for name, dataset in datasets.items():
        started = time.process_time()
        groups = result[name] = dataset.compute_groups()
        seconds = time.process_time() - started
        copies = "" if dataset.samples[0].boxes else f"{measure_duplicate_recall(dataset):.0%}"
        print_row(
            name, f"{len(groups):,}", f"{groups.max() + 1:,}", np.bincount(groups).max(), f"{seconds:.1f}", copies
        )
    return result


def measure_duplicate_recall(dataset: FingerprintedSamples) -> float:
    rng, count = create_rng(0, "planted"), len(dataset.samples)
    chosen = rng.choice(count, 100, replace=False)
    extended = FingerprintedSamples([*dataset.samples], [*dataset.content_hashes], [*dataset.thumbnails])
    for index in chosen:
        extended.add_image(dataset.samples[index], perturb_image(read_image(dataset.samples[index].uri), rng))
    groups = extended.compute_groups()
    return float(np.mean(groups[chosen] == groups[count:]))


def measure_nearest_neighbour_accuracy(dataset: FingerprintedSamples, labels: list[str], groups: np.ndarray) -> str:
    """A nearest-neighbour classifier is the most sensitive to leakage."""
    features = np.array([hog(item[SCENE], cells_per_block=(2, 2)) for item in dataset.thumbnails], np.float32)
    fold = assign_folds(groups, labels, FOLD_COUNT, seed=0)
    splits = [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in range(FOLD_COUNT)]
    scores = cross_val_score(KNeighborsClassifier(1), features, labels, cv=splits)
    return f"{100 * np.average(scores, weights=np.bincount(fold)):.1f}"


def benchmark_leakage(datasets: dict[str, FingerprintedSamples], groups: dict[str, np.ndarray]) -> None:
    print_header("Measure", "Random folds", "The splitter")

    def print_comparison(title: str, dataset: FingerprintedSamples, result: np.ndarray) -> None:
        labels = [str(sample.label) for sample in dataset.samples]
        print_row(
            title,
            *(measure_nearest_neighbour_accuracy(dataset, labels, item) for item in (np.arange(len(result)), result)),
        )

    bulk = datasets["logos-bulk"]
    print_comparison("logos-bulk: accuracy", bulk, groups["logos-bulk"])

    # Each duplicate cluster has a random label, so accuracy without leakage is 50%.
    families = FingerprintedSamples([], [], [])
    rng = create_rng(0, "families")
    for sample in datasets["logos-web"].samples[::2]:
        rgb, label = cv2.resize(read_image(sample.uri), (96, 96)), str(rng.integers(2))
        for _ in range(4):
            families.add_image(replace(sample, label=label), perturb_image(rgb, rng))
    print_comparison("Four copies of each logo, random labels (chance is 50)", families, families.compute_groups())

    fronts = datasets["fronts"]
    random_labels = {name: str(rng.integers(2)) for name in sorted({str(sample.label) for sample in fronts.samples})}
    rows = [replace(sample, group=sample.label, label=random_labels[str(sample.label)]) for sample in fronts.samples]
    grouped = replace(fronts, samples=rows)
    print_comparison(
        "fronts, each model a `group` with a random label (chance is 50)", grouped, grouped.compute_groups()
    )

    cans = groups["cans"]
    separated = (np.diff(assign_folds(item, None, FOLD_COUNT, seed=0)) != 0 for item in (np.arange(len(cans)), cans))
    print_row("cans: consecutive frames in different folds, %", *(f"{100 * item.mean():.0f}" for item in separated))


def benchmark_scaling(count: int) -> None:
    dataset, rng = FingerprintedSamples([], [], []), create_rng(0, "scale")
    for index in range(count):
        make = Make(index % 20)
        rgb = draw_logo(make, rng)
        dataset.add_image(Sample("", "", "", 0, label=make.name), rgb)
        if index < count // 100:
            dataset.add_image(dataset.samples[-1], perturb_image(rgb, rng))
    started = time.process_time()
    groups = dataset.compute_groups()
    seconds = time.process_time() - started
    injected = groups[: 2 * (count // 100)]
    print_header("Synthetic logos", "Groups", "Largest", "Injected duplicates found", "CPU s", "Peak GB")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    result = f"{np.mean(injected[::2] == injected[1::2]):.0%}"
    print_row(f"{count:,}", f"{groups.max() + 1:,}", np.bincount(groups).max(), result, f"{seconds:.0f}", f"{peak:.1f}")


def compare_validation_with_test(data: Path, only: list[str]) -> None:
    print_header("Kind", "Set", "Measure", "Reported (95% interval)", "Test (95% interval)", "Test images left out")
    for kind, name in TRAINING_RUNS:
        if only and kind not in only:
            continue
        options = {"cars": ["--backgrounds", data / "backgrounds"], "cans": ["--label", "cola"]}.get(name, [])
        with tempfile.TemporaryDirectory() as home:
            arguments = ["train", kind, data / name / "train", "--test", data / name / "test", "--name", "x", "--json"]
            usage = run_mmr(*arguments, *options, environment={**os.environ, "MMR_HOME": home})
        metrics = json.loads(usage.stdout)["metrics"]
        held_out, test = metrics["held_out"], metrics["test"]
        print_row(kind, name, test["measure"], format_interval(held_out), format_interval(test), test["left_out"])


def format_interval(metrics: dict[str, Any]) -> str:
    low, high = metrics["interval"]
    return f"{100 * metrics[metrics['measure']]:.1f} ({100 * low:.1f} to {100 * high:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"a directory that contains {', '.join(DATASET_NAMES)} and backgrounds")
    parser.add_argument("--scale", type=int, metavar="N", help="only time the grouping of N synthetic logos")
    parser.add_argument("--train", nargs="*", metavar="KIND", help="only compare validation and test metrics")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    if options.train is not None:
        compare_validation_with_test(options.data, options.train)
        return
    with threadpool_limits(1):
        if options.scale:
            benchmark_scaling(options.scale)
        else:
            datasets = {name: fingerprint_dataset(options.data / name) for name in DATASET_NAMES}
            benchmark_leakage(datasets, benchmark_grouping(datasets))


if __name__ == "__main__":
    main()
