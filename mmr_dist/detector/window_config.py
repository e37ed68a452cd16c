"""Derive the window geometry and the minimum object size from the training boxes."""

import math
from dataclasses import dataclass

import numpy as np

from mmr_dist.core.geometry import compute_areas
from mmr_dist.detector.camera_augmentation import CameraAugmentation
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.detector.window import Window

_SMALL_WIDTH_PERCENTILE = 5
_MIN_SIZE_FACTOR = 0.8
_MIN_CELLS, _MIN_BOX_CELLS, _MAX_BOX_CELLS = 36, 4, 240
_MAX_UPSCALE = 2
# A crop has no context, so its window is inset by this many cells to allow for jitter.
_CROP_INSET = 0.5


@dataclass(frozen=True)
class WindowConfig:
    window: Window
    min_size: float  # the minimum object width, in pixels of the original images
    label: str | None
    shape_tolerance: float
    mirror: bool
    grey_fraction: float = 0.0  # of the positives and scanned images that are converted to greyscale
    camera_augmentation: CameraAugmentation | None = None

    def is_trainable(self, boxes: np.ndarray) -> np.ndarray:
        """Return a mask of the boxes within `shape_tolerance` of the window's aspect and not far below `min_size`."""
        large_enough = compute_anchors(boxes, self.window.aspect)[:, 2] >= 0.75 * self.min_size
        return large_enough & _matches_aspect(boxes, self.window.aspect, self.shape_tolerance)


def derive_window_config(boxes: np.ndarray, settings: DetectorSettings, *, crops: bool, colour: bool) -> WindowConfig:
    # method="lower" selects an observed aspect: interpolating between two modes would match neither.
    aspect = float(np.quantile(boxes[:, 2] / boxes[:, 3], 0.5, method="lower"))
    typical_boxes = boxes[_matches_aspect(boxes, aspect, settings.shape_tolerance)]
    small_width = float(np.percentile(compute_anchors(typical_boxes, aspect)[:, 2], _SMALL_WIDTH_PERCENTILE))

    min_cell, max_cell = (2, 4) if settings.channels == "gradients" else (1, 1)
    cells = min(settings.window_cells, max(_MIN_CELLS, small_width**2 / aspect / min_cell**2))
    box = np.sqrt([cells * aspect, cells / aspect])
    box = np.minimum(box * max(1, _MIN_BOX_CELLS / box.min()), _MAX_BOX_CELLS)
    min_size = min(_MIN_SIZE_FACTOR * small_width, settings.min_search_size or math.inf)
    cell = int(np.clip(round(min_size / box[0]), min_cell, max_cell))
    margin = -_CROP_INSET * settings.jitter if crops else settings.context
    window = Window(
        channels=settings.channels,
        colour=colour,
        cell=cell,
        columns=round(box[0] + 2 * margin),
        rows=round(box[1] + 2 * margin),
        box_columns=box[0],
        box_rows=box[1],
        scales_per_octave=settings.scales_per_octave,
        exact_every=min(settings.exact_every, settings.scales_per_octave),
        overhang=settings.overhang,
    )
    camera_ranges = settings.max_roll, settings.max_perspective, settings.degraded_fraction
    return WindowConfig(
        window,
        max(min_size, cell * window.box_columns / _MAX_UPSCALE),
        settings.label,
        settings.shape_tolerance,
        settings.mirror,
        colour * settings.grey_share,
        CameraAugmentation(*camera_ranges) if any(camera_ranges) else None,
    )


def compute_anchors(boxes: np.ndarray, aspect: float) -> np.ndarray:
    """Return boxes with the centres and areas of `boxes` and the aspect ratio `aspect`."""
    sizes = np.sqrt(np.outer(compute_areas(boxes), [aspect, 1 / aspect]))
    return np.hstack([boxes[:, :2] + (boxes[:, 2:] - sizes) / 2, sizes])


def _matches_aspect(boxes: np.ndarray, aspect: float, tolerance: float) -> np.ndarray:
    return np.abs(np.log(boxes[:, 2] / boxes[:, 3] / aspect)) <= np.log(tolerance)
