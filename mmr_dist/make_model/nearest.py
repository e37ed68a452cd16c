"""Lowe's matcher: pairs each query keypoint with its nearest selected keypoint, regardless of position."""

import numpy as np

_LOWE_RATIO = 0.9


def match_nearest(query: np.ndarray, selected: np.ndarray, class_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices in `query` and `selected` of matching SIFT descriptors. `class_indices` must be sorted.

    The ratio test compares with the nearest keypoint of another class, since keypoints pooled from several images
    of one class are near-duplicates.
    """
    if not len(query) or not len(selected):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    query = query.astype(np.float32)
    squared = (-2 * query) @ selected.T
    squared += np.einsum("kd,kd->k", selected, selected)
    squared += np.einsum("qd,qd->q", query, query)[:, None]
    nearest = squared.argmin(axis=1)
    closest = squared[np.arange(len(query)), nearest]
    for row, class_index in zip(squared, class_indices[nearest], strict=True):
        row[slice(*np.searchsorted(class_indices, (class_index, class_index + 1)))] = np.inf
    paired = np.flatnonzero(closest < _LOWE_RATIO**2 * squared.min(axis=1))
    return paired, nearest[paired]
