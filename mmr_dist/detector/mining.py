"""Negative windows from one image: random sampling and hard negative mining."""

from dataclasses import dataclass

import numpy as np

from mmr_dist.core.geometry import compute_areas, compute_centres, compute_intersections, compute_iou
from mmr_dist.detector.annotated_image import AnnotatedImage
from mmr_dist.detector.cascade import Cascade
from mmr_dist.detector.pyramid import PyramidLevel, build_pyramid
from mmr_dist.detector.window import Window
from mmr_dist.detector.window_config import compute_anchors

# A window below this IoU with every object is a negative. Partial objects as negatives improve localization.
_MAX_NEGATIVE_IOU = 0.35
_MAX_IGNORED_FRACTION = 0.3
_MAX_UNLABELLED_IOU, _MIN_PART_FRACTION = 0.1, 0.65
# Mined windows stay below this IoU with each other, so that one image region contributes only a few.
_MAX_MUTUAL_IOU = 0.5
_MAX_CANDIDATES = 4000


@dataclass(frozen=True)
class NegativeWindows:
    feature_maps: np.ndarray  # (n, channels, rows, columns)
    priorities: np.ndarray  # (n,) float32: the cascade's score, or a random number; the highest are kept


def sample_random_negatives(
    image: AnnotatedImage, window: Window, count: int, rng: np.random.Generator
) -> NegativeWindows | None:
    """Sample up to `count` windows from all pyramid levels, including windows centred on labelled boxes."""
    levels = list(build_pyramid(image.pixels, window, image.min_size))
    if not levels:
        return None
    shapes = np.array([level.feature_map.shape[1:] for level in levels]) - (window.rows - 1, window.columns - 1)
    sizes = shapes.prod(axis=1)
    # Uniform sampling over all windows would under-represent the coarse levels.
    fractions = np.sqrt(sizes) / np.sqrt(sizes).sum()
    sampled = []
    for index, (shape, size, fraction) in enumerate(zip(shapes, sizes, fractions, strict=True)):
        positions = rng.choice(size, min(size, int(3 * count * fraction + rng.random())), replace=False)
        sampled.append(np.column_stack([np.full(len(positions), index), *np.divmod(positions, shape[1])]))
    centred = np.vstack([_find_centred_windows(image, window, index, level) for index, level in enumerate(levels)])
    locations = np.vstack([rng.permutation(centred)[: (count + 3) // 4], rng.permutation(np.vstack(sampled))])
    locations = locations[_is_valid_negative(_compute_window_boxes(levels, locations, window), image, window)][:count]
    return _extract_windows(levels, locations, rng.random(len(locations)), window)


def mine_hard_negatives(
    image: AnnotatedImage, window: Window, count: int, cascade: Cascade, unlabelled_threshold: float
) -> NegativeWindows | None:
    """Return up to `count` of the highest-scoring false positives.

    Unless `image.fully_labelled`, windows above `unlabelled_threshold` are skipped as probable unlabelled objects.
    """
    levels = list(build_pyramid(image.pixels, window, image.min_size))
    if not levels:
        return None
    hits = [cascade.scan(level.feature_map, window) for level in levels]
    locations = np.vstack([np.column_stack([np.full(len(hit[0]), index), *hit[:2]]) for index, hit in enumerate(hits)])
    scores = np.hstack([hit[2] for hit in hits])
    order = np.argsort(-scores, kind="stable")[: _MAX_CANDIDATES + 4 * count]
    locations, scores = locations[order], scores[order]
    boxes = _compute_window_boxes(levels, locations, window)
    remaining = np.flatnonzero(_is_valid_negative(boxes, image, window))
    selected: list[int] = []
    while len(remaining) and len(selected) < count:
        best = boxes[remaining[:1]]
        iou = compute_iou(best, boxes[remaining])[0]
        if scores[remaining[0]] > unlabelled_threshold and may_be_unlabelled(best, image).item():
            remaining = remaining[iou < _MAX_NEGATIVE_IOU]
        else:
            selected.append(remaining[0])
            remaining = remaining[iou < _MAX_MUTUAL_IOU]
    return _extract_windows(levels, locations[selected], scores[selected], window)


def may_be_unlabelled(boxes: np.ndarray, image: AnnotatedImage) -> np.ndarray:
    """Return a mask of the boxes that could be objects without a label: neither on a labelled box nor a part of one."""
    labelled = np.vstack([image.objects, image.other_class_boxes])
    is_part = compute_intersections(boxes, labelled) > _MIN_PART_FRACTION * compute_areas(boxes)[:, None]
    return ~(is_part | (compute_iou(boxes, labelled) > _MAX_UNLABELLED_IOU)).any(axis=1) & (not image.fully_labelled)


def is_in_ignored_region(boxes: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    return (compute_intersections(boxes, ignored) > _MAX_IGNORED_FRACTION * compute_areas(boxes)[:, None]).any(axis=1)


def _is_valid_negative(boxes: np.ndarray, image: AnnotatedImage, window: Window) -> np.ndarray:
    objects = np.vstack([image.objects, compute_anchors(image.objects, window.aspect)])
    return (compute_iou(boxes, objects) < _MAX_NEGATIVE_IOU).all(axis=1) & ~is_in_ignored_region(boxes, image.ignored)


def _find_centred_windows(image: AnnotatedImage, window: Window, index: int, level: PyramidLevel) -> np.ndarray:
    """Return the locations on `level` of windows centred on labelled boxes of a similar size."""
    boxes = np.vstack([image.other_class_boxes, image.objects])
    ratio = compute_areas(boxes) / (window.box_columns * window.box_rows * level.step[0] * level.step[1])
    is_similar_size = np.abs(np.log(ratio)) < np.where(
        np.arange(len(boxes)) < len(image.other_class_boxes), np.log(1.5), np.log(4)
    )
    corners = np.rint(
        (compute_centres(boxes[is_similar_size]) - level.origin) / level.step - (window.columns / 2, window.rows / 2)
    )
    last = np.subtract(level.feature_map.shape[1:], (window.rows, window.columns))
    return np.column_stack([np.full(len(corners), index), np.clip(corners[:, ::-1], 0, last)]).astype(int)


def _compute_window_boxes(levels: list[PyramidLevel], locations: np.ndarray, window: Window) -> np.ndarray:
    """Each row of `locations` is (level index, row, column)."""
    boxes = np.empty((len(locations), 4))
    for index in np.unique(locations[:, 0]):
        on_level = locations[:, 0] == index
        boxes[on_level] = levels[index].compute_boxes(locations[on_level, 1], locations[on_level, 2], window)
    return boxes


def _extract_windows(
    levels: list[PyramidLevel], locations: np.ndarray, scores: np.ndarray, window: Window
) -> NegativeWindows | None:
    feature_maps = [
        levels[index].feature_map[:, y : y + window.rows, x : x + window.columns] for index, y, x in locations.tolist()
    ]
    return NegativeWindows(np.stack(feature_maps), scores.astype(np.float32)) if feature_maps else None
