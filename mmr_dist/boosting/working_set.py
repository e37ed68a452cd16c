"""Importance sampling of negatives, so that the cost of a boosting round is independent of their number."""

import numpy as np

from mmr_dist.boosting.weights import compute_current_weights

# This fraction of a working set is uniform, which bounds the sampling weights and covers negatives that become hard.
_UNIFORM_FRACTION = 0.2
_FIRST_RESAMPLING_ROUND, _RESAMPLING_GROWTH = 128, 3


def sample_working_set(scores: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending indices of about `size` negatives with decision `scores`, and their initial weights.

    A negative is drawn in proportion to its AdaBoost weight, or always if that is high. Its initial weight is inverse
    to that probability, so the sample's exponential loss is an unbiased estimate of the mean loss of all negatives.
    """
    count, weighted_size = len(scores), (1 - _UNIFORM_FRACTION) * size
    weights = compute_current_weights(np.full(count, 1 / count), -scores, 1 / weighted_size)
    probabilities = np.minimum(weighted_size * weights + _UNIFORM_FRACTION * size / count, 1)
    indices = np.flatnonzero(rng.random(count) < probabilities)
    return indices, 1 / (count * probabilities[indices])


def compute_resampling_rounds(rounds: int) -> list[int]:
    """Return the rounds at which a working set is drawn, then `rounds`. Weights change more slowly in later rounds."""
    boundaries, boundary = [0], _FIRST_RESAMPLING_ROUND
    while 2 * boundary <= rounds:
        boundaries.append(boundary)
        boundary *= _RESAMPLING_GROWTH
    return [*boundaries, rounds]
