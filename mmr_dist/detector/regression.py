"""Bounding-box regression: a linear map from a window's feature map to its box deltas."""

import numpy as np

_RIDGE_PENALTY = 1.0


def fit_box_weights(windows: np.ndarray, box_deltas: np.ndarray) -> np.ndarray:
    """`Detector.box_weights`, by ridge regression from (n, channels, rows, columns) to (n, 4)."""
    values = windows.astype(np.float32)
    mean = values.mean(axis=0)
    values -= mean
    # Standardize per channel, not per cell, which would amplify the noise of low-variance cells.
    channel_std = np.broadcast_to(values.std(axis=(0, 2, 3))[:, None, None] + 1, mean.shape)
    values = (values / channel_std).reshape(len(values), -1)
    # Solve the dual problem, whose size is independent of the feature count.
    gram = (values @ values.T).astype(np.float64)
    gram[np.diag_indices_from(gram)] += _RIDGE_PENALTY * values.shape[1]
    mean_delta = box_deltas.mean(axis=0)
    weights = values.T @ np.linalg.solve(gram, box_deltas - mean_delta) / channel_std.reshape(-1, 1)
    return np.vstack([weights, mean_delta - mean.reshape(-1) @ weights]).astype(np.float32)
