"""Shared by the make-model benchmarks: a temporary run, the test crops and their perturbations."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from mmr_dist.cluster.runner import TaskRunner, open_local_runner
from mmr_dist.core.crops import get_image_rect
from mmr_dist.data.dataset import Dataset
from mmr_dist.data.images import convert_to_grey, read_image
from mmr_dist.data.reading import read_dataset, read_images
from mmr_dist.ingest.image_refs import TrainingSet
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.make_model.one_vs_rest import NO_FOLD
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.stages.make_model.crops import list_crops
from mmr_dist.stages.make_model.fit import create_extractors
from mmr_dist.stages.make_model.keypoint_training import KeypointFit, fit_keypoints


def create_parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("data", type=Path, help="holds train/ and test/, each with a directory for every model")
    arguments.add_argument("--backgrounds", type=Path, help="photos with no car")
    arguments.add_argument("--doubtful", nargs="*", default=[], help="parts of the names of test images to leave out")
    return arguments


@contextmanager
def open_temporary_run() -> Iterator[TaskRunner]:
    with tempfile.TemporaryDirectory() as home, open_local_runner(home, workers=2) as run:
        yield run


def ingest_dataset(run: TaskRunner, dataset: Dataset, backgrounds: Path | None = None) -> TrainingSet:
    return ingest_training_sets(
        run, dataset, read_images(backgrounds) if backgrounds else None, create_extractors(MakeModelSettings())
    )[0]


def fit_without_folds(run: TaskRunner, settings: MakeModelSettings, data: TrainingSet) -> KeypointFit:
    """Fits the keypoints that training would publish, without the calibration folds."""
    return fit_keypoints(run, settings, dict.fromkeys(list_crops(data), NO_FOLD), data.backgrounds)


@dataclass(frozen=True)
class EvaluationCrops:
    greys: list[np.ndarray]
    labels: np.ndarray
    trusted: np.ndarray

    @classmethod
    def read(cls, directory: Path, doubtful: list[str]) -> Self:
        samples = read_dataset(directory).samples
        trusted = [not any(part in sample.name for part in doubtful) for sample in samples]
        greys = [convert_to_grey(read_image(sample.uri)) for sample in samples]
        return cls(greys, np.array([sample.label for sample in samples]), np.array(trusted))

    def apply_transform(self, transform: Callable[[np.ndarray, np.random.Generator], np.ndarray]) -> Self:
        rng = np.random.default_rng(0)
        return replace(self, greys=[transform(grey, rng) for grey in self.greys])

    def find_errors(self, keypoint_fit: KeypointFit) -> np.ndarray:
        classifier = keypoint_fit.load_classifier()
        best = [classifier.score_classes(grey, get_image_rect(grey))[0].argmax() for grey in self.greys]
        return np.array(keypoint_fit.labels)[best] != self.labels

    def compute_top_1(self, wrong: np.ndarray) -> float:
        return 100 * (1 - wrong[self.trusted].mean())


def jitter_geometry(grey: np.ndarray, rng: np.random.Generator, degrees: float = 0) -> np.ndarray:
    """Translates and scales by up to 5%, and rotates by up to `degrees`."""
    size = np.array(grey.shape[::-1])
    matrix = cv2.getRotationMatrix2D(tuple(size / 2), rng.uniform(-degrees, degrees), rng.uniform(0.95, 1.05))
    matrix[:, 2] += size * rng.uniform(-0.05, 0.05, 2)
    return cv2.warpAffine(grey, matrix, tuple(size), borderMode=cv2.BORDER_REPLICATE)


def roll_image(grey: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotates by 15 degrees to either side."""
    size = np.array(grey.shape[::-1])
    matrix = cv2.getRotationMatrix2D(tuple(size / 2), rng.choice([-15, 15]), 1)
    return cv2.warpAffine(grey, matrix, tuple(size), borderMode=cv2.BORDER_REPLICATE)


def keystone_image(grey: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shortens the left or the right side by a quarter."""
    height, width = grey.shape
    corners = np.array([[0, 0], [0, height], [width, 0], [width, height]], np.float32)
    shortened = corners.copy()
    shortened[[[0, 1], [2, 3]][rng.integers(2)], 1] = height / 8, height * 7 / 8
    matrix = cv2.getPerspectiveTransform(corners, shortened)
    return cv2.warpPerspective(grey, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


def darken_image(grey: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scales the exposure to a fifth, and adds sensor noise."""
    return np.clip(np.rint(grey / 5 + rng.normal(0, 1.5, grey.shape)), 0, 255).astype(np.uint8)


def repaint_plate(grey: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Paints a light or dark plate with a random registration, where the default proportions put it."""
    painted, (height, width) = grey.copy(), grey.shape
    background, foreground = [(240, 10), (190, 10), (20, 230)][rng.integers(3)]
    cv2.rectangle(
        painted, (int(0.32 * width), int(0.535 * height)), (int(0.68 * width), int(0.74 * height)), background, -1
    )
    text = "".join(rng.choice(list("ABCDEFHKLNPRSTUVXYZ0123456789"), 7))
    cv2.putText(
        painted, text, (int(0.335 * width), int(0.7 * height)), cv2.FONT_HERSHEY_SIMPLEX, width / 440, foreground, 2
    )
    return painted
