"""Within-class covariance normalization (WCCN), which suppresses the directions in which a class varies."""

import numpy as np

_MIN_VARIANCE = 1e-12


def fit_within_class_whitening(features: np.ndarray, labels: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return a float32 (features, features) matrix to right-multiply by. It scales no direction by more than 1.

    `shrinkage` times the mean within-class variance is added to the variance of every direction.
    """
    residuals = features.astype(np.float64)
    for label in np.unique(labels):
        residuals[labels == label] -= residuals[labels == label].mean(axis=0)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    variances = np.maximum(variances, 0) + shrinkage * variances.mean() + _MIN_VARIANCE
    return ((axes * np.sqrt(variances.min() / variances)) @ axes.T).astype(np.float32)
