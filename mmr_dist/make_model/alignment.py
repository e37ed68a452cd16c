"""Undoes a camera's roll, perspective and low exposure before a front is matched.

Homographies map the frame to the image in normalized coordinates: the origin is the region's centre, and the unit is
half the frame's width.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from mmr_dist.core.crops import crop_and_resize
from mmr_dist.core.results import Rect
from mmr_dist.make_model import image_quality
from mmr_dist.make_model.framing import grid_to_pixels

CONTEXT_MARGIN = 0.2  # of the frame's width, on every side
MAX_ROLL_DEGREES = 25
ROLL_KERNEL = np.exp(-0.5 * np.square(np.arange(-12, 13) / 3))  # smooths a histogram with bins of one degree
DEBLURRING_SIGMA = 4.0
DEBLURRING_GAIN = 1.5
INLIER_SCALES = (0.06, 0.04, 0.025)  # of the residuals in successive reweightings, in normalized coordinates
RIDGE = np.diag([2e-3, 2e-3, 2e-5, 2e-3, 2e-3, 2e-5, 2e-3, 1e-2])  # pulls each parameter to the identity


@dataclass(frozen=True)
class RegionContext:
    """A region of a grey image at the frame's scale, with a margin from which warped views are filled."""

    pixels: np.ndarray
    frame_size: tuple[int, int]
    is_brightened: bool
    score_gain: float  # compensates the similarity that blur removes

    @classmethod
    def from_region(cls, grey: np.ndarray, region: Rect, frame_size: tuple[int, int]) -> Self:
        """Brightens and denoises the pixels if the region is underexposed."""
        margin = round(CONTEXT_MARGIN * frame_size[0])
        dx, dy = margin * region.width / frame_size[0], margin * region.height / frame_size[1]
        expanded = Rect(region.x - dx, region.y - dy, region.width + 2 * dx, region.height + 2 * dy)
        pixels = crop_and_resize(grey, expanded, (frame_size[0] + 2 * margin, frame_size[1] + 2 * margin)).pixels
        frame = pixels[margin:-margin, margin:-margin].astype(np.float32)
        median_level, white_level = np.quantile(frame[::4, ::4], (0.5, 0.99)).tolist()
        is_underexposed = (
            white_level < image_quality.UNDEREXPOSED_WHITE_LEVEL
            or median_level < image_quality.UNDEREXPOSED_MEDIAN_LEVEL
        )
        if is_underexposed:
            pixels = image_quality.brighten_and_denoise(pixels.astype(np.float32), white_level, margin)
        return cls(pixels, frame_size, is_underexposed, image_quality.compute_blur_gain(frame))

    def warp(self, homography: np.ndarray) -> np.ndarray:
        """Return the frame-sized view under `homography`."""
        return warp_about_center(self.pixels, homography, self.frame_size, self.frame_size[0] / 2)


def warp_about_center(pixels: np.ndarray, homography: np.ndarray, size: tuple[int, int], unit: float) -> np.ndarray:
    """Resample to `size`. `homography` maps output to input, both measured from their centres in `unit` pixels."""
    to_input, to_output = (
        np.array([[unit, 0, (width - 1) / 2], [0, unit, (height - 1) / 2], [0, 0, 1]])
        for width, height in (pixels.shape[::-1], size)
    )
    matrix, flags = to_input @ homography @ np.linalg.inv(to_output), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(pixels, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def create_rotation(angle: float) -> np.ndarray:
    cosine, sine = np.cos(angle), np.sin(angle)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def estimate_roll(front: np.ndarray) -> float:
    """Return the angle, in radians, of the dominant near-horizontal edges: the grille, the bumper and the plate."""
    smoothed = cv2.GaussianBlur(np.sqrt(cv2.pyrDown(front).astype(np.float32)), (0, 0), 0.8)
    magnitude, degrees = cv2.cartToPolar(
        cv2.Scharr(smoothed, -1, 1, 0), cv2.Scharr(smoothed, -1, 0, 1), angleInDegrees=True
    )
    histogram = np.bincount(np.rint(degrees).astype(np.intp).ravel() % 180, magnitude.ravel(), 180)
    candidates = np.convolve(histogram, ROLL_KERNEL, "same")[90 - MAX_ROLL_DEGREES : 91 + MAX_ROLL_DEGREES]
    return float(np.radians(candidates.argmax() - MAX_ROLL_DEGREES))


def sharpen_horizontally(front: np.ndarray) -> np.ndarray:
    """Unsharp masking along the direction in which a passing car is blurred."""
    blurred = cv2.GaussianBlur(front, (0, 1), sigmaX=DEBLURRING_SIGMA)
    return cv2.addWeighted(front, 1 + DEBLURRING_GAIN, blurred, -DEBLURRING_GAIN, 0)


def fit_homography(
    positions: np.ndarray, matched_positions: np.ndarray, similarity: np.ndarray, frame_size: tuple[int, int]
) -> np.ndarray:
    """Fit the homography from grid `positions` to `matched_positions` by iteratively reweighted ridge regression."""
    source, target = (
        (2 * grid_to_pixels(points) - frame_size) / frame_size[0] for points in (positions, matched_positions)
    )
    rows = np.zeros((len(source), 2, 8))
    rows[:, 0, :2] = rows[:, 1, 3:5] = source
    rows[:, 0, 2] = rows[:, 1, 5] = 1
    rows[:, :, 6:] = -target[:, :, None] * source[:, None, :]
    design, displacement = rows.reshape(-1, 8), (target - source).ravel()
    prior_weights = np.maximum(similarity, 1e-3) ** 4

    def solve_weighted(weights: np.ndarray) -> np.ndarray:
        weighted = design.T * np.repeat(weights / weights.sum(), 2)
        return np.linalg.solve(weighted @ design + RIDGE, weighted @ displacement)

    parameters = solve_weighted(prior_weights)
    for scale in INLIER_SCALES:
        squared_errors = np.square(design @ parameters - displacement).reshape(-1, 2).sum(axis=1)
        parameters = solve_weighted(prior_weights / np.square(1 + squared_errors / scale**2))
    return np.eye(3) + np.append(parameters, 0).reshape(3, 3)
