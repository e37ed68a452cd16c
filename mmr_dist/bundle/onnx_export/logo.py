"""The graph of the logo classifier."""

from collections.abc import Callable

import numpy as np

from mmr_dist.bundle.onnx_export.builder import Classification, Tensor, concatenate
from mmr_dist.bundle.onnx_export.images import convert_to_grey, stretch_image
from mmr_dist.bundle.onnx_export.svm import compute_decision_values
from mmr_dist.logo import orientations, photometric
from mmr_dist.logo.inputs import MATRIX_EXTRACTORS
from mmr_dist.logo.model import LogoClassifier
from mmr_dist.logo.predictor import MIN_CONTRAST
from mmr_dist.logo.scores import LogoCalibration
from mmr_dist.logo.settings import InputName

_PADDING = 4  # pixels that the two blurs and the second derivative reach


def classify_logo(model: LogoClassifier, rgb: Tensor) -> Classification:
    scores = score_logo(model, convert_to_grey(rgb))
    best_score = scores.reduce("Max")
    return Classification(scores, (best_score > 0.0) & (best_score >= float(model.min_score)))


def score_logo(model: LogoClassifier, grey: Tensor) -> Tensor:
    """Map a grey image of any size to (labels,) probabilities."""
    predictor, projection = model.predictor, model.predictor.projection
    size = MATRIX_EXTRACTORS[predictor.input].crop_size
    crop = stretch_image(grey, (size, size))
    preprocessed = _equalize_histogram(crop) if predictor.input in ("multiscale", "equalized") else crop
    matrices = _EXTRACTORS[predictor.input](_apply_transforms(preprocessed, predictor.views, size))
    projected = (projection.row_axes @ matrices @ projection.column_axes).reshape(len(predictor.views), -1)
    features = (projected - projection.origin) * projection.scale
    if projection.whitening is not None:
        features = features @ projection.whitening
    decisions = compute_decision_values(predictor.ensemble, features) - predictor.view_penalties[:, None, None]
    has_contrast = crop.reduce("Max") - crop.reduce("Min") >= float(MIN_CONTRAST)
    return has_contrast.select(_calibrate(model.calibration, decisions.reduce("Max", 0)), 0.0)


def _equalize_histogram(crop: Tensor) -> Tensor:
    histogram = crop.reshape(-1, 1).equals(np.arange(256.0)).astype(np.float32).reduce("Sum", 0, keepdims=True)
    weights = (histogram @ photometric.smooth_histograms(np.eye(256))).apply("Pow", photometric.HISTOGRAM_EXPONENT)
    lookup_table = weights.reshape(-1).apply("CumSum", 0) * (255.0 / weights.reduce("Sum"))
    return lookup_table.take(crop.astype(np.int64))


def _apply_transforms(crop: Tensor, transforms: np.ndarray, size: int) -> Tensor:
    """Sample `crop` bilinearly, replicating its border. A transform's coordinates span -0.5 to 0.5."""
    x, y = np.meshgrid(*[(np.arange(size) + 0.5) / size - 0.5] * 2)
    positions = np.einsum("tij,jyx->ityx", transforms, np.stack([x, y, np.ones_like(x)]))
    positions = np.clip((positions + 0.5) * size - 0.5, 0, size - 1)
    corners = np.minimum(positions, size - 2).astype(np.int32)
    x_fractions, y_fractions = map(crop.graph.add_constant, positions - corners)
    pixels, indices = crop.reshape(-1), crop.graph.add_constant(corners[1] * size + corners[0])
    top_left, top_right, bottom_left, bottom_right = (
        pixels.apply("Slice", [offset], [size * size]).take(indices) for offset in (0, 1, size, size + 1)
    )
    top = top_left + x_fractions * (top_right - top_left)
    return top + y_fractions * (bottom_left + x_fractions * (bottom_right - bottom_left) - top)


def _calibrate(calibration: LogoCalibration, decisions: Tensor) -> Tensor:
    slopes, offsets = calibration.sigmoids.T
    scores = (decisions * slopes + offsets).apply("Sigmoid").reduce("Mean", 0)
    scores = scores / scores.reduce("Sum").maximum(1.0)
    is_winner = scores.apply("Hardmax")
    extra_odds = float(calibration.winner_odds - 1)
    return (scores * (1.0 + extra_odds * is_winner) / (1.0 + extra_odds * scores.reduce("Max"))).minimum(1.0)


