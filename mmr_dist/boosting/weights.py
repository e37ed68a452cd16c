"""Sample weights, computed from the initial weights and the current scores only."""

import numpy as np

from mmr_dist.core.errors import InputError

_MIN_EXPONENT = -80.0  # a negligible weight that still avoids slow subnormal arithmetic


def compute_initial_weights(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Normalize `weights` to sum to 1. If `weights` is None, each class has a total weight of 0.5."""
    if weights is None:
        weights = 1 / np.bincount(labels, minlength=2)[labels.astype(np.intp)]
    weights = np.asarray(weights, np.float64)
    if weights.shape != labels.shape or not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("Boosting takes one finite starting weight, zero or more, for each sample.")
    positives, negatives = np.count_nonzero(weights[labels]), np.count_nonzero(weights[~labels])
    if not positives or not negatives:
        raise InputError(
            f"Boosting needs samples of both classes, but has {positives} positive and {negatives} negative. "
            "Add examples of the missing class."
        )
    return weights / weights.sum()


def compute_current_weights(initial: np.ndarray, margins: np.ndarray, max_weight: float) -> np.ndarray:
    """AdaBoost's weights, summing to 1. None is above `max_weight` or the largest starting weight, if that is more."""
    exponents = np.where(initial > 0, -margins, -np.inf)
    exponents -= exponents.max()
    weights = initial * np.exp(np.maximum(exponents, _MIN_EXPONENT, dtype=np.float32))  # float32's vectorises
    weights /= weights.sum()
    if max_weight < 1 and weights.max() > (cap := max(max_weight, initial.max())):
        return _cap_weights(weights, cap)
    return weights


def subsample_weights(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return an unbiased estimate of `weights` with at most about `count` nonzero entries.

    Weights of at least 1 / count are unchanged. The rest are divided, in order, into strata of total weight
    1 / count, and one sample from each stratum receives the stratum's weight (stratified resampling).
    """
    subsampled = np.where(weights * count >= 1, weights, 0)
    cumulative_small_weights = np.cumsum(weights - subsampled)
    stratum_count = int(cumulative_small_weights[-1] * count) + 1
    # One random number per stratum: systematic resampling would alias with periodic patterns in the sample order.
    sampled = np.searchsorted(
        cumulative_small_weights, (np.arange(stratum_count) + rng.random(stratum_count)) / count, side="right"
    )
    np.add.at(subsampled, sampled[sampled < len(weights)], 1 / count)
    return subsampled


def _cap_weights(weights: np.ndarray, cap: float) -> np.ndarray:
    """Clip the largest weights to `cap`, and rescale the others so that the sum is 1."""
    ascending = np.sort(weights[weights > 0])
    capped_counts = np.arange(min(len(ascending), int(1 / cap) + 1))
    # Capping too few or too many weights underestimates the scale, so the maximum is the solution.
    scales = (1 - capped_counts * cap) / np.cumsum(ascending)[::-1][capped_counts]
    return np.minimum(weights * scales.max(), cap)
