"""Fitting 2DPCA and the scaling. The covariances are sums over image matrices, so the sums of blocks add up."""

from dataclasses import replace

import numpy as np

from mmr_dist.logo.predictor import MatrixProjection, project_matrices
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.svm.sampling import SampleTargets
from mmr_dist.svm.whitening import fit_within_class_whitening

_WHITENING_SHRINKAGE = 1.0
_MIN_SPREAD = 1e-4  # a feature that varies less is treated as constant, and is not rescaled


def sum_moments(matrices: np.ndarray, subset_masks: np.ndarray) -> np.ndarray:
    """Sum over (n, rows, columns) matrices X for several subsets at once. `subset_masks` is (subsets, n) bool.

    Each subset gets one float64 row: the sums of X, X X' and X' X, flattened.
    """
    matrices = matrices.astype(np.float32)
    transposed = np.ascontiguousarray(matrices.transpose(0, 2, 1))
    terms = matrices, matrices @ transposed, transposed @ matrices
    return np.hstack([subset_masks.astype(np.float64) @ term.reshape(len(matrices), -1) for term in terms])


def fit_projection(
    moments: np.ndarray, matrices: np.ndarray, targets: SampleTargets, settings: LogoSettings
) -> MatrixProjection:
    """Fit the axes from one subset's summed `moments`, and the scaling and whitening from its `matrices`."""
    count, rows, columns = matrices.shape
    mean, row_products, column_products = np.split(moments / count, [rows * columns, rows * (columns + rows)])
    mean = mean.reshape(rows, columns)
    column_axes = _compute_principal_axes(
        column_products.reshape(columns, columns) - mean.T @ mean, settings.components
    )
    row_axes = np.eye(rows, dtype=np.float32)
    if settings.row_components:
        covariance = row_products.reshape(rows, rows) - mean @ mean.T
        row_axes = np.ascontiguousarray(_compute_principal_axes(covariance, settings.row_components).T)

    features = project_matrices(row_axes, matrices, column_axes)
    if settings.scaling == "each":
        origin, spread = features.min(axis=0), np.ptp(features, axis=0)
    else:
        origin = features.mean(axis=0)
        spread = np.full_like(origin, np.sqrt(2 * features.var(axis=0).sum()))
    projection = MatrixProjection(
        row_axes, column_axes, origin, 1 / np.where(spread > _MIN_SPREAD, spread, np.float32(1))
    )
    if not settings.whitening:
        return projection
    return replace(
        projection,
        whitening=_fit_whitening((features - origin) * projection.scale, targets, settings.whitened_features),
    )


def _fit_whitening(features: np.ndarray, targets: SampleTargets, axis_count: int) -> np.ndarray:
    """Return PCA and whitening as one matrix. It preserves the total variance, so that the same gammas apply."""
    centered = features - features.mean(axis=0)
    covariance = centered.T @ centered / len(features)
    matrix = _compute_principal_axes(covariance, axis_count)
    is_logo = ~targets.is_synthetic_negative
    if is_logo.any():
        matrix = matrix @ fit_within_class_whitening(
            (centered @ matrix)[is_logo], targets.labels[is_logo], _WHITENING_SHRINKAGE
        )
    before, after = (np.trace(values) + _MIN_SPREAD**2 for values in (covariance, matrix.T @ covariance @ matrix))
    return matrix * np.sqrt(before / after)


def _compute_principal_axes(covariance: np.ndarray, count: int) -> np.ndarray:
    """Return eigenvectors as columns, by descending eigenvalue."""
    return np.ascontiguousarray(np.linalg.eigh(covariance)[1][:, ::-1][:, :count], np.float32)
