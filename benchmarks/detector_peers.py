"""Train and run one peer on one core. `benchmarks.detector` starts this with the peers' image_boxes Python.

    python detector_peers.py DIRECTORY

DIRECTORY/job.json describes the run, and DIRECTORY/result.json receives the results. An existing model is reused.
"""

import json
import os
import resource
import struct
import subprocess
import sys
import time
from pathlib import Path

import cv2
import dlib
import numpy as np

PADDINGS = (0, 16, 48)  # dlib skips any size at which the image is under 64 px high
CASCADE_SIZE = (50, 20)
# dlib's pyramid steps by 1.2 and it does not average detect_windows, so many of its boxes have the wrong size.
# `dlib-merged` scans at these factors too, and merges the results.
INTERMEDIATE_SCALES = 1.2 ** (np.arange(3) / 3)
MERGE_IOU = 0.4
MERGE_THRESHOLD = -0.5


def build_dlib_training_set(job: dict) -> list[tuple[np.ndarray, list]]:
    """dlib needs surroundings, which crops lack: they are either reflected at their edges or laid out as mosaics."""
    labelled = [(read_image(entry["image"], job["colour"]), entry["boxes"]) for entry in job["train"]]
    if not any(entry["positive_crop"] for entry in job["train"]):
        return labelled
    if job["peer"] == "dlib-reflected":
        return [(np.pad(crop, 16, "symmetric"), [(16, 16, 100, 40)] * len(boxes)) for crop, boxes in labelled[::-1]]
    mosaics = []
    for indices in np.random.default_rng(0).permutation(len(labelled)).reshape(-1, 7, 5):
        pixels = np.block([[labelled[index][0] for index in row] for row in indices])
        object_boxes = [(100 * x, 40 * y, 100, 40) for (y, x), index in np.ndenumerate(indices) if labelled[index][1]]
        mosaics.append((pixels, object_boxes))
    if job["peer"] == "dlib-merged":
        mosaics += [(cv2.resize(read_image(path, False), None, fx=0.5, fy=0.5), []) for path in job["backgrounds"][::5]]
    return mosaics


def merge_detections(detections: np.ndarray) -> np.ndarray:
    """Replace each cluster of (x, y, width, height, score) rows by its score-weighted mean box and its top score."""
    remaining, merged = detections[np.argsort(-detections[:, 4])], []
    while len(remaining):
        corners, sizes, scores = np.hsplit(remaining, [2, 4])
        extents = np.minimum(corners + sizes, corners[0] + sizes[0]) - np.maximum(corners, corners[0])
        intersections, areas = extents.clip(0).prod(axis=1), sizes.prod(axis=1)
        in_cluster = intersections > MERGE_IOU * (areas + areas[0] - intersections)
        weights = scores[in_cluster, 0] - MERGE_THRESHOLD + 0.01
        merged.append([*np.average(remaining[in_cluster, :4], axis=0, weights=weights), scores[0, 0]])
        remaining = remaining[~in_cluster]
    return np.reshape(merged, (-1, 5))


def train_dlib(job: dict, model: Path) -> None:
    labelled = build_dlib_training_set(job)
    scale = 1 if any(entry["positive_crop"] for entry in job["train"]) else job["enlargement"]
    images = [cv2.resize(pixels, None, fx=scale, fy=scale) for pixels, _ in labelled]
    object_boxes = [np.multiply(image_boxes, scale) for _, image_boxes in labelled]
    boxes = [
        [dlib.rectangle(*map(round, (x, y, x + w - 1, y + h - 1))) for x, y, w, h in image_boxes]
        for image_boxes in object_boxes
    ]
    options = dlib.simple_object_detector_training_options()
    options.detection_window_size, options.upsample_limit = job["window_area"], 0
    options.add_left_right_image_flips, options.C, options.num_threads = True, 5, 1
    dlib.train_simple_object_detector(images, boxes, options).save(str(model))


