"""The crops that are stored per image: a downscaled overview, and a crop of each object at the window's resolution."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from mmr_dist.core.crops import Crop, get_image_rect
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box
from mmr_dist.data.images import convert_to_grey
from mmr_dist.detector.pyramid import halve_towards_width
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.ingest.crop_storage import CropLocation
from mmr_dist.ingest.image_refs import ImageRef
from mmr_dist.stages.detector.labels import get_target_boxes

_OVERVIEW_PIXELS = 512 * 384
# Replaces an overview that is too coarse to scan, so that the original file is read instead.
_THUMBNAIL_PIXELS = 64 * 48
_MIN_SCANNED_WIDTH = 36  # of an object in the overview, in pixels
# sqrt(box area) in pixels within an object crop, which must exceed the resolution of the window.
_OBJECT_CROP_SIZE, _MAX_PIXELS_PER_CELL = 80, 5
_OBJECT_CROP_CONTEXT = 0.6
_MAX_OBJECT_CROPS = 64
_GREY_TOLERANCE = 4


@dataclass(frozen=True)
class DetectorCropExtractor:
    hash_tag = "DetectorCutter"  # feeds seeds and stored digests: do not change

    label: str | None
    grey: bool = False  # store luminance only, which takes a third of the bytes
    object_size: int = _OBJECT_CROP_SIZE
    min_search_size: int | None = None

    @classmethod
    def from_settings(cls, settings: DetectorSettings) -> Self:
        has_cells = settings.channels == "gradients"
        window_size = math.ceil(_MAX_PIXELS_PER_CELL * math.sqrt(settings.window_cells)) if has_cells else 0
        object_size = max(_OBJECT_CROP_SIZE, window_size)
        return cls(settings.label, has_cells and not settings.colour, object_size, settings.min_search_size)

    def __call__(self, rgb: np.ndarray, boxes: tuple[Box, ...]) -> list[Crop]:
        height, width = rgb.shape[:2]
        scale, targets = min(1.0, math.sqrt(_OVERVIEW_PIXELS / (width * height))), get_target_boxes(boxes, self.label)
        is_too_coarse = scale < 1 and scale * (self.min_search_size or math.inf) < _MIN_SCANNED_WIDTH
        if is_too_coarse and 0 < len(targets) <= _MAX_OBJECT_CROPS:
            scale = math.sqrt(_THUMBNAIL_PIXELS / (width * height))
        objects = [
            (region, min(1.0, self.object_size / math.sqrt(box[2] * box[3])))
            for box in targets[:_MAX_OBJECT_CROPS]
            if min((region := _compute_context_region(box, width, height))[2:]) > 0
        ]
        # A crop that is no sharper than the overview is stored only if reading it instead saves most of the bytes.
        pixel_count = sum(region.width * region.height * crop_scale**2 for region, crop_scale in objects)
        if not is_too_coarse and 2 * pixel_count > width * height * scale**2:
            objects = [(region, crop_scale) for region, crop_scale in objects if crop_scale > scale]
        crops = [_crop_and_downscale(rgb, *target) for target in [(get_image_rect(rgb), scale), *objects]]
        if self.grey:
            return [Crop(convert_to_grey(crop.pixels), crop.region) for crop in crops]
        if all(_is_grey(crop.pixels) for crop in crops):
            return [Crop(np.ascontiguousarray(crop.pixels[..., 1]), crop.region) for crop in crops]
        return crops


def has_colour(image: ImageRef) -> bool:
    return len(image.crop_locations[0].shape) == 3


def get_stored_scale(location: CropLocation) -> float:
    return location.shape[1] / location.region.width


def select_crop_location(image: ImageRef, box: np.ndarray) -> CropLocation:
    """Return the location of the object crop for `box`, or of the overview if there is none."""
    region = _compute_context_region(box, image.width, image.height)
    return next(
        (location for location in image.crop_locations[1:] if location.region == region), image.crop_locations[0]
    )


def _compute_context_region(box: np.ndarray, width: int, height: int) -> Rect:
    """Return `box` with a context margin, rounded to integer pixels and clipped to the image."""
    margin = _OBJECT_CROP_CONTEXT * math.sqrt(box[2] * box[3])
    top_left = np.clip(np.floor(box[:2] - margin), 0, (width, height)).astype(int)
    bottom_right = np.clip(np.ceil(box[:2] + box[2:] + margin), 0, (width, height)).astype(int)
    return Rect(*top_left.tolist(), *(bottom_right - top_left).tolist())


def _crop_and_downscale(rgb: np.ndarray, region: Rect, scale: float) -> Crop:
    """Downscale with the same resampling as the pyramid, so that training and scanning see the same sharpness."""
    x, y, width, height = map(int, region)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return Crop(cv2.resize(halve_towards_width(rgb[y : y + height, x : x + width], size[0]), size), region)


def _is_grey(rgb: np.ndarray) -> bool:
    red, green, blue = cv2.split(rgb)
    return max(cv2.norm(red, green, cv2.NORM_INF), cv2.norm(blue, green, cv2.NORM_INF)) <= _GREY_TOLERANCE
