"""Dense descriptors: upright RootSIFT on unsigned orientations, optionally whitened.

All grid positions share one map of orientation histograms. Orientations are unsigned because the paint colour
inverts the contrast of edges.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import cv2
import numpy as np

from mmr_dist.core.accelerate import kernel, vector_kernel
from mmr_dist.core.crops import resize_image
from mmr_dist.make_model.framing import GRID_STEP

ORIENTATIONS = 6
CELLS = 4  # per axis, two grid steps apart
BORDER = CELLS - 1
RAW_DIMENSIONS = CELLS * CELLS * ORIENTATIONS
_WHITENED_DIMENSIONS = 64
_BAND_ROWS = 4

# Approximately logarithmic, so that gradients are nearly invariant to exposure.
TONE_CURVE = (((np.arange(256) + 2) / 257) ** 0.3).astype(np.float32)
CONTRAST_BLOCKS = (5, 5)
MIN_CONTRAST = 0.01 * GRID_STEP**2
TRIANGLE_KERNEL = np.array([0.25, 0.5, 0.25], np.float32)


@dataclass(frozen=True)
class DescriptorExtractor:
    size: tuple[int, int]  # of the frame: width, height
    masked_area: tuple[int, int, int, int]  # the plate mask in the frame: left, top, right, bottom; ends excluded
    mean: np.ndarray  # float32 (RAW_DIMENSIONS,)
    projection: np.ndarray  # float32 (RAW_DIMENSIONS, dimensions)

    @classmethod
    def from_frame(cls, size: tuple[int, int], masked_area: tuple[int, int, int, int]) -> Self:
        return cls(size, masked_area, np.zeros(RAW_DIMENSIONS, np.float32), np.eye(RAW_DIMENSIONS, dtype=np.float32))

    @property
    def grid(self) -> tuple[int, int]:
        """Columns and rows of positions."""
        return self.size[0] // GRID_STEP, self.size[1] // GRID_STEP

    def fit_whitening(self, crops: Sequence[np.ndarray]) -> Self:
        """Returns a copy with the PCA whitening of the descriptors of `crops`, which down-weights common structure."""
        sample = np.concatenate([_gather_descriptors(self._compute_cells(crop))[::5] for crop in crops])
        sample = sample[sample.any(axis=1)]
        if len(sample) < RAW_DIMENSIONS:
            return self
        variances, eigenvectors = np.linalg.eigh(np.cov(sample.T))
        variances, eigenvectors = (
            variances[::-1][:_WHITENED_DIMENSIONS],
            eigenvectors[:, ::-1][:, :_WHITENED_DIMENSIONS],
        )
        projection = np.ascontiguousarray(eigenvectors / np.sqrt(variances + 1e-5), np.float32)
        return replace(self, mean=sample.mean(axis=0, dtype=np.float64).astype(np.float32), projection=projection)

    def resize_and_mask(self, crop: np.ndarray) -> np.ndarray:
        """Resizes a grey crop to the frame and fills the masked area with mid-grey."""
        pixels = resize_image(crop, self.size)
        left, top, right, bottom = self.masked_area
        pixels[top:bottom, left:right] = 128
        return pixels

    def compute_dense_descriptors(self, crop: np.ndarray) -> np.ndarray:
        """(rows, columns, dimensions) float32 unit-length descriptors; zero where the gradient is zero."""
        cells, (columns, rows) = self._compute_cells(crop), self.grid
        projected = np.empty((rows * columns, self.projection.shape[1]), np.float32)
        # Row bands keep the raw descriptors in the CPU cache.
        for top in range(0, rows, _BAND_ROWS):
            raw = _gather_descriptors(cells[top : top + _BAND_ROWS + 2 * BORDER])
            np.matmul(raw, self.projection, out=projected[top * columns :][: len(raw)])
        _center_and_normalize(projected, self.mean @ self.projection)
        return projected.reshape(rows, columns, -1)

    def _compute_cells(self, crop: np.ndarray) -> np.ndarray:
        """The square roots of the orientation histogram around each position, with a border."""
        intensities = cv2.LUT(self.resize_and_mask(crop), TONE_CURVE)
        magnitude, angle = cv2.cartToPolar(
            cv2.Sobel(intensities, -1, 1, 0, ksize=1), cv2.Sobel(intensities, -1, 0, 1, ksize=1)
        )
        visible, visible_fraction = compute_visibility_mask(self.size, self.masked_area)
        histograms = _compute_histograms(magnitude * visible, angle)
        strength = histograms @ np.ones(ORIENTATIONS, np.float32)
        contrast = cv2.blur(strength, CONTRAST_BLOCKS) / (cv2.blur(visible_fraction, CONTRAST_BLOCKS) + 1e-3)
        histograms /= (contrast + MIN_CONTRAST)[..., None]
        # Masked and outside cells get the mean histogram: zeros would be a feature common to all classes.
        average = (
            np.ones(strength.size, np.float32) @ histograms.reshape(-1, ORIENTATIONS) / (visible_fraction.sum() + 1)
        )
        histograms += (1 - visible_fraction)[..., None] * average
        cells = cv2.sepFilter2D(histograms, -1, TRIANGLE_KERNEL, TRIANGLE_KERNEL)
        bordered = np.tile(average, (cells.shape[0] + 2 * BORDER, cells.shape[1] + 2 * BORDER, 1))
        bordered[BORDER:-BORDER, BORDER:-BORDER] = cells
        return np.sqrt(bordered)


def pool_blocks(dense: np.ndarray, stride: int) -> np.ndarray:
    """Sums (rows, columns, dimensions) descriptors over blocks of `stride` x `stride` positions."""
    row_starts, column_starts = (np.arange(0, length, stride) for length in dense.shape[:2])
    return np.add.reduceat(np.add.reduceat(dense, row_starts, axis=0), column_starts, axis=1)


@lru_cache(maxsize=16)
def compute_visibility_mask(
    size: tuple[int, int], masked_area: tuple[int, int, int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mask of pixels whose gradient is independent of `masked_area`, and its mean in each block."""
    left, top, right, bottom = masked_area
    visible = np.ones(size[::-1], np.float32)
    if right > left and bottom > top:
        visible[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = 0
    return visible, resize_image(visible, (size[0] // GRID_STEP, size[1] // GRID_STEP))


@kernel
def _compute_histograms(magnitude: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Gradient magnitude by orientation in each grid block, interpolated between the two nearest bins."""
    rows, columns = magnitude.shape[0] // GRID_STEP, magnitude.shape[1] // GRID_STEP
    histograms = np.zeros((rows, columns, ORIENTATIONS), np.float32)
    for y in range(rows * GRID_STEP):
        block_row = histograms[y // GRID_STEP]
        for x in range(columns * GRID_STEP):
            position = angle[y, x] * np.float32(ORIENTATIONS / np.pi)
            lower = np.uint32(position)
            upper_weight = magnitude[y, x] * (position - np.float32(lower))
            block_row[x // GRID_STEP, lower % np.uint32(ORIENTATIONS)] += magnitude[y, x] - upper_weight
            block_row[x // GRID_STEP, np.uint32(lower + 1) % np.uint32(ORIENTATIONS)] += upper_weight
    return histograms


@vector_kernel
def _gather_descriptors(cells: np.ndarray) -> np.ndarray:
    """Concatenates each position's 4 x 4 cells of a padded map into one unit-length row."""
    rows, columns = cells.shape[0] - 2 * BORDER, cells.shape[1] - 2 * BORDER
    raw = np.empty((rows * columns, RAW_DIMENSIONS), np.float32)
    for y in range(rows):
        for x in range(columns):
            descriptor = raw[y * columns + x]
            for cell_y in range(CELLS):
                for cell_x in range(CELLS):
                    for orientation in range(ORIENTATIONS):
                        value = cells[y + 2 * cell_y, x + 2 * cell_x, orientation]
                        descriptor[(cell_y * CELLS + cell_x) * ORIENTATIONS + orientation] = value
            squares = np.float32(1e-12)
            for index in range(RAW_DIMENSIONS):
                squares += descriptor[index] * descriptor[index]
            scale = np.float32(1) / np.sqrt(squares)
            for index in range(RAW_DIMENSIONS):
                descriptor[index] *= scale
    return raw


@vector_kernel
def _center_and_normalize(projected: np.ndarray, center: np.ndarray) -> None:
    for position in range(len(projected)):
        descriptor = projected[position]
        input_energy, centered_energy = np.float32(0), np.float32(1e-12)
        for index in range(len(center)):
            input_energy += descriptor[index] * descriptor[index]
            descriptor[index] -= center[index]
            centered_energy += descriptor[index] * descriptor[index]
        scale = np.float32(input_energy > 0) / np.sqrt(centered_energy)
        for index in range(len(center)):
            descriptor[index] *= scale
