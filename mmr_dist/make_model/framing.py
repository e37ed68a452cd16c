"""From an image and a box to the fixed frame in which fronts are compared."""

import math

import numpy as np

from mmr_dist.core.crops import Crop, crop_and_resize
from mmr_dist.core.results import Rect
from mmr_dist.make_model.settings import Proportions

GRID_STEP = 4  # pixels between the positions at which descriptors are computed
_FRAME_WIDTH = 320  # pixels; a car's details then span a few cells each
_AREA_RANGE = (40_000, 64_000)  # minimum and maximum pixel count
_MAX_ASPECT = 4.0
_ASPECTS_PER_OCTAVE = 3


def compute_frame_size(aspect: float) -> tuple[int, int]:
    """Returns the frame's (width, height) for an aspect ratio, quantized so that similar ratios share a size."""
    octaves = math.log2(min(max(aspect, 1 / _MAX_ASPECT), _MAX_ASPECT))
    aspect = 2 ** (round(octaves * _ASPECTS_PER_OCTAVE) / _ASPECTS_PER_OCTAVE)
    height = math.sqrt(min(max(_FRAME_WIDTH**2 / aspect, _AREA_RANGE[0]), _AREA_RANGE[1]) / aspect)
    return GRID_STEP * round(height * aspect / GRID_STEP), GRID_STEP * round(height / GRID_STEP)


def extract_front(grey: np.ndarray, region: Rect) -> Crop:
    """Crops `region` and resizes it to the frame size of its aspect ratio."""
    return crop_and_resize(grey, region, compute_frame_size(max(region.width, 1) / max(region.height, 1)))


def compute_front_region(plate: Rect, proportions: Proportions) -> Rect:
    centre_x, centre_y = plate.x + plate.width / 2, plate.y + plate.height / 2
    side, above, below = (
        plate.width * multiple for multiple in (proportions.side, proportions.above, proportions.below)
    )
    return Rect(centre_x - side, centre_y - above, 2 * side, above + below)


def grid_to_pixels(positions: np.ndarray) -> np.ndarray:
    """Converts grid positions to (x, y) pixel coordinates in the frame."""
    return (positions + 0.5) * GRID_STEP
