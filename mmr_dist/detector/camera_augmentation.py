"""Simulate other cameras: roll, perspective, blur and low light, for positive windows and for scanned images."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from mmr_dist.core.geometry import compute_centres
from mmr_dist.detector.annotated_image import AnnotatedImage

_WARP_PROBABILITY = 0.6
_MAX_BLUR_FRACTION = 0.06  # of the object's width
_MIN_EXPOSURE, _MAX_EXPOSURE, _MAX_GAMMA = 0.15, 0.7, 2.4
_MAX_NOISE_STD = 4.0
_MAX_OBJECT_SCALE = 4  # an image without objects is blurred as if it had one of up to this many times `min_size`


@dataclass(frozen=True)
class CameraAugmentation:
    """The ranges of the simulated cameras. See the `DetectorSettings` fields of the same names."""

    max_roll: float
    max_perspective: float
    degraded_fraction: float

    def sample_homography(self, centre: np.ndarray, width: float, rng: np.random.Generator) -> np.ndarray:
        """Return a random 3x3 roll and perspective warp about `centre`, for a region that is `width` pixels wide."""
        if rng.random() >= _WARP_PROBABILITY:
            return np.eye(3)
        angle = math.radians(rng.uniform(-self.max_roll, self.max_roll))
        foreshortening, shear, log_stretch = rng.uniform(-1, 1, 3) * self.max_perspective
        cosine, sine = math.cos(angle), math.sin(angle)
        rotation = np.array([[cosine, -sine, centre[0]], [sine, cosine, centre[1]], [0, 0, 1]])
        stretch = math.exp(log_stretch / 3)
        perspective = np.array([[stretch, 0, 0], [shear / 3, 1 / stretch, 0], [foreshortening / width, 0, 1]])
        return rotation @ perspective @ np.array([[1, 0, -centre[0]], [0, 1, -centre[1]], [0, 0, 1]])

    def degrade(self, pixels: np.ndarray, object_width: float, rng: np.random.Generator) -> np.ndarray:
        """Apply blur and low light, each with probability `degraded_fraction`."""
        if rng.random() < self.degraded_fraction:
            pixels = _blur_image(pixels, rng.random() * _MAX_BLUR_FRACTION * object_width, rng)
        if rng.random() < self.degraded_fraction:
            pixels = _underexpose_image(pixels, rng)
        return pixels

    def augment_image(self, image: AnnotatedImage, rng: np.random.Generator) -> AnnotatedImage:
        """Return `image` as a random camera sees it. Negatives need this too, or blur and darkness imply an object."""
        size = image.pixels.shape[1::-1]
        homography = self.sample_homography(np.divide(size, 2), max(size), rng)
        if not np.array_equal(homography, np.eye(3)):
            pixels = warp_pixels(image.pixels, homography, size, cv2.BORDER_REPLICATE)
            image = image.replace_pixels(pixels, lambda boxes: transform_boxes(boxes, homography))
        widths = image.objects[:, 2] if len(image.objects) else [image.min_size * rng.uniform(1, _MAX_OBJECT_SCALE)]
        return replace(image, pixels=self.degrade(image.pixels, min(widths), rng))


def warp_pixels(pixels: np.ndarray, homography: np.ndarray, size: tuple[int, ...], border: int) -> np.ndarray:
    """Warp to `size` (width, height). `homography` uses box coordinates, whose origin is the first pixel's corner."""
    to_corner = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    return cv2.warpPerspective(pixels, np.linalg.solve(to_corner, homography @ to_corner), size, borderMode=border)


def transform_boxes(boxes: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Map each box's centre and the lengths of its two axes, so that roll leaves its size unchanged."""
    offsets = np.array([[0, 0], [-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])
    points = compute_centres(boxes) + offsets[:, None] * boxes[:, 2:]
    projected = points @ homography[:, :2].T + homography[:, 2]
    centres, left, right, top, bottom = projected[..., :2] / projected[..., 2:]
    sizes = np.linalg.norm([right - left, bottom - top], axis=2).T
    return np.hstack([centres - sizes / 2, sizes])


def _blur_image(pixels: np.ndarray, length: float, rng: np.random.Generator) -> np.ndarray:
    """Apply defocus, or horizontal or vertical motion blur, over about `length` pixels."""
    sigmas = length / 3 * np.array([(1, 0), (0, 1), (0.6, 0.6)])[rng.integers(3)] + 0.01
    return cv2.GaussianBlur(pixels, (0, 0), sigmaX=sigmas[0], sigmaY=sigmas[1], borderType=cv2.BORDER_REPLICATE)


def _underexpose_image(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Lower the white level, darken the shadows and add sensor noise."""
    exposure = math.exp(rng.uniform(math.log(_MIN_EXPOSURE), math.log(_MAX_EXPOSURE)))
    curve = 255 * exposure * np.linspace(0, 1, 256) ** rng.uniform(1, _MAX_GAMMA)
    noise = rng.standard_normal(pixels.shape[:2], np.float32) * np.float32(rng.random() ** 2 * _MAX_NOISE_STD)
    darkened = cv2.LUT(pixels, curve.astype(np.float32)) + (noise[..., None] if pixels.ndim == 3 else noise)
    return np.rint(darkened).clip(0, 255).astype(np.uint8)
