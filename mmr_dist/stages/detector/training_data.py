"""The detector's view of a training set: the window configuration, the objects and the validation split."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.geometry import compute_areas
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.results import Rect
from mmr_dist.data.splits import assign_folds
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.detector.window_config import WindowConfig, compute_anchors, derive_window_config
from mmr_dist.ingest.image_refs import ImageRef, TrainingSet
from mmr_dist.stages.detector.crop_extractor import has_colour
from mmr_dist.stages.detector.labels import get_object_boxes
from mmr_dist.stages.detector.positives import LabelledObject
from mmr_dist.stages.detector.sources import ScanInput, build_scan_inputs, sample_within_budget

_FOLDS = 5
_MIN_VISIBLE_FRACTION = 0.5
_BORDER_PIXELS = 1.5
_MIN_COLOUR_FRACTION = 0.2  # of the objects


@dataclass(frozen=True)
class DetectorTrainingData:
    data: TrainingSet
    seed: int
    config: WindowConfig
    objects: list[LabelledObject]
    unusable: list[tuple[ImageRef, np.ndarray]]
    held_out: np.ndarray  # one bool per image
    backgrounds_held_out: np.ndarray
    clip: bool  # see `model.DetectorParameters`
    median_width: float  # of the objects' boxes, at the window's aspect

    @classmethod
    def from_training_set(cls, data: TrainingSet, settings: DetectorSettings, seed: int) -> Self:
        if not data.backgrounds and all(image.sample.crop == "positive" for image in data.images):
            raise InputError("There are no negatives to learn from. Put crops in negatives/, or give --backgrounds.")
        boxes_per_image = [get_object_boxes(image, settings.label) for image in data.images]
        boxes, image_indices = (
            np.vstack(boxes_per_image),
            np.repeat(np.arange(len(boxes_per_image)), list(map(len, boxes_per_image))),
        )
        image_sizes = np.array([(image.width, image.height) for image in data.images])[image_indices]
        inside = np.minimum(boxes[:, :2] + boxes[:, 2:], image_sizes) - np.maximum(boxes[:, :2], 0)
        usable = np.maximum(inside, 0).prod(axis=1) >= _MIN_VISIBLE_FRACTION * compute_areas(boxes)
        if usable.any():
            colour = settings.colour and _has_colour(data, image_indices[usable])
            config = derive_window_config(boxes[usable], settings, crops=data.layout == "crops", colour=colour)
            usable &= config.is_trainable(boxes)
        if not usable.any():
            raise InputError(
                "No object is left to learn from: each lies outside its image, is only a few pixels large, or is in "
                "a file that cannot be read. Run `mmr check` on the data."
            )
        held_out = _select_validation_fold(
            data.groups, np.isin(np.arange(len(boxes_per_image)), image_indices[usable]), seed
        )
        objects = [
            LabelledObject(data.images[image_index], Rect(*box), bool(held_out[image_index]))
            for image_index, box in zip(image_indices[usable], boxes[usable].tolist(), strict=True)
        ]
        unusable = [
            (data.images[image_index], box)
            for image_index, box in zip(image_indices[~usable], boxes[~usable], strict=True)
        ]
        clip = data.layout == "boxes" and _are_boxes_clipped(boxes, image_sizes)
        backgrounds_held_out = _select_validation_fold(
            data.background_groups, np.ones(len(data.backgrounds), bool), seed
        )
        backgrounds_held_out &= held_out.any()
        median_width = float(np.median(compute_anchors(boxes[usable], config.window.aspect)[:, 2]))
        return cls(data, seed, config, objects, unusable, held_out, backgrounds_held_out, clip, median_width)

    @property
    def has_validation_split(self) -> bool:
        return bool(self.held_out.any())

    def sample_sources(self, seed_tag: str, budget: float, splits: tuple[bool, ...] = (False, True)) -> list[ScanInput]:
        """Sample images totalling about `budget` windows from `splits`: False is training, True is validation."""
        rng = create_rng(self.seed, "sources", seed_tag)
        sources_per_split = []
        for split in splits:
            images = [self.data.images[index] for index in np.flatnonzero(self.held_out == split)]
            backgrounds = [self.data.backgrounds[index] for index in np.flatnonzero(self.backgrounds_held_out == split)]
            sources_per_split.append(build_scan_inputs(images, backgrounds, split, self.config, rng))
        total = sum(map(len, sources_per_split))
        return [
            source
            for split in sources_per_split
            for source in sample_within_budget(split, self.config, budget * len(split) / total, rng)
        ]


def _are_boxes_clipped(boxes: np.ndarray, image_sizes: np.ndarray) -> bool:
    """Return whether more annotations end at the image border than cross it."""
    outside = np.hstack([-boxes[:, :2], boxes[:, :2] + boxes[:, 2:] - image_sizes]).max(axis=1)
    return bool(np.sum(np.abs(outside) <= _BORDER_PIXELS) > np.sum(outside > _BORDER_PIXELS))


def _has_colour(data: TrainingSet, image_indices: np.ndarray) -> bool:
    """Require colour in both objects and backgrounds, or the presence of colour alone would separate the classes."""
    colour_fraction = np.mean([has_colour(data.images[image_index]) for image_index in image_indices])
    colour_background_count = sum(
        has_colour(p) for p in (*data.images, *data.backgrounds) if p.sample.crop != "positive"
    )
    return bool(
        colour_fraction >= _MIN_COLOUR_FRACTION and colour_background_count >= max(1, min(20, 0.1 * len(image_indices)))
    )


def _select_validation_fold(groups: np.ndarray, counted: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of the fold nearest 1 / _FOLDS of the `counted` images; all False if none has at most half."""
    if not counted.any():
        return counted
    fold_indices = assign_folds(groups, counted, _FOLDS, seed)
    fractions = np.bincount(fold_indices, counted) / counted.sum()
    distance = np.where((fractions > 0) & (fractions <= 0.5), np.abs(fractions - 1 / _FOLDS), np.inf)
    return (fold_indices == distance.argmin()) & np.isfinite(distance.min())
