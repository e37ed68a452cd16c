"""Compensates for darkness and blur, which lower the similarity of a front to every template.

The functions take float32 grey pixels at the frame's scale.
"""

import cv2
import numpy as np

from mmr_dist.make_model.framing import GRID_STEP

UNDEREXPOSED_WHITE_LEVEL, UNDEREXPOSED_MEDIAN_LEVEL = 110, 30
BLACK_LEVEL = 12  # keeps the logarithmic tone curve from amplifying the noise in shadows
MIN_WHITE_LEVEL = 8
FINE_SIGMA, COARSE_SIGMA, ENERGY_SIGMA = 0.8, 2.0, 3.0  # pixels
NOISE_QUANTILE, NOISE_FACTOR = 0.25, 2.0  # of the local detail energy, which in flat areas is all noise
GRADIENT_SIGMA, WEIGHT_SIGMA = 1.5, 2.0  # pixels, and grid steps
HALF_WEIGHT_ENERGY = 0.3  # of the mean gradient energy
SHARPNESS_LAG = 4  # pixels
SHARPNESS_LEVELS, BLUR_GAINS = (0.1, 0.125), (1.28, 1.0)  # interpolated
EPSILON = 1e-6


def brighten_and_denoise(pixels: np.ndarray, white_level: float, margin: int) -> np.ndarray:
    """Return uint8 pixels with `white_level` at 255, smoothed where their detail is no stronger than the noise.

    The noise is estimated inside `margin`.
    """
    fine, coarse = (_apply_gaussian(pixels, sigma) for sigma in (FINE_SIGMA, COARSE_SIGMA))
    detail = fine - coarse
    energy = _apply_gaussian(detail * detail, ENERGY_SIGMA)
    noise = NOISE_FACTOR * float(np.quantile(energy[margin:-margin:4, margin:-margin:4], NOISE_QUANTILE))
    denoised = coarse + detail * energy / (energy + (noise + EPSILON))
    scale = (255 - BLACK_LEVEL) / max(white_level, MIN_WHITE_LEVEL)
    return cv2.convertScaleAbs(denoised, alpha=scale, beta=BLACK_LEVEL)


def compute_match_weights(frame: np.ndarray) -> np.ndarray:
    """Return a weight from 0 to 1 for each grid position: low where the gradients are too weak to outweigh noise."""
    smoothed = _apply_gaussian(frame, GRADIENT_SIGMA)
    energy = cv2.Sobel(smoothed, -1, 1, 0, ksize=1) ** 2 + cv2.Sobel(smoothed, -1, 0, 1, ksize=1) ** 2
    blocks = cv2.resize(energy, None, fx=1 / GRID_STEP, fy=1 / GRID_STEP, interpolation=cv2.INTER_AREA)
    blocks = _apply_gaussian(blocks, WEIGHT_SIGMA) + EPSILON
    return blocks / (blocks + HALF_WEIGHT_ENERGY * blocks.mean())


def compute_blur_gain(frame: np.ndarray) -> float:
    """Return the factor that restores the scores of a blurred front, those of its own class and of others alike.

    Sharpness is the ratio of the second differences at one pixel to those at SHARPNESS_LAG, on the blurrier axis.
    """
    smoothed = _apply_gaussian(frame, FINE_SIGMA)

    def compute_curvature(rows: np.ndarray, lag: int) -> float:
        return float(np.abs(rows[2 * lag :] - 2 * rows[lag:-lag] + rows[: -2 * lag]).mean()) + EPSILON

    sharpness = min(
        compute_curvature(rows, 1) / compute_curvature(rows, SHARPNESS_LAG) for rows in (smoothed, smoothed.T)
    )
    return float(np.interp(sharpness, SHARPNESS_LEVELS, BLUR_GAINS))


def _apply_gaussian(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), sigma)
