"""An ONNX export in ONNX Runtime against `predict`: agreement, and CPU time on one thread. Needs Node.js.

python -m benchmarks.onnx_export BUNDLE IMAGES [--count N] [--component detector|make_model] [--distort]
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mean, median

import cv2
import numpy as np

from benchmarks.make_model_data import darken_image, keystone_image, roll_image
from benchmarks.onnx_runtime.runner import install_runtime, run_graph
from mmr_dist.bundle.export import export_onnx
from mmr_dist.bundle.references import resolve_bundle
from mmr_dist.bundle.registry import Registry
from mmr_dist.core.results import Prediction
from mmr_dist.data.files import find_images
from mmr_dist.data.images import convert_to_grey, read_image
from mmr_dist.inference.cpu import limit_library_threads

_DISTORTIONS = (roll_image, keystone_image, darken_image, lambda grey, rng: cv2.blur(grey, (15, 1)))


def compare_classification(labels: Sequence[str], objects: list[Prediction], output: dict) -> tuple[bool, float]:
    """Return whether the label agrees, and the largest score difference."""
    (prediction,), scores = objects, dict(zip(labels, output["scores"], strict=True))
    is_same = prediction.label == (None if output["unknown"][0] else labels[output["label_index"][0]])
    return is_same, max(abs(scores[entry.label] - entry.score) for entry in prediction.ranking or ())


def compare_detections(objects: list[Prediction], output: dict) -> tuple[bool, float]:
    """Return whether the boxes agree to a pixel, and the largest score difference."""
    if len(objects) != len(output["scores"]):
        return False, 0.0
    is_same = np.allclose(np.ravel([detection.box for detection in objects]), output["boxes"], rtol=0, atol=1)
    return is_same, np.abs(np.subtract([detection.score for detection in objects], output["scores"])).max(initial=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("images")
    parser.add_argument("--count", type=int, default=2000, help="the maximum number of images, evenly spaced")
    parser.add_argument("--component", choices=["detector", "make_model"], help="compare this part of a vehicle bundle")
    parser.add_argument("--distort", action="store_true", help="roll, keystone, darken and blur the images in turn")
    arguments = parser.parse_args()
    bundle, paths = resolve_bundle(arguments.bundle).load(), find_images(arguments.images)
    model = getattr(bundle.model, arguments.component) if arguments.component else bundle.model
    limit_library_threads()
    bundle.warm_up()
    images, boxes, predictions, seconds = [], [], [], []
    for index in np.linspace(0, len(paths) - 1, min(arguments.count, len(paths))).astype(int):
        rgb = read_image(paths[index])
        if arguments.distort:
            distort = _DISTORTIONS[index % len(_DISTORTIONS)]
            rgb = np.dstack([distort(convert_to_grey(rgb), np.random.default_rng(index))] * 3)
        for box in [car.box for car in model.detector.predict(rgb)] if model.kind == "vehicle" else [None]:
            started = time.process_time()
            predictions.append(model.decision_rule(model.score_crops(rgb, [box]), [box]) if box else model.predict(rgb))
            seconds.append(time.process_time() - started)
            images.append(rgb)
            boxes += [box] if box else []
    with tempfile.TemporaryDirectory() as directory:
        export_onnx(Registry(directory).publish("model", model), str(model_path := Path(directory, "model.onnx")))
        megabytes = model_path.stat().st_size / 1e6
        outputs = run_graph(install_runtime(Path(directory)), model_path, images, boxes)
    compare = compare_detections if model.kind == "detector" else partial(compare_classification, model.labels)
    is_same, differences = np.array(list(map(compare, predictions, outputs, strict=True))).T
    print(f"{megabytes:.1f} MB; the same result on {is_same.sum():.0f} of {len(predictions)}")
    print(f"largest score difference {max(differences):.4f}; above 0.02 on {np.greater(differences, 0.02).sum()}")
    runtime_seconds = [output["cpu_seconds"] for output in outputs]
    for statistic in (median, mean):
        runtime_ms, predict_ms = statistic(runtime_seconds) * 1e3, statistic(seconds) * 1e3
        print(f"{statistic.__name__} CPU time: ONNX Runtime {runtime_ms:.2f} ms, mmr_dist {predict_ms:.2f} ms")


if __name__ == "__main__":
    main()
