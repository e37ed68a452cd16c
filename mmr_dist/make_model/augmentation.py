"""Simulates other cameras on held-out crops, so that the thresholds are not tuned to the training camera."""

import cv2
import numpy as np

from mmr_dist.core.crops import resize_image
from mmr_dist.core.results import Rect
from mmr_dist.make_model.alignment import create_rotation, warp_about_center

_MARGIN = 0.2  # of the crop's width, on every side


def simulate_camera(crop: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Rect]:
    """Returns a grey image of `crop` with a random pose and one random degradation, and an inexact box around it."""
    height, width = crop.shape
    margin = round(_MARGIN * width)
    homography = create_rotation(np.radians(rng.uniform(-12, 12)))
    homography[:2] *= rng.uniform(0.95, 1.05, (2, 1))
    homography[:2, 2] = rng.normal(0, 0.03, 2)
    homography[2, :2] = rng.normal(0, 0.06, 2)
    image = warp_about_center(crop, homography, (width + 2 * margin, height + 2 * margin), width / 2)
    degrade = (_reduce_resolution, _underexpose, _overexpose, _add_motion_blur)[rng.integers(4)]
    return degrade(image, rng), Rect(margin, margin, width, height)


def _reduce_resolution(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    (height, width), scale = image.shape, rng.uniform(0.3, 0.8)
    return resize_image(resize_image(image, (round(scale * width), round(scale * height))), (width, height))


def _underexpose(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    signal = image * rng.uniform(0.1, 0.5)
    shot_and_read_noise = rng.normal(0, np.sqrt(0.15 * signal + rng.uniform(1, 5)))
    return np.clip(np.rint(signal + shot_and_read_noise), 0, 255).astype(np.uint8)


def _overexpose(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.convertScaleAbs(image, alpha=rng.uniform(1.1, 2), beta=rng.uniform(0, 30))


def _add_motion_blur(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    length, angle = rng.uniform(3, 12), rng.uniform(0, np.pi)
    x, y = np.rint(7 + np.outer([np.cos(angle), np.sin(angle)], np.linspace(-length / 2, length / 2, 32))).astype(int)
    kernel = np.zeros((15, 15), np.float32)
    np.add.at(kernel, (y, x), 1 / len(x))
    return cv2.filter2D(image, -1, kernel)
