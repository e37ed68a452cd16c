"""Grid search over C and gamma. One distance matrix per fold serves every gamma, C and class."""

from dataclasses import dataclass

import numpy as np

from mmr_dist.core.model import Arrays
from mmr_dist.svm.kernel import compute_rbf, compute_squared_distances
from mmr_dist.svm.sampling import SampleTargets
from mmr_dist.svm.settings import SvmSettings
from mmr_dist.svm.solver import solve_path


@dataclass(frozen=True)
class Hyperparameters:
    gamma: float
    c_values: tuple[float, ...]  # one for each class


def score_grid(
    features: np.ndarray, targets: SampleTargets, training: np.ndarray, class_count: int, settings: SvmSettings
) -> dict[str, np.ndarray]:
    """Fit on the `training` mask and score the other samples, except synthetic negatives and untrained classes.

    `errors` and `losses` (squared hinge) are sums, (gammas, C values, classes). `scored` counts samples per class.
    """
    training_targets = targets[training]
    scored = (
        ~training
        & ~targets.is_synthetic_negative
        & np.isin(targets.labels, training_targets.labels[~training_targets.is_synthetic_negative])
    )
    training_distances = compute_squared_distances(features[training], features[training])
    validation_distances = compute_squared_distances(features[scored], features[training])
    signs = np.where(targets.labels[scored] == np.arange(class_count)[:, None], 1, -1)

    margins = np.empty((len(settings.gammas), len(settings.costs), *signs.shape), np.float32)
    gram = np.empty_like(training_distances)
    for gamma, gamma_margins in zip(settings.gammas, margins, strict=True):
        compute_rbf(training_distances, gamma, out=gram)
        similarity = compute_rbf(validation_distances, gamma)
        for label in range(class_count):
            coefficients, biases = zip(
                *solve_path(gram, *training_targets.encode_one_vs_rest(label), settings.costs), strict=True
            )
            decisions = np.array(coefficients, np.float32) @ similarity.T + np.array(biases)[:, None]
            gamma_margins[:, label] = signs[label] * decisions
    return {
        "errors": (margins <= 0).sum(axis=3),
        "losses": np.square(np.maximum(0, 1 - margins)).sum(axis=3, dtype=np.float64),
        "scored": (signs > 0).sum(axis=1),
    }


def select_hyperparameters(totals: Arrays, settings: SvmSettings) -> Hyperparameters:
    """Minimize the errors summed over the folds. The loss breaks ties, which are common in small sets."""
    is_validated = totals["scored"] > 0
    if not is_validated.any():
        return get_default_hyperparameters(len(is_validated), settings)
    penalized_errors = totals["errors"] + totals["losses"] / (1 + totals["losses"].max(axis=(0, 1)).sum())
    gamma = penalized_errors.min(axis=1)[:, is_validated].sum(axis=1).argmin()
    # A class without validation samples would select an SVM that never predicts positive, so it uses the pooled C.
    c_indices = np.where(
        is_validated,
        penalized_errors[gamma].argmin(axis=0),
        penalized_errors[gamma][:, is_validated].sum(axis=1).argmin(),
    )
    return Hyperparameters(settings.gammas[gamma], tuple(settings.costs[c_index] for c_index in c_indices))


def get_default_hyperparameters(class_count: int, settings: SvmSettings) -> Hyperparameters:
    """Return the centre of the grid, for data that cannot be split."""
    return Hyperparameters(
        settings.gammas[len(settings.gammas) // 2], (settings.costs[len(settings.costs) // 2],) * class_count
    )