def train_cascade(job: dict, model: Path) -> None:
    crops = [read_image(entry["image"], False) for entry in job["train"] if entry["positive_crop"]]
    samples = [
        cv2.resize(c, CASCADE_SIZE, interpolation=cv2.INTER_AREA) for crop in crops for c in (crop, crop[:, ::-1])
    ]
    header = struct.pack("<iihh", len(samples), samples[0].size, 0, 0)
    model.with_name("positives.vec").write_bytes(header + b"".join(b"\0" + s.astype("<i2").tobytes() for s in samples))
    negatives = [entry["image"] for entry in job["train"] if not entry["boxes"]] + job["backgrounds"]
    model.with_name("negatives.txt").write_text("\n".join(negatives) + "\n")
    command = (
        f"-data . -vec positives.vec -bg negatives.txt -numPos {int(0.9 * len(samples))} -numNeg 3000 -numStages 15 "
        f"-featureType LBP -w {CASCADE_SIZE[0]} -h {CASCADE_SIZE[1]}"
    )
    with model.with_name("log.txt").open("w") as log:
        subprocess.run([job["traincascade"], *command.split()], cwd=model.parent, stdout=log, check=True)


def load_dlib_detector(job: dict, model: Path):
    detector = dlib.simple_object_detector(str(model))
    scoring_detector = dlib.fhog_object_detector(str(model))
    factors = INTERMEDIATE_SCALES if job["peer"] == "dlib-merged" else np.ones(1)

    def detect_windows(pixels: np.ndarray, threshold: float, factor: float = 1) -> np.ndarray:
        scale = job["enlargement"] * factor
        boxes, scores, _ = scoring_detector.run(cv2.resize(pixels, None, fx=scale, fy=scale), 0, threshold)
        rects = np.reshape([(box.left(), box.top(), box.width(), box.height()) for box in boxes], (-1, 4))
        return np.column_stack([rects / scale, scores])

    # dlib's boxes are whole cells, and so the wrong shape. Their median error on training images is taken out.
    errors = []
    for pixels, truth in build_dlib_training_set(job)[:30]:
        for box in detect_windows(pixels, 0)[:, :4] if truth else []:
            errors.append(min((np.subtract(truth, box) / np.tile(box[2:], 2)).tolist(), key=np.linalg.norm))
    median_error = np.median(errors, axis=0)

    def detect(pixels: np.ndarray) -> np.ndarray:
        if job["peer"] == "dlib-merged":
            detections = merge_detections(
                np.vstack([detect_windows(pixels, MERGE_THRESHOLD, factor) for factor in factors])
            )
        else:
            detections = detect_windows(pixels, -1)
        detections[:, :4] += median_error * np.tile(detections[:, 2:4], 2)
        return detections

    to_window = (job["window_area"] / (100 * 40)) ** 0.5
    return detect, lambda pixels: [
        detector(cv2.resize(pixels, None, fx=scale, fy=scale), 0) for scale in to_window * factors
    ]


def load_cascade_detector(job: dict, model: Path):
    cascade = cv2.CascadeClassifier(str(model))

    def detect(pixels: np.ndarray) -> list:
        boxes, neighbours = cascade.detectMultiScale2(pixels, 1.05, 1, minSize=(80, 32))
        return [[*box, count] for box, count in zip(boxes, neighbours, strict=True)]

    return detect, lambda pixels: cascade.detectMultiScale(pixels, 1.1, 3, minSize=(100, 40))


def read_image(path: str, colour: bool) -> np.ndarray:
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB if colour else cv2.IMREAD_GRAYSCALE)


def pad_image(pixels: np.ndarray, margin: int) -> np.ndarray:
    return cv2.copyMakeBorder(pixels, margin, margin, margin, margin, cv2.BORDER_REPLICATE)


def get_cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def main(directory: Path) -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    cv2.setNumThreads(1)
    job = json.loads((directory / "job.json").read_text())
    train, load_detector = (
        (train_cascade, load_cascade_detector) if job["peer"] == "traincascade" else (train_dlib, load_dlib_detector)
    )
    model, cost = directory / ("cascade.xml" if train is train_cascade else "model.svm"), directory / "seconds.txt"
    if not cost.exists():
        started = get_cpu_seconds()
        train(job, model)
        cost.write_text(str(get_cpu_seconds() - started))
    detect, scan = load_detector(job, model)
    detections = [
        {
            path: (
                np.reshape(detect(pad_image(read_image(path, job["colour"]), margin)), (-1, 5))
                - (margin, margin, 0, 0, 0)
            ).tolist()
            for path in job["test"]
        }
        for margin in PADDINGS
    ]
    timed, times = [read_image(path, job["colour"]) for path in job["timed"]], []
    for _ in range(5):
        started = time.process_time()
        for pixels in timed:
            scan(pixels)
        times.append((time.process_time() - started) / max(1, len(timed)))
    result = {"training_seconds": float(cost.read_text()), "scan_seconds": min(times), "detections": detections}
    (directory / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
