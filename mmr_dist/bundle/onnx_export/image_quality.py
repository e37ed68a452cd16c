"""The graph of `make_model.image_quality`."""

import sys

import cv2
import numpy as np

from mmr_dist.bundle.onnx_export.builder import Tensor
from mmr_dist.bundle.onnx_export.images import filter_image
from mmr_dist.make_model import image_quality as reference
from mmr_dist.make_model.framing import GRID_STEP


def compute_frame_quantile(pixels: Tensor, margin: int, frame_size: tuple[int, int], quantile: float) -> Tensor:
    """Return the `quantile` of every fourth pixel inside `margin`, interpolated as NumPy does."""
    sample = pixels.apply("Slice", [margin] * 2, [-margin] * 2, [1, 2], [4, 4]).reshape(-1)
    rank = (1 - quantile) * (frame_size[0] * frame_size[1] // 16 - 1)
    count = int(rank) + 2
    return sample.find_largest(count)[0] @ np.maximum(1 - abs(np.arange(count) - rank), 0)


def brighten_and_denoise(pixels: Tensor, white_level: Tensor, margin: int, frame_size: tuple[int, int]) -> Tensor:
    fine, coarse = (apply_gaussian(pixels, sigma) for sigma in (reference.FINE_SIGMA, reference.COARSE_SIGMA))
    detail = fine - coarse
    energy = apply_gaussian(detail * detail, reference.ENERGY_SIGMA)
    noise = reference.NOISE_FACTOR * compute_frame_quantile(energy, margin, frame_size, reference.NOISE_QUANTILE)
    denoised = coarse + detail * energy / (energy + (noise + reference.EPSILON))
    scale = (255.0 - reference.BLACK_LEVEL) / white_level.maximum(float(reference.MIN_WHITE_LEVEL))
    return (denoised * scale + float(reference.BLACK_LEVEL)).round().minimum(255.0)


def compute_match_weights(frame: Tensor) -> Tensor:
    """Return the weights of the grid positions in row-major order."""
    smoothed = apply_gaussian(frame, reference.GRADIENT_SIGMA)
    dx, dy = filter_image(smoothed, [-1, 0, 1], 1), filter_image(smoothed, 1, [-1, 0, 1])
    energy, size = (dx * dx + dy * dy).apply("Unsqueeze", [0]), [GRID_STEP] * 2
    blocks = energy.apply("AveragePool", kernel_shape=size, strides=size).take(0)
    blocks = apply_gaussian(blocks, reference.WEIGHT_SIGMA).reshape(-1) + reference.EPSILON
    return blocks / (blocks + reference.HALF_WEIGHT_ENERGY * blocks.reduce("Mean"))


def compute_blur_gain(frame: Tensor) -> Tensor:
    smoothed = apply_gaussian(frame, reference.FINE_SIGMA)

    def compute_curvature(axis: int, lag: int) -> Tensor:
        after, center, before = (
            smoothed.slice(start, end, axis) for start, end in [(2 * lag, sys.maxsize), (lag, -lag), (0, -2 * lag)]
        )
        return abs(after - 2.0 * center + before).reduce("Mean") + reference.EPSILON

    vertical, horizontal = (
        compute_curvature(axis, 1) / compute_curvature(axis, reference.SHARPNESS_LAG) for axis in (1, 2)
    )
    (low, high), (low_gain, high_gain) = reference.SHARPNESS_LEVELS, reference.BLUR_GAINS
    return low_gain + ((vertical.minimum(horizontal) - low) / (high - low)).clip(0.0, 1.0) * (high_gain - low_gain)


def apply_gaussian(image: Tensor, sigma: float) -> Tensor:
    """Uses the taps that cv2.GaussianBlur chooses for a float image."""
    return filter_image(image, *[cv2.getGaussianKernel(round(8 * sigma + 1) | 1, sigma)] * 2)
