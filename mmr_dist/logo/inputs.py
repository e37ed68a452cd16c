"""Extractors of the image matrices that 2DPCA projects.

Bundles refer to an extractor by name, so its output must never change: an improvement gets a new name.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mmr_dist.logo.orientations import (
    CELLS_PER_AXIS,
    CROP_SIZE,
    MAP_COUNT,
    compute_multiscale_matrices,
    compute_orientation_matrices,
)
from mmr_dist.logo.photometric import equalize_histogram
from mmr_dist.logo.settings import InputName

_ORIENTATION_SHAPE = (CELLS_PER_AXIS * CELLS_PER_AXIS, MAP_COUNT)


@dataclass(frozen=True)
class MatrixExtractor:
    crop_size: int  # crops are stretched to this square
    shape: tuple[int, int]  # of one image matrix
    extract: Callable[[np.ndarray], np.ndarray]  # float32 crops (n, size, size), 0 to 255, to (n, *shape)
    preprocess: Callable[[np.ndarray], np.ndarray] = np.asarray  # applied to a uint8 crop before any augmentation


def compute_pixel_matrices(crops: np.ndarray) -> np.ndarray:
    return crops / np.float32(255)


MATRIX_EXTRACTORS: dict[InputName, MatrixExtractor] = {
    "multiscale": MatrixExtractor(
        CROP_SIZE, (CELLS_PER_AXIS * CELLS_PER_AXIS, 2 * MAP_COUNT), compute_multiscale_matrices, equalize_histogram
    ),
    "equalized": MatrixExtractor(CROP_SIZE, _ORIENTATION_SHAPE, compute_orientation_matrices, equalize_histogram),
    "orientations": MatrixExtractor(CROP_SIZE, _ORIENTATION_SHAPE, compute_orientation_matrices),
    "pixels": MatrixExtractor(32, (32, 32), compute_pixel_matrices),
}
