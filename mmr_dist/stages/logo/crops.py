"""Labelled logos in ingested images, and their square crops."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmr_dist.core.crops import Crop, get_image_rect
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box
from mmr_dist.data.images import convert_to_grey
from mmr_dist.ingest.image_refs import ImageRef, load_stored_crops
from mmr_dist.logo.transforms import crop_square


@dataclass(frozen=True)
class LogoCropExtractor:
    """Extracts a greyscale square from each non-ignored box, or from the entire image if it has no boxes."""

    hash_tag = "BadgeCutter"  # feeds seeds and stored digests: do not change

    crop_size: int

    def __call__(self, rgb: np.ndarray, boxes: tuple[Box, ...]) -> list[Crop]:
        grey = convert_to_grey(rgb)
        regions = [box.rect for box in boxes if not box.ignore] if boxes else [get_image_rect(grey)]
        return [crop_square(grey, region, self.crop_size) for region in regions]


@dataclass(frozen=True, slots=True)
class LogoSample:
    hash_tag = "Badge"  # feeds seeds and stored digests: do not change

    image: ImageRef
    crop_index: int  # index among the image's stored crops
    label: str
    region: Rect | None = None  # in original image pixels, if the logo is only part of the stored crop


def load_crops(logos: Sequence[LogoSample], size: int) -> np.ndarray:
    """Return uint8 (logos, size, size)."""
    crops = np.empty((len(logos), size, size), np.uint8)
    for crop, logo, stored_crops in zip(crops, logos, load_stored_crops([logo.image for logo in logos]), strict=True):
        stored_crop = stored_crops[logo.crop_index]
        region = (
            get_image_rect(stored_crop.pixels) if logo.region is None else stored_crop.to_crop_coordinates(logo.region)
        )
        crop[:] = crop_square(convert_to_grey(stored_crop.pixels), region, size).pixels
    return crops
