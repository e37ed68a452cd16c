"""Resampled image regions that record their position in the source image."""

from dataclasses import dataclass

import cv2
import numpy as np

from mmr_dist.core.results import Rect

_LARGE_PIXEL_COUNT = 500_000  # pixels


@dataclass(frozen=True)
class Crop:
    pixels: np.ndarray  # uint8, (height, width) or (height, width, 3)
    region: Rect  # the part of the original upright image that the pixels cover

    def to_crop_coordinates(self, rect: Rect) -> Rect:
        """Map `rect` from source image coordinates to crop coordinates."""
        scale_x, scale_y = self.pixels.shape[1] / self.region.width, self.pixels.shape[0] / self.region.height
        x, y = rect.x - self.region.x, rect.y - self.region.y
        return Rect(x * scale_x, y * scale_y, rect.width * scale_x, rect.height * scale_y)

    def to_image_coordinates(self, rect: Rect) -> Rect:
        """Map `rect` from crop coordinates to source image coordinates."""
        scale_x, scale_y = self.region.width / self.pixels.shape[1], self.region.height / self.pixels.shape[0]
        x, y = self.region.x + rect.x * scale_x, self.region.y + rect.y * scale_y
        return Rect(x, y, rect.width * scale_x, rect.height * scale_y)


def get_image_rect(pixels: np.ndarray) -> Rect:
    return Rect(0, 0, pixels.shape[1], pixels.shape[0])


def resize_image(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to `size` (width, height), with area interpolation when downscaling to avoid aliasing."""
    pixels = halve_large_image(pixels, size)
    is_downscale = size[0] <= pixels.shape[1] and size[1] <= pixels.shape[0]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if is_downscale else cv2.INTER_LINEAR)


def halve_large_image(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Halve a large image towards `size` (width, height): much faster than area interpolation at another ratio."""
    while (
        pixels.shape[0] * pixels.shape[1] > _LARGE_PIXEL_COUNT
        and pixels.shape[1] >= 4 * size[0]
        and len(pixels) >= 4 * size[1]
    ):
        pixels = cv2.resize(pixels, ((pixels.shape[1] + 1) // 2, (len(pixels) + 1) // 2))
    return pixels


def crop_and_resize(pixels: np.ndarray, region: Rect, size: tuple[int, int]) -> Crop:
    """Crop `region`, rounded to integer pixels, and resize to `size` (width, height), with replicate padding."""
    left, top = round(region.x), round(region.y)
    width, height = max(1, round(region.width)), max(1, round(region.height))
    if left >= 0 and top >= 0 and left + width <= pixels.shape[1] and top + height <= pixels.shape[0]:
        window = pixels[top : top + height, left : left + width]
    else:
        # Sampling at most a few times the output keeps a region far larger than the image cheap.
        rows = _compute_clipped_indices(top, height, 4 * size[1], pixels.shape[0])
        columns = _compute_clipped_indices(left, width, 4 * size[0], pixels.shape[1])
        window = pixels.take(rows, axis=0).take(columns, axis=1)
    return Crop(resize_image(window, size), Rect(left, top, width, height))


def crop_and_limit_size(pixels: np.ndarray, region: Rect, max_size: int) -> Crop:
    """Crop `region`, keeping its aspect ratio, and downscale it if its width or height exceeds `max_size`."""
    scale = min(1.0, max_size / max(region.width, region.height, 1))
    return crop_and_resize(pixels, region, (max(1, round(region.width * scale)), max(1, round(region.height * scale))))


def _compute_clipped_indices(start: int, length: int, min_count: int, limit: int) -> np.ndarray:
    count = min(length, max(min_count, 2 * limit))
    return np.clip(start + (np.arange(count) + 0.5) * (length / count), 0, limit - 1).astype(np.intp)
