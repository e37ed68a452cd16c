"""Clusters of unknown objects that look like one model."""

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from sklearn.decomposition import PCA

from mmr_dist.core.hashing import create_rng

NO_CLUSTER = 0

_MAX_FITTED_SAMPLES = 4000  # bounds the quadratic memory of the distance matrices
_COMPONENT_COUNT = 128
_MIN_CLUSTER_SIZE = 3
_WITHIN_CLASS_REGULARIZATION = 1.0
_DEFAULT_MAX_DISTANCE = 0.5
_MIN_NAMED_CLASSES = 3
_BETWEEN_CLASS_QUANTILE = 0.01


def embed_appearances(appearances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return unit vectors in which the variation within the named classes, such as lighting, is suppressed.

    `labels` holds a class index for each named object, and -1 for each unknown one.
    """
    sample = _select_sample(len(appearances))
    component_count = min(_COMPONENT_COUNT, len(sample) - 1, appearances.shape[1])
    if component_count < 1:
        return np.zeros((len(appearances), 1), np.float32)
    pca = PCA(component_count, random_state=0).fit(appearances[sample].astype(np.float32))
    blocks = np.array_split(appearances, len(appearances) // _MAX_FITTED_SAMPLES + 1)
    vectors = np.concatenate([pca.transform(block.astype(np.float32)) for block in blocks])
    residuals = [
        vectors[labels == label] - vectors[labels == label].mean(axis=0) for label in np.unique(labels[labels >= 0])
    ]
    if residuals and (stacked := np.concatenate(residuals)).any():
        variances, axes = np.linalg.eigh(stacked.T @ stacked / len(stacked))
        vectors = vectors @ (axes / np.sqrt(variances + _WITHIN_CLASS_REGULARIZATION * variances.mean()))
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)).astype(np.float32)


def cluster_unknown_objects(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each object's cluster, numbered from 1 by descending size, or NO_CLUSTER."""
    clusters = np.full(len(vectors), NO_CLUSTER)
    unknown = np.flatnonzero(labels < 0)
    if len(unknown) < _MIN_CLUSTER_SIZE:
        return clusters
    max_distance = _estimate_max_distance(vectors, labels)
    fitted = unknown[_select_sample(len(unknown))]
    assignments = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=max_distance
    ).fit_predict(np.maximum(1 - vectors[fitted] @ vectors[fitted].T, 0))
    members = [fitted[assignments == index] for index in np.flatnonzero(np.bincount(assignments) >= _MIN_CLUSTER_SIZE)]
    if not members:
        return clusters
    # The dot product with a cluster's mean is the average similarity to its members.
    remaining = np.setdiff1d(unknown, fitted)
    similarities = vectors[remaining] @ np.array([vectors[indices].mean(axis=0) for indices in members]).T
    nearest = np.where(similarities.max(axis=1) > 1 - max_distance, similarities.argmax(axis=1), -1)
    members = [np.concatenate([indices, remaining[nearest == index]]) for index, indices in enumerate(members)]
    for number, indices in enumerate(sorted(members, key=lambda indices: (-len(indices), indices.min())), start=1):
        clusters[indices] = number
    return clusters


def _estimate_max_distance(vectors: np.ndarray, labels: np.ndarray) -> float:
    """Return a cosine distance that objects of two different named classes seldom come within."""
    named = np.flatnonzero(labels >= 0)
    named = named[_select_sample(len(named))]
    if len(np.unique(labels[named])) < _MIN_NAMED_CLASSES:
        return _DEFAULT_MAX_DISTANCE
    distances = 1 - vectors[named] @ vectors[named].T
    return max(float(np.quantile(distances[labels[named, None] != labels[named]], _BETWEEN_CLASS_QUANTILE)), 1e-3)


def _select_sample(count: int) -> np.ndarray:
    return np.sort(create_rng(0, "review sample").permutation(count)[:_MAX_FITTED_SAMPLES])
