"""Plate augmentation for detector training, so that the detector cannot overfit one data set's plates or masks."""

from dataclasses import dataclass

import numpy as np

from mmr_dist.core.plate_rendering import draw_plate
from mmr_dist.core.results import Rect

_UNCHANGED_FRACTION, _NO_PLATE_FRACTION = 0.15, 0.2


@dataclass(frozen=True)
class PlateAugmenter:
    area: Rect  # the plate region, in fractions of the front's box

    def __call__(self, patch: np.ndarray, front: Rect, rng: np.random.Generator) -> np.ndarray:
        """Return a copy of a grey or RGB patch with the plate erased, and usually replaced by a synthetic one."""
        (top, bottom), (left, right) = self._compute_bounds(front, patch.shape)
        if rng.random() < _UNCHANGED_FRACTION or min(bottom - top, right - left) < 1:
            return patch
        augmented = patch.copy()
        above, below = patch[max(top - 1, 0), left:right], patch[min(bottom, len(patch) - 1), left:right]
        area = np.linspace(above, below, bottom - top, dtype=np.float32)
        if rng.random() >= _NO_PLATE_FRACTION:
            intensities, alpha = draw_plate((right - left, bottom - top), rng)
            if patch.ndim == 3:
                intensities, alpha = intensities[..., None] * rng.uniform(0.6, 1, 3), alpha[..., None]
            area = area * (1 - alpha) + intensities
        augmented[top:bottom, left:right] = np.rint(area)
        return augmented

    def _compute_bounds(self, front: Rect, shape: tuple[int, ...]) -> np.ndarray:
        """Return row and column bounds. The patch may be mirrored, so the area is made symmetrical."""
        x, y, width, height = self.area
        inset = min(x, 1 - x - width)
        rows = front.y + front.height * np.array([y, y + height])
        columns = front.x + front.width * np.array([inset, 1 - inset])
        return np.rint([np.clip(rows, 0, shape[0]), np.clip(columns, 0, shape[1])]).astype(int)
