"""The classification head: a discriminant projection, class centroids and an SVM ensemble."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mmr_dist.core.model import Arrays, require_array
from mmr_dist.svm.predictor import VALUE_RANGE, SvmEnsemble

SVM_GAMMA = 0.5  # the features have unit length
SVM_WEIGHT = 0.2  # of the mean decision value, relative to the cosine to the centroid


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-12))


@dataclass(frozen=True, eq=False)
class DiscriminantProjection:
    """Maps embeddings to unit vectors whose cosine measures similarity of class. All arrays are float32."""

    mean: np.ndarray  # (channels,)
    matrix: np.ndarray  # (channels, channels)
    centroids: np.ndarray  # (classes, channels), of unit length; zero for a class without training samples

    def transform(self, embeddings: np.ndarray) -> np.ndarray:
        return normalize_rows((normalize_rows(embeddings) - self.mean) @ self.matrix)

    def compute_similarities(self, features: np.ndarray) -> np.ndarray:
        """(n, classes) cosines between transformed embeddings and centroids; -1 for a class without samples."""
        return np.where(self.centroids.any(axis=1), features @ self.centroids.T, np.float32(-1))


@dataclass(frozen=True, eq=False)
class EmbeddingHead:
    projection: DiscriminantProjection
    svms: SvmEnsemble

    def score_embeddings(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, classes) class scores and (n,) open-set scores. Both are near 1 for a typical training sample.

        The SVMs separate similar classes. The open-set score is the cosine to the nearest centroid alone, because an
        SVM is also confident about a class that it has never seen.
        """
        features = self.projection.transform(embeddings)
        similarities = self.projection.compute_similarities(features)
        decision_values = self.svms.compute_decision_values(features).mean(axis=1)
        return (similarities + SVM_WEIGHT * (decision_values + 1)) / (1 + 2 * SVM_WEIGHT), similarities.max(axis=1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        projection = self.projection
        arrays = {"mean": projection.mean, "matrix": projection.matrix, "centroids": projection.centroids}
        return arrays | self.svms.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays, channel_count: int, class_count: int) -> Self:
        """Validate and load the output of `to_arrays`."""
        projection = DiscriminantProjection(
            require_array(arrays, "mean", np.float32, (channel_count,), VALUE_RANGE),
            require_array(arrays, "matrix", np.float32, (channel_count, channel_count), VALUE_RANGE),
            require_array(arrays, "centroids", np.float32, (class_count, channel_count), (-2, 2)),
        )
        return cls(projection, SvmEnsemble.from_arrays(arrays, SVM_GAMMA, channel_count, class_count))
