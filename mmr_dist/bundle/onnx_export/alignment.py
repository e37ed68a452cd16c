"""The graph of `make_model.alignment`."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from mmr_dist.bundle.onnx_export import image_quality
from mmr_dist.bundle.onnx_export.builder import Tensor, concatenate
from mmr_dist.bundle.onnx_export.descriptors import convert_to_polar
from mmr_dist.bundle.onnx_export.images import BoxTensors, crop_and_resize, filter_image
from mmr_dist.make_model import alignment as reference
from mmr_dist.make_model.framing import GRID_STEP
from mmr_dist.make_model.image_quality import UNDEREXPOSED_MEDIAN_LEVEL, UNDEREXPOSED_WHITE_LEVEL

_PYRAMID_TAPS = np.array([1, 4, 6, 4, 1]) / 16
_SCHARR_TAPS = ([-1, 0, 1], [3, 10, 3])
_PARAMETER_COUNT = 8  # of a homography


@dataclass(frozen=True)
class RegionContext:
    pixels: Tensor
    frame_size: tuple[int, int]
    is_brightened: Tensor
    score_gain: Tensor

    @classmethod
    def from_region(cls, rgb: Tensor, region: BoxTensors, frame_size: tuple[int, int]) -> Self:
        (width, height), graph, margin = frame_size, rgb.graph, _compute_margin(frame_size)
        dx, dy = float(margin) * region.width / float(width), float(margin) * region.height / float(height)
        expanded = BoxTensors(region.x - dx, region.y - dy, region.width + 2.0 * dx, region.height + 2.0 * dy)
        pixels = crop_and_resize(rgb, expanded, *(graph.add_constant(length + 2.0 * margin) for length in frame_size))
        median_level, white_level = (
            image_quality.compute_frame_quantile(pixels, margin, frame_size, quantile) for quantile in (0.5, 0.99)
        )
        is_underexposed = (white_level < float(UNDEREXPOSED_WHITE_LEVEL)) | (
            median_level < float(UNDEREXPOSED_MEDIAN_LEVEL)
        )
        (corrected,) = graph.add_conditional(
            is_underexposed,
            lambda: [image_quality.brighten_and_denoise(pixels, white_level, margin, frame_size)],
            [pixels],
        )
        frame = pixels.apply("Slice", [margin] * 2, [-margin] * 2, [1, 2])
        return cls(corrected, frame_size, is_underexposed, image_quality.compute_blur_gain(frame))

    def warp(self, homography: Tensor) -> Tensor:
        (width, height), size = self.frame_size, np.add(self.frame_size, 2 * _compute_margin(self.frame_size))
        x, y = ((np.arange(length) - (length - 1) / 2) / (width / 2) for length in self.frame_size)
        x_column, y_column, translation = (homography.take(index, 1).reshape(3, 1, 1) for index in range(3))
        points = x_column * x + (y_column * y[:, None] + translation)
        grid = (points.slice(0, 2) / points.slice(2, 3) * (width / size).reshape(2, 1, 1)).transpose(1, 2, 0)
        batch = self.pixels.apply("Unsqueeze", [0])
        warped = batch.apply("GridSample", grid.apply("Unsqueeze", [0]), padding_mode="border")
        return warped.reshape(1, height, width).round()


def estimate_roll(front: Tensor) -> Tensor:
    reduced = filter_image(front, _PYRAMID_TAPS, _PYRAMID_TAPS).apply("Slice", [0, 0], [2**31] * 2, [1, 2], [2, 2])
    smoothed = image_quality.apply_gaussian((reduced + 0.5).floor().apply("Sqrt"), 0.8)
    magnitude, angle = convert_to_polar(
        filter_image(smoothed, *_SCHARR_TAPS), filter_image(smoothed, *_SCHARR_TAPS[::-1])
    )
    bins = (angle * (180 / np.pi)).round().astype(np.int64).apply("Mod", 180).reshape(-1)
    histogram = front.graph.add_node("ScatterElements", np.zeros(180), bins, magnitude.reshape(-1), reduction="add")
    max_roll = reference.MAX_ROLL_DEGREES
    smoothing = np.array([np.convolve(row, reference.ROLL_KERNEL, "same") for row in np.eye(180)])
    best = (histogram @ smoothing[:, 90 - max_roll : 91 + max_roll]).argmax()
    return front.graph.add_constant(np.radians(np.arange(-max_roll, max_roll + 1))).take(best)


def sharpen_horizontally(front: Tensor) -> Tensor:
    radius, gain = int(3 * reference.DEBLURRING_SIGMA) + 1, reference.DEBLURRING_GAIN
    # OpenCV blurs uint8 images with taps of 8 bits, which its impulse response reveals.
    impulse = np.pad(np.full((1, 1), 255, np.uint8), ((0, 0), (radius, radius)))
    taps = cv2.GaussianBlur(impulse, (0, 1), sigmaX=reference.DEBLURRING_SIGMA) / 256
    return (front * (1 + gain) - (filter_image(front, taps, 1) + 0.5).floor() * gain).round().clip(0.0, 255.0)


def fit_homography(
    positions: Tensor, matched_positions: Tensor, similarity: Tensor, frame_size: tuple[int, int]
) -> Tensor:
    source, target = (
        ((points + 0.5) * (2.0 * GRID_STEP) - np.array(frame_size, float)) / float(frame_size[0])
        for points in (positions, matched_positions)
    )
    homogeneous = source.apply("Pad", [0, 0, 0, 1], 1.0).reshape(-1, 1, 1, 3)
    affine = (homogeneous * np.eye(2)[:, :, None]).reshape(-1, 2, 6)
    projective = (0.0 - target).reshape(-1, 2, 1) * source.reshape(-1, 1, 2)
    # (keypoints, 2, parameters + 1): the design matrix, then the displacement.
    system = concatenate([affine, projective, (target - source).reshape(-1, 2, 1)], axis=2)
    prior_weights = similarity.maximum(1e-3).apply("Pow", 4.0)

    def solve_weighted(weights: Tensor) -> Tensor:
        weighted = system.slice(0, _PARAMETER_COUNT, 2) * (weights / weights.reduce("Sum")).reshape(-1, 1, 1)
        normal = weighted.reshape(-1, _PARAMETER_COUNT).transpose(1, 0) @ system.reshape(-1, _PARAMETER_COUNT + 1)
        return _solve_positive_definite(normal + np.pad(reference.RIDGE, ((0, 0), (0, 1))))

    parameters = solve_weighted(prior_weights)
    for scale in reference.INLIER_SCALES:
        divisor = 1.0 + (system @ parameters.apply("Pad", [0, 1], -1.0)).reduce("SumSquare", 1) / scale**2
        parameters = solve_weighted(prior_weights / (divisor * divisor))
    return parameters.apply("Pad", [0, 1]).reshape(3, 3) + np.eye(3)


def _solve_positive_definite(augmented: Tensor) -> Tensor:
    """Gauss-Jordan elimination, which needs no pivoting here. ONNX has no linear solver."""
    identity = augmented.graph.add_constant(np.eye(_PARAMETER_COUNT))

    def eliminate_column(index: Tensor, matrix: Tensor) -> list[Tensor]:
        row = matrix.take(index)
        row, unit = row / row.take(index), identity.take(index).reshape(-1, 1)
        return [matrix - matrix.take(index, 1).reshape(-1, 1) * row + unit * row]

    return augmented.graph.add_loop(_PARAMETER_COUNT, eliminate_column, [augmented])[0].take(_PARAMETER_COUNT, 1)


def _compute_margin(frame_size: tuple[int, int]) -> int:
    return round(reference.CONTEXT_MARGIN * frame_size[0])
