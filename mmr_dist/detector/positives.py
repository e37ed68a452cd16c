"""Extract positive windows with augmentation: translation, scale, rotation, lighting, occlusion and truncation."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from mmr_dist.core.geometry import compute_centres
from mmr_dist.core.results import Rect
from mmr_dist.detector.boxes import encode_box_deltas
from mmr_dist.detector.camera_augmentation import transform_boxes, warp_pixels
from mmr_dist.detector.channels import RECEPTIVE_RADIUS, compute_channels, convert_colour_space, resample_feature_map
from mmr_dist.detector.pyramid import halve_towards_width
from mmr_dist.detector.window_config import WindowConfig, compute_anchors

# Takes a grey or RGB image and the object's box in it, and returns an image of the same size.
Augmentation = Callable[[np.ndarray, Rect, np.random.Generator], np.ndarray]

_ROTATION_STD_DEGREES = 2.0
_MAX_LOG_STRETCH = 0.04
_LOG_GAMMA_STD, _MIN_CONTRAST = 0.3, 0.5
_TRUNCATION_PROBABILITY = 0.15
_OCCLUSION_PROBABILITY, _MAX_OCCLUDED_FRACTION = 0.3, 0.15


@dataclass(frozen=True)
class PositiveWindow:
    feature_map: np.ndarray  # (channels, rows, columns)
    box_delta: np.ndarray  # (4,) from the window's box to the object's: see `boxes.encode_box_deltas`
    pixels: np.ndarray  # the image region under the window


def extract_positive(
    pixels: np.ndarray,
    box: np.ndarray,
    config: WindowConfig,
    rng: np.random.Generator,
    *,
    jitter: float,
    mirrored: bool = False,
    crop: bool = False,
    vary: Augmentation | None = None,
) -> PositiveWindow:
    """Extract the window on `box`. `jitter=1` spans one scan stride and scale step; 0 disables augmentation."""
    window = config.window
    window_size = np.array([window.columns, window.rows])
    # Reproduce an approximated pyramid level: compute the channels at a finer scale, then resample them.
    leading_margin = RECEPTIVE_RADIUS + (rng.integers(3, size=2) if jitter else 0)
    grid = leading_margin + window_size + RECEPTIVE_RADIUS
    exact_grid = np.rint(grid * window.scale_step ** (rng.integers(window.exact_every) if jitter else 0)).astype(int)
    cell_size = window.cell * exact_grid / grid
    box_size = cell_size * (window.box_columns, window.box_rows)
    centre = cell_size * (leading_margin + window_size / 2)

    stretch = window.scale_step ** (jitter * rng.uniform(-0.5, 0.5)) * np.exp(
        rng.uniform(-1, 1, 2) * jitter * _MAX_LOG_STRETCH
    )
    scale = stretch * box_size / compute_anchors(box[None], window.aspect)[0, 2:]
    jittered_centre = centre + jitter * rng.uniform(-0.5, 0.5, 2) * cell_size
    angle = math.radians(rng.normal(0, _ROTATION_STD_DEGREES)) if jitter else 0.0
    object_box = np.hstack([jittered_centre - scale * box[2:] / 2, scale * box[2:]])

    reduced = halve_towards_width(pixels, pixels.shape[1] * scale[0])
    reduction = np.divide(reduced.shape[1::-1], pixels.shape[1::-1])
    reduced_box = box * np.tile(reduction, 2)
    if vary:  # before the warp, while the object is still aligned with its box
        reduced = vary(reduced.copy(), Rect(*reduced_box.tolist()), rng)
    signed_scale = scale / reduction * (-1 if mirrored else 1, 1)
    transform = _build_affine(compute_centres(reduced_box[None])[0], jittered_centre, signed_scale, angle)
    camera = config.camera_augmentation if jitter else None
    if camera:
        homography = camera.sample_homography(jittered_centre, object_box[2], rng)
        transform, object_box = homography @ transform, transform_boxes(object_box[None], homography)[0]
    # Replicate a photo's border, as scanning does. For a crop, reflection is closer to the missing context.
    border = cv2.BORDER_REFLECT if crop else cv2.BORDER_REPLICATE
    patch = warp_pixels(reduced, transform, (exact_grid * window.cell).tolist(), border)
    if jitter:
        if rng.random() < _OCCLUSION_PROBABILITY:
            _occlude_object(patch, object_box, rng)
        patch = _jitter_photometry(patch, rng)
        if camera:
            patch = camera.degrade(patch, object_box[2], rng)
        if rng.random() < _TRUNCATION_PROBABILITY:
            _truncate_object(patch, object_box, window.overhang, rng)
    if patch.ndim == 3 and rng.random() < config.grey_fraction:
        patch = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY)

    feature_map = resample_feature_map(compute_channels(convert_colour_space(patch, window), window), grid[1], grid[0])
    (left, top), (right, bottom) = np.broadcast_to(leading_margin, 2), leading_margin + window_size
    (x0, y0), (x1, y1) = np.rint([cell_size * leading_margin, cell_size * (leading_margin + window_size)]).astype(int)
    box_delta = encode_box_deltas(np.hstack([centre - box_size / 2, box_size])[None], object_box[None])[0]
    return PositiveWindow(feature_map[:, top:bottom, left:right], box_delta, patch[y0:y1, x0:x1])


def _build_affine(source: np.ndarray, target: np.ndarray, scale: np.ndarray, angle: float) -> np.ndarray:
    """Return the 3x3 matrix that scales, rotates by `angle` radians and maps the point `source` to `target`."""
    cosine, sine = math.cos(angle), math.sin(angle)
    linear = np.array([[cosine, -sine], [sine, cosine]]) * scale
    return np.vstack([np.column_stack([linear, target - linear @ source]), [0, 0, 1]])


def _jitter_photometry(patch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    contrast = min(1.0, rng.uniform(_MIN_CONTRAST, 1.5))
    curve = contrast * (np.arange(256) / 255) ** math.exp(rng.normal(0, _LOG_GAMMA_STD)) + rng.uniform(0, 1 - contrast)
    return cv2.LUT(patch, np.rint(255 * curve).astype(np.uint8))


def _occlude_object(patch: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> None:
    """Apply random erasing, so that the detector depends on no single detail, such as a blanked number plate."""
    area = rng.uniform(0.3, 1) * _MAX_OCCLUDED_FRACTION
    width_fraction = area ** rng.random()
    size = box[2:] * (width_fraction, area / width_fraction)
    corner = box[:2] + rng.random(2) * (box[2:] - size)
    (left, top), (right, bottom) = np.maximum(np.rint([corner, corner + size]), 0).astype(int)
    patch[top:bottom, left:right] = rng.integers(256)


def _truncate_object(patch: np.ndarray, box: np.ndarray, overhang: float, rng: np.random.Generator) -> None:
    """Simulate an image border that crosses one edge of `box`."""
    axis, depth = rng.integers(2), rng.uniform(0, overhang)
    lines = patch if axis else patch.swapaxes(0, 1)
    is_leading_edge = rng.random() < 0.5
    edge = min(max(round(box[axis] + box[axis + 2] * (depth if is_leading_edge else 1 - depth)), 0), len(lines) - 1)
    lines[slice(0, edge) if is_leading_edge else slice(edge, None)] = lines[edge]
