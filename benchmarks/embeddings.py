"""The embedding classifier beside a frozen SigLIP in PyTorch with logistic regression: accuracy, open set and speed.

    python -m benchmarks.embeddings DATA PEER_PYTHON [--peer-model DIR] [--labels REGEX] [--workers N] [--speed BUNDLE]

DATA holds train/boxes.csv and test/boxes.csv. PEER_PYTHON has torch, transformers and pillow. `--speed` only times an
existing bundle's predictions.
"""

import argparse
import csv
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import mmr_dist
from benchmarks.measure import run_mmr
from mmr_dist.core.results import Rect
from mmr_dist.data.images import read_image
from mmr_dist.make_model.model import ClassScores, MakeModelRecogniser

PEER_ALPHA = 0.01  # the L2 penalty, for embeddings of unit length
LEFT_OUT_STEP = 5
KNOWN_ACCEPTANCE_RATE = 0.9
SPEED_CROP_COUNT = 40


@dataclass(frozen=True)
class LabelledBox:
    path: Path
    rect: Rect
    label: str


class PeerBackbone:
    def __init__(self, python: str, model: str) -> None:
        command = [python, Path(__file__).with_name("embeddings_peer.py"), model]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.process.stdout.readline()  # the model is loaded

    def get_cpu_seconds(self) -> float:
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    def embed_boxes(self, boxes: Sequence[LabelledBox], thread_count: int = 1) -> np.ndarray:
        request = {"threads": thread_count, "crops": [(str(box.path), box.rect) for box in boxes]}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return np.array(json.loads(self.process.stdout.readline()))


def read_boxes(directory: Path, label_pattern: str) -> list[LabelledBox]:
    with (directory / "boxes.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if re.search(label_pattern, row["label"])]
    return [
        LabelledBox((directory / row["image"]).resolve(), Rect(*(float(row[k]) for k in Rect._fields)), row["label"])
        for row in rows
    ]


def train_bundle(boxes: Sequence[LabelledBox], directory: Path, worker_count: int, title: str) -> MakeModelRecogniser:
    data = directory / "data"
    data.mkdir(exist_ok=True)
    with (data / "boxes.csv").open("w", newline="") as file:
        rows = [(box.path, *box.rect, box.label) for box in boxes]
        csv.writer(file).writerows([("image", *Rect._fields, "label"), *rows])
    usage = run_mmr("train", "make-model", data, "--name", "cars", "--home", directory, "--workers", worker_count)
    print(f"mmr train, {title}: {usage.wall_seconds:.0f} s, {usage.cpu_seconds:.0f} CPU s")
    return mmr_dist.load("cars", home=directory).model


def score_box(model: MakeModelRecogniser, box: LabelledBox) -> ClassScores:
    return model.score_regions(read_image(box.path), [box.rect])[0]


def compare_speed(model: MakeModelRecogniser, peer: PeerBackbone, boxes: Sequence[LabelledBox]) -> None:
    """Alternates between the two on every crop, so that a change in the machine's speed affects both."""
    score_box(model, boxes[0])
    peer.embed_boxes(boxes[:1])
    own_start, peer_start = time.process_time(), peer.get_cpu_seconds()
    for box in boxes:
        score_box(model, box)
        peer.embed_boxes([box])
    own, other = time.process_time() - own_start, peer.get_cpu_seconds() - peer_start
    print(f"CPU ms per crop: {1e3 * own / len(boxes):.0f}, peer {1e3 * other / len(boxes):.0f} ({other / own:.2f}x)")


def print_open_set_metrics(title: str, scores: np.ndarray, is_known: np.ndarray) -> None:
    miss_rate = np.mean(scores[~is_known] >= np.quantile(scores[is_known], 1 - KNOWN_ACCEPTANCE_RATE))
    print(f"left-out models accepted, {title}: {miss_rate:.1%} (AUROC {roc_auc_score(is_known, scores):.3f})")


def compare_training(peer: PeerBackbone, train: list[LabelledBox], test: list[LabelledBox], worker_count: int) -> None:
    labels, expected = (np.array([box.label for box in boxes]) for boxes in (train, test))
    known_labels = np.delete(np.unique(labels), np.s_[::LEFT_OUT_STEP])
    is_trained, is_known = np.isin(labels, known_labels), np.isin(expected, known_labels)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        model = train_bundle(train, directory, worker_count, "empty store")
        edited = [replace(train[0], label=str(labels[labels != labels[0]][0])), *train[1:]]
        train_bundle(edited, directory, worker_count, "one label edited")
        known_boxes = [box for box in train if box.label in known_labels]
        open_set_model = train_bundle(known_boxes, directory, worker_count, "a fifth of the models left out")

    wall_start, cpu_start = time.perf_counter(), time.process_time() + peer.get_cpu_seconds()
    train_embeddings = peer.embed_boxes(train, worker_count)
    peer_classifier = LogisticRegression(alpha=PEER_ALPHA, max_iter=500).fit(train_embeddings, labels)
    cpu_seconds = time.process_time() + peer.get_cpu_seconds() - cpu_start
    print(f"peer's extraction and fit: {time.perf_counter() - wall_start:.0f} s, {cpu_seconds:.0f} CPU s")
    compare_speed(model, peer, test[:SPEED_CROP_COUNT])

    test_embeddings, scores = peer.embed_boxes(test, worker_count), [score_box(model, box) for box in test]
    is_right = np.array([model.labels[row.raw_scores.argmax()] for row in scores]) == expected
    is_named = np.array([row.is_known for row in scores])
    print(f"top-1 {is_right.mean():.1%}, peer {peer_classifier.score(test_embeddings, expected):.1%}")
    print(f"right {np.mean(is_right & is_named):.1%}, wrong {np.mean(~is_right & is_named):.1%}")

    print_open_set_metrics("mmr", np.array([score_box(open_set_model, box).open_set_score for box in test]), is_known)
    peer_classifier.fit(train_embeddings[is_trained], labels[is_trained])
    print_open_set_metrics("peer by probability", peer_classifier.predict_proba(test_embeddings).max(axis=1), is_known)
    print_open_set_metrics("peer by logit", peer_classifier.decision_function(test_embeddings).max(axis=1), is_known)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("peer_python")
    parser.add_argument("--peer-model", default="google/siglip-base-patch16-224")
    parser.add_argument("--labels", default="", help="use only the labels that match")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--speed", metavar="BUNDLE")
    arguments = parser.parse_args()
    train, test = (read_boxes(arguments.data / split, arguments.labels) for split in ("train", "test"))
    peer = PeerBackbone(arguments.peer_python, arguments.peer_model)
    with peer.process, threadpool_limits(1):
        if arguments.speed:
            compare_speed(mmr_dist.load(arguments.speed).model, peer, test[:SPEED_CROP_COUNT])
        else:
            compare_training(peer, train, test, arguments.workers)


if __name__ == "__main__":
    main()
