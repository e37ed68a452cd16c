"""Fits the classification head to embeddings."""

from dataclasses import dataclass, replace

import numpy as np

from mmr_dist.embedding.head import SVM_GAMMA, DiscriminantProjection, EmbeddingHead, normalize_rows
from mmr_dist.svm.ensembles import count_subsets, fit_subsets
from mmr_dist.svm.grid_search import Hyperparameters
from mmr_dist.svm.predictor import SvmEnsemble
from mmr_dist.svm.sampling import SampleTargets
from mmr_dist.svm.settings import SvmSettings

_SVM_C = 4.0
_SHRINKAGE = 10.0  # times the mean within-class variance, added to the variance of every direction
_MIN_VARIANCE = 1e-9
_RESIDUAL_WEIGHT = 0.25  # of the directions in which no two class means differ


@dataclass(frozen=True, eq=False)
class HeadSamples:
    embeddings: np.ndarray  # float32 (n, channels)
    targets: np.ndarray  # (n,) class indices
    nuisance_shifts: np.ndarray  # float32 (m, channels): weighted moves of unit embeddings that must not be evidence


def fit_projection(samples: HeadSamples, class_count: int) -> DiscriminantProjection:
    """Regularized linear discriminant analysis that attenuates the other directions instead of dropping them.

    Without those directions, an image of anything would be close to a centroid when there are few classes.
    """
    embeddings = normalize_rows(samples.embeddings)
    classes, class_indices, counts = np.unique(samples.targets, return_inverse=True, return_counts=True)
    class_means = _sum_by_class(embeddings, class_indices, len(classes)) / counts[:, None].astype(np.float32)
    covariance = _compute_second_moment(embeddings - class_means[class_indices])
    floor = _SHRINKAGE * covariance.diagonal().mean() + _MIN_VARIANCE
    variances, axes = np.linalg.eigh(covariance + _compute_second_moment(samples.nuisance_shifts))
    whitening = axes * np.sqrt(floor / (np.maximum(variances, 0) + floor))

    contrasts = (class_means - class_means.mean(axis=0)) @ whitening
    basis = np.linalg.svd(contrasts, full_matrices=False)[2][: len(classes) - 1]
    matrix = _RESIDUAL_WEIGHT * whitening + (1 - _RESIDUAL_WEIGHT) * (whitening @ basis.T) @ basis
    # The mean of the class means, so that the largest class does not lie at the origin.
    projection = DiscriminantProjection(class_means.mean(axis=0), matrix.astype(np.float32), class_means[:0])
    centroids = normalize_rows(_sum_by_class(projection.transform(embeddings), samples.targets, class_count))
    return replace(projection, centroids=centroids)


def fit_head(samples: HeadSamples, class_count: int, settings: SvmSettings, seed: int) -> EmbeddingHead:
    projection = fit_projection(samples, class_count)
    features = projection.transform(samples.embeddings)
    hyperparameters = Hyperparameters(SVM_GAMMA, (_SVM_C,) * class_count)
    targets = SampleTargets.from_labels(samples.targets)
    solution = fit_subsets(features, targets, range(count_subsets(settings)), hyperparameters, settings, seed)
    return EmbeddingHead(projection, SvmEnsemble.from_solution(features, solution, SVM_GAMMA))


def _sum_by_class(vectors: np.ndarray, class_indices: np.ndarray, class_count: int) -> np.ndarray:
    sums = np.zeros((class_count, vectors.shape[1]), np.float32)
    np.add.at(sums, class_indices, vectors)
    return sums


def _compute_second_moment(vectors: np.ndarray) -> np.ndarray:
    return vectors.T @ vectors / np.float32(max(len(vectors), 1))
