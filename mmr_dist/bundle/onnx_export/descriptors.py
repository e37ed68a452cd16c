"""The graph of `make_model.descriptors`."""

import cv2
import numpy as np

from mmr_dist.bundle.onnx_export.builder import Tensor
from mmr_dist.bundle.onnx_export.images import filter_image
from mmr_dist.make_model import descriptors as reference
from mmr_dist.make_model.descriptors import BORDER, CELLS, ORIENTATIONS, DescriptorExtractor
from mmr_dist.make_model.framing import GRID_STEP

# The odd polynomial by which cv2.cartToPolar approximates the arctangent on [0, 1], highest power first.
_ARCTANGENT_COEFFICIENTS = (-0.04432655554792128, 0.1555786518463281, -0.3258083974640975, 0.9997878412794807)


def compute_dense_descriptors(extractor: DescriptorExtractor, frame: Tensor) -> Tensor:
    """Map a grey image of the extractor's size to (rows * columns, dimensions) descriptors."""
    cells = _compute_cells(extractor, frame).apply("Unsqueeze", [0])
    kernels = extractor.projection.reshape(CELLS, CELLS, ORIENTATIONS, -1).transpose(3, 2, 0, 1)
    energy = cells.reduce("SumSquare", 1, keepdims=True).apply("Conv", np.ones((1, 1, CELLS, CELLS)), dilations=[2, 2])
    projected = cells.apply("Conv", kernels, dilations=[2, 2]) / (energy + 1e-12).apply("Sqrt")
    centered = projected.reshape(len(kernels), -1).transpose(1, 0) - extractor.mean @ extractor.projection
    norms = (centered.reduce("SumSquare", 1, keepdims=True) + 1e-12).apply("Sqrt")
    return centered * ((energy.reshape(-1, 1) > 0.0).astype(np.float32) / norms)


def convert_to_polar(dx: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    """Return the magnitude of a gradient, and its unsigned orientation in radians, from -pi/2 to pi/2."""
    x, y = abs(dx), abs(dy)
    ratio = x.minimum(y) / (x.maximum(y) + 1e-16)
    squared = ratio * ratio
    polynomial = squared * _ARCTANGENT_COEFFICIENTS[0] + _ARCTANGENT_COEFFICIENTS[1]
    for coefficient in _ARCTANGENT_COEFFICIENTS[2:]:
        polynomial = polynomial * squared + coefficient
    angle = abs((y > x).astype(np.float32) * (np.pi / 2) - polynomial * ratio)
    return (dx * dx + dy * dy).apply("Sqrt"), angle * (1.0 - 2.0 * (dx * dy < 0.0).astype(np.float32))


def _compute_cells(extractor: DescriptorExtractor, frame: Tensor) -> Tensor:
    """Return the (orientations, rows, columns) roots of the histograms, with a border."""
    (columns, rows), graph = extractor.grid, frame.graph
    # No gradient that the masked area affects is visible, so that area needs no filling.
    visible, visible_fraction = reference.compute_visibility_mask(extractor.size, extractor.masked_area)
    intensities = graph.add_constant(reference.TONE_CURVE).apply("GatherElements", frame.astype(np.int32).reshape(-1))
    intensities = intensities.reshape(1, *visible.shape)
    magnitude, angle = convert_to_polar(
        filter_image(intensities, [-1, 0, 1], 1), filter_image(intensities, 1, [-1, 0, 1])
    )
    half = ORIENTATIONS / 2
    bin_centers = (np.arange(ORIENTATIONS).reshape(-1, 1, 1) + half) % ORIENTATIONS - half
    weights = (abs(abs(angle * (ORIENTATIONS / np.pi) - bin_centers) - half) - (half - 1)).apply("Relu")
    row_sums = (weights * (magnitude * visible)).reshape(-1, GRID_STEP, columns * GRID_STEP).reduce("Sum", 1)
    histograms = (row_sums @ np.eye(columns).repeat(GRID_STEP, axis=0)).reshape(ORIENTATIONS, rows, columns)

    box_taps = (np.full(length, 1 / length) for length in reference.CONTRAST_BLOCKS)
    strength = filter_image(histograms.reduce("Sum", 0, keepdims=True), *box_taps)
    contrast = strength / (cv2.blur(visible_fraction, reference.CONTRAST_BLOCKS) + 1e-3)
    histograms = histograms / (contrast + reference.MIN_CONTRAST)
    average = histograms.reduce("Sum", 1, 2, keepdims=True) / (visible_fraction.sum() + 1)
    cells = filter_image(histograms + (1 - visible_fraction) * average, *[reference.TRIANGLE_KERNEL] * 2)
    border = np.pad(np.zeros((rows, columns)), BORDER, constant_values=1)
    return (cells.apply("Pad", [0, BORDER, BORDER] * 2) + border * average).apply("Sqrt")
