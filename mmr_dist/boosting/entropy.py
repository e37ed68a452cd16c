"""The entropy of each sample's weight across boosting rounds. Easy samples converge early and have low entropy."""

from typing import Literal

import numpy as np

BinScale = Literal["mean", "largest"]

# In multiples of the mean weight. All samples start inside the first bin, and easy samples stay there.
_BIN_WIDTH = 4
_EPSILON = 1e-30


class WeightHistory:
    """An observer for `adaboost.boost`. Records the weights of `sample_indices` (or a mask) after every round."""

    def __init__(self, sample_indices: np.ndarray | slice = slice(None)) -> None:
        self._sample_indices = sample_indices
        self._rounds: list[np.ndarray] = []

    def __call__(self, weights: np.ndarray) -> None:
        self._rounds.append(weights[self._sample_indices].astype(np.float32))

    @property
    def weights(self) -> np.ndarray:
        """float32 (rounds, recorded samples)"""
        return np.array(self._rounds)


def compute_weight_entropy(weights: np.ndarray, bins: int, scale: BinScale) -> np.ndarray:
    """(samples,) bits: the entropy of the histogram of each column of a (rounds, samples) history.

    Caprile et al. (2002) divide [0, 1] into equal bins. Weights sum to 1, so with many samples all fall in the first
    bin and every entropy is 0. Here the bins end at the `largest` weight, or scale with each round's `mean`.
    With `mean`, each weight is linearly interpolated between its two nearest bins, so that small weights do not tie.
    """
    if scale == "mean":
        position = weights / (_BIN_WIDTH * weights.mean(axis=1, keepdims=True, dtype=np.float64) + _EPSILON)
    else:
        position = np.floor(weights / (weights.max() + _EPSILON) * bins)
    lower, upper_fraction = np.divmod(np.minimum(position, bins - 1), 1)
    samples = weights.shape[1]
    flat_indices = (lower.astype(np.intp) * samples + np.arange(samples)).ravel()
    size = (int(lower.max()) + 2) * samples
    counts = np.bincount(flat_indices, 1 - upper_fraction.ravel(), size) + np.bincount(
        flat_indices + samples, upper_fraction.ravel(), size
    )
    nonzero = np.flatnonzero(counts)
    probabilities = counts[nonzero] / len(weights)
    # Rounded, so that histograms with the same counts in another order tie.
    return np.bincount(nonzero % samples, -probabilities * np.log2(probabilities), samples).round(9)
