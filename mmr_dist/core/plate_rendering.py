"""Synthetic number plates, for augmentation."""

import cv2
import numpy as np

_SUPERSAMPLING = 4  # a plate covers few pixels of a training image, so it is rendered larger and downsampled
_CHARACTERS = list("ABCDEFGHJKLMNPRSTUVWXYZ0123456789")


def draw_plate(
    size: tuple[int, int], rng: np.random.Generator, min_contrast: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Render a random plate within `size` (width, height). Return its premultiplied intensities and alpha."""
    canvas_size = np.multiply(size, _SUPERSAMPLING)
    width, height = np.maximum(1, canvas_size * rng.uniform((0.6, 0.5), 1)).astype(int)
    left, top = ((canvas_size - (width, height)) * rng.uniform(0.25, 0.75, 2)).astype(int)
    text_mask = np.zeros((26, 150), np.uint8)
    cv2.putText(text_mask, "".join(rng.choice(_CHARACTERS, 7)), (6, 21), cv2.FONT_HERSHEY_SIMPLEX, 0.85, 255, 2)
    background = rng.uniform(10, 255)
    contrast = rng.uniform(min_contrast, 1) * ((255 if background < 110 else 0) - background)
    layers = np.zeros((canvas_size[1], canvas_size[0], 2), np.float32)
    plate = layers[top : top + height, left : left + width]
    plate[..., 0] = background + contrast / 255 * cv2.resize(text_mask, (width, height), interpolation=cv2.INTER_AREA)
    plate[..., 1] = 1
    reduced = cv2.resize(layers, size, interpolation=cv2.INTER_AREA)
    return reduced[..., 0], reduced[..., 1]
