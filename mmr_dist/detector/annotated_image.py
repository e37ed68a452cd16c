"""An image with its annotations, as used by negative mining and validation, and mosaics of crops."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mmr_dist.core.crops import resize_image


def _create_empty_boxes() -> np.ndarray:
    return np.empty((0, 4))


@dataclass(frozen=True)
class AnnotatedImage:
    """Boxes are (n, 4) arrays. Boxes and `min_size` are in the coordinates of `pixels`."""

    pixels: np.ndarray  # grey or RGB
    min_size: float
    objects: np.ndarray = field(default_factory=_create_empty_boxes)
    ignored: np.ndarray = field(default_factory=_create_empty_boxes)
    other_class_boxes: np.ndarray = field(default_factory=_create_empty_boxes)
    fully_labelled: bool = True  # False where an object may have been left unlabelled

    def flip_horizontally(self) -> AnnotatedImage:
        width = self.pixels.shape[1]
        return self.replace_pixels(
            self.pixels[:, ::-1], lambda boxes: np.column_stack([width - boxes[:, 0] - boxes[:, 2], boxes[:, 1:]])
        )

    def crop_randomly(self, area_fraction: float, rng: np.random.Generator) -> AnnotatedImage:
        """Return a random crop that covers `area_fraction` of the image."""
        size = np.ceil(np.multiply(self.pixels.shape[1::-1], math.sqrt(area_fraction))).astype(int)
        x, y = rng.integers(self.pixels.shape[1::-1] - size + 1)
        return self.replace_pixels(self.pixels[y : y + size[1], x : x + size[0]], lambda boxes: boxes - (x, y, 0, 0))

    def replace_pixels(self, pixels: np.ndarray, transform_boxes: Callable[[np.ndarray], np.ndarray]) -> AnnotatedImage:
        """Return a copy with new `pixels`, and with `transform_boxes` applied to all annotations."""
        boxes = transform_boxes(self.objects), transform_boxes(self.ignored), transform_boxes(self.other_class_boxes)
        return AnnotatedImage(np.ascontiguousarray(pixels), self.min_size, *boxes, self.fully_labelled)


def build_mosaic(
    crops: Sequence[np.ndarray], tile: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Tile `crops` in random order, each resized to `tile` (width, height). Return the mosaic and each crop's box.

    A crop contains one window. A mosaic also contains windows that cover part of an object, or several objects.
    """
    column_count = math.ceil(math.sqrt(len(crops)))
    row_count = math.ceil(len(crops) / column_count)
    colour = any(crop.ndim == 3 for crop in crops)
    mosaic = np.full((row_count * tile[1], column_count * tile[0], 3 if colour else 1), 128, np.uint8)
    tile_boxes = np.empty((len(crops), 4))
    for tile_index, index in enumerate(rng.permutation(len(crops))):
        x, y = tile_index % column_count * tile[0], tile_index // column_count * tile[1]
        mosaic[y : y + tile[1], x : x + tile[0]] = np.atleast_3d(resize_image(crops[index], tile))
        tile_boxes[index] = x, y, *tile
    return mosaic if colour else mosaic[..., 0], tile_boxes
