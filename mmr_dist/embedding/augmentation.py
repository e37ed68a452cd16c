"""Copies of a crop that differ in what must not be evidence: the background, the plate and the camera."""

from collections.abc import Callable

import cv2
import numpy as np

from mmr_dist.core.plate_rendering import draw_plate

_EDGE_SHARPNESS = 20  # the blend between crop and synthetic background spans 1/20 of the crop's half size


def replace_background(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replace the periphery, outside a rounded rectangle of 62% to 95% of the crop's size, with a random texture."""
    height, width, _ = rgb.shape
    cell_count = rng.integers(2, 20)
    cells = np.clip(rng.uniform(0, 255, 3) + rng.normal(0, 50, (cell_count, cell_count, 3)), 0, 255)
    texture = cv2.resize(cells.astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
    radius = (np.linspace(-1, 1, height)[:, None] ** 4 + np.linspace(-1, 1, width) ** 4) ** 0.25
    opacity = np.clip((radius - rng.uniform(0.62, 0.95)) * _EDGE_SHARPNESS, 0, 1)[..., None]
    return np.rint(rgb * (1 - opacity) + texture * opacity).astype(np.uint8)


def paint_plate(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Paint a legible plate with a random registration in the lower half, where it may cover the real one."""
    height, width, _ = rgb.shape
    plate_width, plate_height = np.rint(rng.uniform(0.35, 0.5) * np.array([width, 0.4 * height])).astype(int)
    left = round(rng.uniform(0.2, 0.8) * (width - plate_width))
    top = round(rng.uniform(0.6, 0.9) * (height - plate_height))
    intensities, alpha = draw_plate((plate_width, plate_height), rng, min_contrast=0.7)
    painted = rgb.copy()
    area = painted[top : top + plate_height, left : left + plate_width]
    area[:] = np.rint(area * (1 - alpha[..., None]) + intensities[..., None])
    return painted


def simulate_camera(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random homography, then, each with some probability, resolution loss, underexposure and monochrome."""
    height, width, _ = rgb.shape
    size = np.array([width, height], np.float32)
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * size
    displaced = corners + (rng.uniform(-0.06, 0.06, (4, 2)) * size).astype(np.float32)
    rotation = np.vstack([cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-12, 12), 1), [0, 0, 1]])
    homography = rotation @ cv2.getPerspectiveTransform(corners, displaced)
    warped = cv2.warpPerspective(rgb, homography, (width, height), borderMode=cv2.BORDER_REFLECT)
    pixels: np.ndarray = warped.astype(np.float32)
    if rng.random() < 0.5:
        reduced_size = np.rint(size * rng.uniform(0.3, 0.8, 2)).astype(int).tolist()
        pixels = cv2.resize(cv2.resize(pixels, reduced_size, interpolation=cv2.INTER_AREA), (width, height))
    if rng.random() < 0.25:
        pixels = np.repeat(pixels.mean(axis=2, keepdims=True), 3, axis=2)
    if rng.random() < 0.4:
        pixels = (pixels / 255) ** rng.uniform(1, 1.8) * rng.uniform(70, 220)
        pixels = pixels + rng.normal(0, rng.uniform(1, 5), (height, width, 1))
    return np.rint(np.clip(pixels, 0, 255)).astype(np.uint8)


AUGMENTATIONS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "background": replace_background,
    "plate": paint_plate,
    "camera": simulate_camera,
}
# How strongly the projection suppresses the directions in which an augmentation moves an embedding, relative to the
# variation within a class. The network reads plates, and their text spreads over many directions.
NUISANCE_WEIGHTS = {"background": 1.0, "plate": 10.0}


def select_augmentations(number: int) -> tuple[str, str]:
    """Return the augmentations of one crop. Each costs an embedding, so crops alternate between the nuisances."""
    return list(NUISANCE_WEIGHTS)[number % len(NUISANCE_WEIGHTS)], "camera"
