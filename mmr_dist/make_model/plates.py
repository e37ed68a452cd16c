"""Locates the plate in the training crops, so that its area can be masked in every crop."""

from collections.abc import Sequence

import cv2
import numpy as np

from mmr_dist.core.crops import resize_image
from mmr_dist.core.results import Rect
from mmr_dist.make_model.settings import Proportions

PLATE_ASPECT = 4.6  # a European plate
# Fractions of the plate's width and height, so that the mask covers the plate in slightly misaligned crops.
_MARGIN_X = 0.11
_MARGIN_Y = 0.25
_SEARCH_WIDTH = 160
_EDGE_BAND = 2
_MIN_INLIER_FRACTION = 0.5


def compute_plate_region(proportions: Proportions, plate_aspect: float = PLATE_ASPECT) -> Rect:
    """Returns the plate in fractions of the crop's size, the unit of every plate in this module."""
    width, height = 2 * proportions.side, proportions.above + proportions.below
    top = proportions.above - 0.5 / plate_aspect
    return Rect((proportions.side - 0.5) / width, top / height, 1 / width, 1 / plate_aspect / height)


def compute_proportions(plate: Rect, aspect: float) -> Proportions:
    """Returns the proportions that give crops of aspect ratio `aspect` with the plate at `plate`."""
    height, centre = 1 / (plate.width * aspect), plate.y + plate.height / 2
    side, above, below = np.clip([0.5 / plate.width, centre * height, (1 - centre) * height], (0.6, 0.2, 0), 10)
    return Proportions(side=side, above=above, below=below)


def find_median_plate(fronts: Sequence[np.ndarray]) -> Rect | None:
    """Returns the median bright rectangle near the vertical centre line, or None if under half are inliers."""
    candidates = np.array([_find_brightest_rectangle(front) for front in fronts])
    median = np.median(candidates, axis=0)
    centres = candidates[:, :2] + candidates[:, 2:] / 2
    is_inlier = (np.abs(centres - median[:2] - median[2:] / 2) < (0.1, max(median[3] / 2, 0.08))).all(axis=1)
    is_inlier &= np.abs(candidates[:, 2] - median[2]) < 0.25 * median[2]
    if is_inlier.mean() < _MIN_INLIER_FRACTION or not median[2]:
        return None
    return Rect(*np.median(candidates[is_inlier], axis=0).tolist())


def compute_masked_area(plate: Rect | None, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Returns the plate and a margin as (left, top, right, bottom) pixels, symmetric under a horizontal flip."""
    if plate is None:
        return 0, 0, 0, 0
    half_width = (0.5 + _MARGIN_X) * plate.width + abs(plate.x + plate.width / 2 - 0.5)
    margin = _MARGIN_Y * plate.height
    fractions = np.clip([0.5 - half_width, plate.y - margin, plate.y + plate.height + margin], 0, 1)
    left, top, bottom = np.rint(fractions * (size[0], size[1], size[1])).astype(int).tolist()
    return left, top, size[0] - left, bottom


def normalize_masked_area(area: tuple[int, int, int, int], size: tuple[int, int]) -> Rect | None:
    """Returns a result of `compute_masked_area` in fractions of `size`, or None if it is empty."""
    (width, height), (left, top, right, bottom) = size, area
    if right <= left or bottom <= top:
        return None
    return Rect(left / width, top / height, (right - left) / width, (bottom - top) / height)


def _find_brightest_rectangle(front: np.ndarray) -> Rect:
    """Returns the plate-shaped rectangle with the strongest inward brightness steps; empty if there is none."""
    columns, rows = _SEARCH_WIDTH, max(16, round(_SEARCH_WIDTH * front.shape[0] / front.shape[1]))
    intensities = np.sqrt(resize_image(front, (columns, rows)).astype(np.float32))
    step = np.repeat(np.array([-1, 1], np.float32), _EDGE_BAND)
    # Running sums of the step at each pixel's top and left edge.
    along_rows = np.cumsum(cv2.filter2D(intensities, -1, step[:, None], borderType=cv2.BORDER_REPLICATE), axis=1)
    along_columns = np.cumsum(cv2.filter2D(intensities, -1, step[None], borderType=cv2.BORDER_REPLICATE), axis=0)
    best, rectangle = 0.0, Rect(0, 0, 0, 0)
    for width in range(round(0.15 * columns), round(0.46 * columns), 2):
        left, right = round(0.4 * columns - width / 2), round(0.6 * columns - width / 2)
        horizontal_edges = (along_rows[:, left + width : right + width] - along_rows[:, left:right]) / width
        for height in np.unique(np.rint(width / np.geomspace(1.9, 5.6, 9)).astype(int)):
            top = round(0.3 * rows)
            if top + height >= rows:
                continue
            vertical_edges = (along_columns[top + height :] - along_columns[top:-height]) / height
            upper, lower = horizontal_edges[top:-height], -horizontal_edges[top + height :]
            edges = np.maximum(
                [upper, lower, vertical_edges[:, left:right], -vertical_edges[:, left + width : right + width]], 0
            )
            # Longer edges are less likely to be chance.
            scores = edges.prod(axis=0) * width**2
            y, x = np.unravel_index(scores.argmax(), scores.shape)
            if scores[y, x] > best:
                best = scores[y, x]
                rectangle = Rect((left + int(x)) / columns, (top + int(y)) / rows, width / columns, height / rows)
    return rectangle
