"""Prediction beside OpenCV's SIFT with a brute-force matcher, and the cost of `mmr train` on an empty store.

python -m benchmarks.make_model_speed DATA          trains on DATA/train and predicts DATA/test
python -m benchmarks.make_model_speed DATA --draw   first draws 250 models x 40 fronts into DATA; no peer is run
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

import mmr_dist
from benchmarks.measure import run_mmr
from mmr_dist.data.demo.datasets import write_fronts
from mmr_dist.data.images import convert_to_grey, read_image
from mmr_dist.data.reading import read_dataset

PEER_CROPS = 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draw", action="store_true")
    arguments = parser.parse_args()
    if arguments.draw:
        write_fronts(arguments.data / "train", 250, 40)
        write_fronts(arguments.data / "test", 250, 1, seed=1)
    test = read_dataset(arguments.data / "test").samples
    crops = [read_image(sample.uri) for sample in test]
    with tempfile.TemporaryDirectory() as home:
        command = ("train", "make-model", arguments.data / "train", "--name", "timed", "--workers", 2)
        usage = run_mmr(*command, "--home", home, "--json")
        print(f"mmr train: {usage}")
        model = mmr_dist.load(json.loads(usage.stdout)["path"])
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        ours = measure_milliseconds(model.predict, crops)
        print(f"predict, {len(model.labels)} models: {ours:.1f} ms a crop")
        if not arguments.draw:
            peer = measure_milliseconds(
                create_sift_baseline(arguments.data / "train"), crops[:: -(-len(crops) // PEER_CROPS)]
            )
            print(f"SIFT and BFMatcher on all keypoints: {peer:.0f} ms a crop, {peer / ours:.0f} times as long")


def measure_milliseconds(predict: Callable[[np.ndarray], object], crops: list[np.ndarray]) -> float:
    """The median CPU time of one call, after one to warm up."""
    predict(crops[0])
    times = []
    for crop in crops:
        started = time.process_time()
        predict(crop)
        times.append(time.process_time() - started)
    return 1000 * float(np.median(times))


def create_sift_baseline(directory: Path) -> Callable[[np.ndarray], object]:
    """OpenCV's defaults: each of a crop's keypoints votes for the model of its nearest training keypoint."""
    sift, matcher = cv2.SIFT.create(), cv2.BFMatcher(cv2.NORM_L2)

    def compute_descriptors(rgb: np.ndarray) -> np.ndarray:
        descriptors = sift.detectAndCompute(convert_to_grey(rgb), None)[1]
        return np.zeros((0, 128), np.float32) if descriptors is None else descriptors

    samples = read_dataset(directory).samples
    image_descriptors = [compute_descriptors(read_image(sample.uri)) for sample in samples]
    labels = np.unique([sample.label for sample in samples], return_inverse=True)[1]
    known, class_indices = np.concatenate(image_descriptors), np.repeat(labels, list(map(len, image_descriptors)))

    def predict(rgb: np.ndarray) -> object:
        nearest = [match.trainIdx for match in matcher.match(compute_descriptors(rgb), known)]
        return np.bincount(class_indices[nearest], minlength=1).argmax()

    return predict


if __name__ == "__main__":
    main()
