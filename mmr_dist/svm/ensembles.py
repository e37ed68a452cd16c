"""Four ensemble methods, which differ only in the samples that each one-vs-rest SVM is trained on.

A subset is a set of samples with one kernel matrix. Bagging has one subset per estimator; the other methods fit all
their estimators on one subset.
"""

from collections.abc import Callable, Iterable, Sequence

import cv2
import numpy as np

from mmr_dist.core.hashing import create_rng
from mmr_dist.svm.grid_search import Hyperparameters
from mmr_dist.svm.kernel import compute_rbf, compute_squared_distances
from mmr_dist.svm.predictor import DualSolution
from mmr_dist.svm.sampling import SampleTargets, bootstrap_stratified, subsample_stratified
from mmr_dist.svm.settings import SvmSettings
from mmr_dist.svm.solver import solve_path


def count_subsets(settings: SvmSettings) -> int:
    return settings.members if settings.ensemble == "bagging" else 1


def sample_subset(targets: SampleTargets, settings: SvmSettings, rng: np.random.Generator) -> np.ndarray:
    """Return each sample's multiplicity in one random subset."""
    if settings.ensemble == "bagging":
        return bootstrap_stratified(targets.strata, settings.bag_share, settings.svm_rows, rng)
    return np.bincount(subsample_stratified(targets.strata, settings.svm_rows, rng), minlength=len(targets))


def fit_subsets(
    features: np.ndarray,
    targets: SampleTargets,
    subset_indices: Iterable[int],
    hyperparameters: Hyperparameters,
    settings: SvmSettings,
    seed: int,
) -> DualSolution:
    """Sample and fit these of the `count_subsets` subsets. Each depends only on `seed` and its index."""
    solutions = []
    for index in subset_indices:
        rng = create_rng(seed, "svm subset", index)
        counts = sample_subset(targets, settings, rng)
        solutions.append(fit_subset(features, targets, counts, hyperparameters, settings, rng))
    return merge_solutions(solutions)


def fit_subset(
    features: np.ndarray,
    targets: SampleTargets,
    counts: np.ndarray,
    hyperparameters: Hyperparameters,
    settings: SvmSettings,
    rng: np.random.Generator,
) -> DualSolution:
    indices = np.flatnonzero(counts)
    features, targets, counts = features[indices], targets[indices], counts[indices]
    gram = compute_squared_distances(features, features)
    compute_rbf(gram, hyperparameters.gamma, out=gram)

    coefficients, biases = [], []
    for label, c_value in enumerate(hyperparameters.c_values):
        signs, weights = targets.encode_one_vs_rest(label)
        masks = _NEGATIVE_SELECTORS[settings.ensemble](features, signs < 0, settings, rng) | (signs > 0)
        fits = [next(solve_path(gram, signs, counts * weights * mask, [c_value])) for mask in masks]
        coefficients.append(np.array([fit[0] for fit in fits], np.float32))
        biases.append([fit[1] for fit in fits])
    stacked = np.array(coefficients).T
    is_support = stacked.any(axis=(1, 2))
    return DualSolution(indices[is_support], stacked[is_support], np.array(biases, np.float32).T)


def merge_solutions(solutions: Sequence[DualSolution]) -> DualSolution:
    """Concatenate the estimators of `solutions` over the union of their support vectors."""
    indices = np.unique(np.concatenate([solution.support_indices for solution in solutions]))
    biases = np.ascontiguousarray(np.concatenate([solution.biases for solution in solutions]))
    coefficients = np.zeros((len(indices), *biases.shape), np.float32)
    offset = 0
    for solution in solutions:
        coefficients[np.searchsorted(indices, solution.support_indices), offset : offset + len(solution.biases)] = (
            solution.coefficients
        )
        offset += len(solution.biases)
    return DualSolution(indices, coefficients, biases)


def select_all_negatives(
    features: np.ndarray, negative: np.ndarray, settings: SvmSettings, rng: np.random.Generator
) -> np.ndarray:
    return negative[None]


def cluster_negatives(
    features: np.ndarray, negative: np.ndarray, settings: SvmSettings, rng: np.random.Generator
) -> np.ndarray:
    masks = np.tile(negative, (settings.clusters, 1))
    if negative.sum() > settings.clusters:
        cv2.setRNGSeed(int(rng.integers(1, 2**31)))
        criteria = (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 50, 1e-4)
        clusters = np.zeros((negative.sum(), 1), np.int32)
        clusters = cv2.kmeans(features[negative], settings.clusters, clusters, criteria, 1, cv2.KMEANS_PP_CENTERS)[1]
        masks[:, negative] = np.arange(settings.clusters)[:, None] == clusters.T
    return masks


def undersample_negatives(
    features: np.ndarray, negative: np.ndarray, settings: SvmSettings, rng: np.random.Generator
) -> np.ndarray:
    masks = np.zeros((settings.members, len(negative)), bool)
    count = int(np.ceil(settings.negative_share * negative.sum()))
    for mask in masks:
        mask[rng.permutation(np.flatnonzero(negative))[:count]] = True
    return masks


# Each returns an (estimators, samples) mask of the negatives that each estimator is trained on.
_NEGATIVE_SELECTORS: dict[str, Callable[[np.ndarray, np.ndarray, SvmSettings, np.random.Generator], np.ndarray]] = {
    "single": select_all_negatives,
    "bagging": select_all_negatives,
    "k-means": cluster_negatives,
    "under-sampling": undersample_negatives,
}
