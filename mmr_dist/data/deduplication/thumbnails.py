"""Thumbnails that identify an image. Bundles store them, so their format must not change."""

from collections.abc import Sequence

import cv2
import numpy as np

from mmr_dist.core.crops import halve_large_image
from mmr_dist.data.dataset import Box
from mmr_dist.data.images import convert_to_grey

THUMBNAIL_SIZE = 32
THUMBNAIL_SHAPE = (2, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
_INTERMEDIATE_SIZE = (2 * THUMBNAIL_SIZE, 2 * THUMBNAIL_SIZE)
SCENE, OBJECT = range(2)

type Thumbnails = Sequence[np.ndarray] | np.ndarray  # results of `create_thumbnails`


def create_thumbnails(rgb: np.ndarray, boxes: Sequence[Box] = ()) -> np.ndarray:
    """Return (2, 32, 32) uint8 grey thumbnails of the whole image and of its largest box (zeros without a box).

    The box thumbnail distinguishes cars in front of a fixed camera, however small they are in the image.
    """
    grey = convert_to_grey(rgb)
    thumbnails = np.zeros(THUMBNAIL_SHAPE, np.uint8)
    thumbnails[SCENE] = _resize_to_thumbnail(grey)
    if box := find_largest_box(boxes):
        x, y, width, height = box.rect
        left, top, right, bottom = (max(0, round(edge)) for edge in (x, y, x + width, y + height))
        if (crop := grey[top:bottom, left:right]).size:
            thumbnails[OBJECT] = _resize_to_thumbnail(crop)
    return thumbnails


def find_largest_box(boxes: Sequence[Box]) -> Box | None:
    candidates = (box for box in boxes if not box.ignore)
    return max(candidates, key=lambda box: (box.rect.width * box.rect.height, box.rect), default=None)


def _resize_to_thumbnail(grey: np.ndarray) -> np.ndarray:
    # Area averaging alone aliases, which would make a shifted duplicate differ from its original.
    intermediate = cv2.resize(
        halve_large_image(grey, _INTERMEDIATE_SIZE), _INTERMEDIATE_SIZE, interpolation=cv2.INTER_AREA
    )
    return cv2.resize(
        cv2.GaussianBlur(intermediate, (0, 0), 0.9), (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA
    )