def _compute_multiscale_matrices(crops: Tensor) -> Tensor:
    blur = orientations.SECOND_SCALE_BLUR
    first_scale = _compute_orientation_matrices(crops, orientations.FIRST_SCALE_BALANCE)
    second_scale = _compute_orientation_matrices(blur @ crops @ blur.T)
    return concatenate([first_scale, orientations.SECOND_SCALE_WEIGHT * second_scale], axis=2)


def _compute_orientation_matrices(crops: Tensor, balance: float = 0) -> Tensor:
    """Map (n, size, size) to (n, cells, maps). Every filter is separable, so it is a matrix on each side."""
    size, angle_count = orientations.CROP_SIZE, orientations.ANGLE_COUNT

    def blur(matrix: np.ndarray, outer_tap: float) -> np.ndarray:
        return (1 - 2 * outer_tap) * matrix + outer_tap * (np.roll(matrix, 1, 0) + np.roll(matrix, -1, 0))

    def shift(matrix: np.ndarray, offset: int) -> np.ndarray:
        return matrix[_PADDING + offset :][:size]

    fine = blur(np.pad(np.eye(size), ((_PADDING, _PADDING), (0, 0)), "edge"), orientations.FINE_BLUR)
    coarse = blur(fine, orientations.COARSE_BLUR)
    gradient, slope = (shift(fine, 1) - shift(fine, -1)) / 2, shift(coarse, 1) - shift(coarse, -1)
    curvature = shift(coarse, 2) + shift(coarse, -2) - 2 * shift(coarse, 0)
    crops = crops - crops.reduce("Mean")  # reduces the rounding error of the derivatives
    dx, dy = shift(fine, 0) @ crops @ gradient.T, gradient @ crops @ shift(fine, 0).T
    dxx, dyy = shift(coarse, 0) @ crops @ curvature.T, curvature @ crops @ shift(coarse, 0).T
    sign = (dxx + dyy >= 0.0).select(0.25, -0.25)
    directions = _pool_bins(dx, dy, orientations.BIN_TABLE[: 2 * angle_count])
    ridges = _pool_bins(sign * (dxx - dyy), sign * (2 * slope @ crops @ slope.T), orientations.BIN_TABLE[-angle_count:])
    edges = np.tile(np.eye(angle_count), 2) @ directions
    families = zip((edges, directions, ridges), orientations.FAMILY_WEIGHTS, strict=True)
    return concatenate([_normalize_maps(*family, balance) for family in families], axis=1).transpose(0, 2, 1)


def _pool_bins(x: Tensor, y: Tensor, bin_table: np.ndarray) -> Tensor:
    """Map the vector field (`x`, `y`) to (n, bins, cells)."""
    size = orientations.CROP_SIZE
    fields = concatenate([field.reshape(0, 1, -1) for field in (x, y, (x * x + y * y).apply("Sqrt"))], axis=1)
    responses = (bin_table @ fields).apply("Relu").reshape(0, 0, size, size)
    return (orientations.POOLING @ (responses @ orientations.POOLING.T)).reshape(0, 0, -1)


def _normalize_maps(maps: Tensor, length: float, balance: float) -> Tensor:
    roots = maps.apply("Sqrt")
    if balance:
        roots = roots / (roots.reduce("Mean", 2, keepdims=True) + orientations.MIN_MAP_MEAN).apply("Pow", balance)
    centered = (roots - roots.reduce("Mean", 1, 2, keepdims=True)) * orientations.CELL_WEIGHTS
    return centered * (length / (centered.reduce("L2", 1, 2, keepdims=True) + 0.01))


_EXTRACTORS: dict[InputName, Callable[[Tensor], Tensor]] = {
    "multiscale": _compute_multiscale_matrices,
    "equalized": _compute_orientation_matrices,
    "orientations": _compute_orientation_matrices,
    "pixels": lambda crops: crops / 255.0,
}
