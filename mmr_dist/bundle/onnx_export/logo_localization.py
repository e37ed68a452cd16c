"""The graph of the logo search in a vehicle's box."""

import cv2
import numpy as np

from mmr_dist.bundle.onnx_export.builder import Tensor
from mmr_dist.bundle.onnx_export.images import BoxTensors, create_range, crop_and_resize, crop_image
from mmr_dist.vehicle import logo_localization as reference
from mmr_dist.vehicle.logo_localization import STRIP_WIDTH, LogoSearchArea

_BLUR_TAPS = cv2.getGaussianKernel(9, 1).ravel()
_DERIVATIVE_TAPS = np.array([-1.0, 0.0, 1.0])


def crop_logo(area: LogoSearchArea, rgb: Tensor, front: BoxTensors) -> Tensor:
    """Return the grey crop of the logo that `LogoSearchArea.find_logo` locates."""
    rows = _crop_search_area(area, rgb, front)
    corrected = rows.graph.add_constant(reference.GAMMA_TABLE).take(rows.astype(np.int64))
    intensities = _filter_columns(_filter_rows(corrected, _BLUR_TAPS), _BLUR_TAPS)
    vertical_edges, horizontal_edges = (
        apply(intensities, _DERIVATIVE_TAPS) for apply in (_filter_rows, _filter_columns)
    )
    axis = _find_symmetry_axis(vertical_edges)
    edges = vertical_edges.apply("Abs") - reference.HORIZONTAL_EDGE_WEIGHT * horizontal_edges.apply("Abs")
    row_count, size = rows.get_length(0), float(area.logo_size)
    center = _compute_blob_profile(edges.apply("Relu"), axis, area.logo_size).argmax().astype(np.float32)
    height = row_count.minimum(size)
    top = (center - (height / 2.0).apply("Floor")).clip(0.0, row_count - height)
    return crop_image(rows, BoxTensors(axis - size // 2, top, rows.graph.add_constant(size), height)).apply(
        "Unsqueeze", [0]
    )


def _crop_search_area(area: LogoSearchArea, rgb: Tensor, front: BoxTensors) -> Tensor:
    """Return the (rows, STRIP_WIDTH) part of the central strip that `area` covers."""
    width, height = reference.STRIP_WIDTH_FRACTION * front.width, (1 + reference.TOP_MARGIN) * front.height
    region = BoxTensors(front.x + (front.width - width) / 2.0, front.y + front.height - height, width, height)
    min_height, max_height = reference.STRIP_HEIGHT_RANGE
    strip_height = (float(STRIP_WIDTH) * height / width.maximum(1.0)).clip(float(min_height), float(max_height))
    strip_height = strip_height.apply("Round")
    strip = crop_and_resize(rgb, region, rgb.graph.add_constant(float(STRIP_WIDTH)), strip_height)
    spans = np.array([area.get_row_slice(length).indices(length)[:2] for length in range(max_height + 1)])
    span = rgb.graph.add_constant(spans[..., None]).take(strip_height.astype(np.int64))
    return strip.reshape(-1, STRIP_WIDTH).apply("Slice", span.take(0), span.take(1))


def _filter_rows(image: Tensor, taps: np.ndarray) -> Tensor:
    """Correlate each row with `taps`, reflecting at the border."""
    return image @ cv2.filter2D(np.eye(STRIP_WIDTH), -1, taps[None])


def _filter_columns(image: Tensor, taps: np.ndarray) -> Tensor:
    row_count = image.get_length(0)
    offsets = np.arange(len(taps), dtype=float) - len(taps) // 2
    indices = (create_range(row_count).reshape(-1, 1) + offsets).apply("Abs")
    reflected = indices.minimum(2.0 * (row_count - 1.0) - indices).apply("Abs").minimum(row_count - 1.0)
    return (image.take(reflected.astype(np.int64)) * taps[:, None]).reduce("Sum", 1)


def _find_symmetry_axis(vertical_edges: Tensor) -> Tensor:
    edges = vertical_edges.apply("Sign") * vertical_edges.apply("Abs").apply("Sqrt")
    radius, offsets = reference.AXIS_SEARCH_RADIUS, np.arange(1, reference.SYMMETRY_RADIUS + 1)
    axes = STRIP_WIDTH // 2 + np.arange(-radius, radius + 1)[:, None]
    products = (edges.transpose(1, 0) @ edges).reshape(-1).take((axes - offsets) * STRIP_WIDTH + axes + offsets)
    return (0.0 - products.reduce("Sum", 1)).argmax().astype(np.float32) + float(axes[0, 0])


def _compute_blob_profile(edges: Tensor, axis: Tensor, logo_size: int) -> Tensor:
    sigma = reference.BLOB_SIGMA * logo_size

    def compute_gaussian(offsets: Tensor) -> Tensor:
        return (offsets * offsets * (-0.5 / sigma**2)).apply("Exp")

    rows = create_range(edges.get_length(0))
    near_axis = edges @ compute_gaussian(np.arange(STRIP_WIDTH, dtype=float) - axis).reshape(-1, 1)
    return (compute_gaussian(rows.reshape(-1, 1) - rows) @ near_axis).reshape(-1)
