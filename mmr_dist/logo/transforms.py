"""Square logo crops and their affine transforms, for training and test-time augmentation.

A transform is a (2, 3) affine map from output to input coordinates, both ranging from -0.5 to 0.5.
"""

import cv2
import numpy as np

from mmr_dist.core.crops import Crop, crop_and_resize
from mmr_dist.core.results import Rect

_MAX_FREE_ANGLE = 0.3  # radians
_ROTATION_PENALTY = 0.25  # in units of the SVM margin


def crop_square(grey: np.ndarray, region: Rect, size: int) -> Crop:
    """Resize `region` to a square, which also undoes most of the foreshortening of an oblique view."""
    width, height = (min(size, max(1, round(length))) for length in region[2:])
    reduced = crop_and_resize(grey, region, (width, height))
    return Crop(cv2.resize(reduced.pixels, (size, size), interpolation=cv2.INTER_CUBIC), reduced.region)


def apply_transforms(crop: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Warp a square crop by (n, 2, 3) transforms into float32 (n, size, size), replicating the border."""
    size = len(crop)
    centre = (size - 1) / 2
    maps = np.array(transforms, np.float64)
    maps[:, :, 2] = size * maps[:, :, 2] + centre * (1 - maps[:, :, :2].sum(axis=2))
    source, flags = crop.astype(np.float32), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    transformed = np.empty((len(maps), size, size), np.float32)
    for affine, target in zip(maps, transformed, strict=True):
        cv2.warpAffine(source, affine, (size, size), target, flags, cv2.BORDER_REPLICATE)
    return transformed


def create_transform(
    zoom: float = 0, stretch: float = 0, angle: float = 0, skew: float = 0, dx: float = 0, dy: float = 0
) -> np.ndarray:
    """`zoom` (inwards) and `stretch` are logarithms, `angle` and `skew` radians, `dx` and `dy` crop fractions."""
    cosine, sine = np.cos(angle), np.sin(angle)
    shape = np.array([[np.exp(stretch), skew], [skew, np.exp(-stretch)]])
    return np.column_stack([np.exp(-zoom) * np.array([[cosine, -sine], [sine, cosine]]) @ shape, [dx, dy]])


def create_test_time_transforms(count: int) -> np.ndarray:
    """Return the first `count` of: identity, rotations, zooms, skews, diagonal shifts and large rotations."""
    transforms = [
        create_transform(),
        create_transform(angle=-0.24),
        create_transform(angle=0.24),
        create_transform(zoom=0.18),
        create_transform(zoom=-0.14),
    ]
    transforms += [create_transform(skew=-0.18), create_transform(skew=0.18)]
    transforms += [create_transform(zoom=0.18, dx=dx, dy=dy) for dx in (-0.07, 0.07) for dy in (-0.07, 0.07)]
    transforms += [create_transform(zoom=-0.08, angle=angle) for angle in (-0.5, 0.5)]
    return np.array(transforms[:count], np.float32)


def compute_view_penalties(transforms: np.ndarray) -> np.ndarray:
    """Return what to subtract from each view's decision values. Most logos are upright, so large rotations cost."""
    angles = np.arctan2(transforms[:, 1, 0] - transforms[:, 0, 1], transforms[:, 0, 0] + transforms[:, 1, 1])
    return np.where(np.abs(angles) > _MAX_FREE_ANGLE, _ROTATION_PENALTY, 0).astype(np.float32)


def sample_jitter(rng: np.random.Generator, magnitude: float) -> np.ndarray:
    """Sample a label-preserving transform. It is biased to zoom in, as there are no pixels past the border."""
    noise = magnitude * (rng.uniform(-1, 1, 6) + rng.uniform(-1, 1, 6))
    return create_transform(*(noise * [0.12, 0.06, 0.19, 0.19, 0.05, 0.05] + [0.03, 0, 0, 0, 0, 0]))


def sample_large_rotation(rng: np.random.Generator) -> np.ndarray:
    """Sample a synthetic negative: a rotated logo keeps its texture and outline, like one of an unknown make."""
    return create_transform(angle=rng.uniform(0.9, 2.2) * rng.choice([-1, 1]))


def sample_large_zoom(rng: np.random.Generator) -> np.ndarray:
    """Sample a synthetic negative: a magnified part of the crop, without a complete logo."""
    dx, dy = rng.uniform(-0.25, 0.25, 2)
    return create_transform(zoom=0.7 + rng.exponential(0.3), dx=dx, dy=dy)
