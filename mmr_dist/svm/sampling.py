"""One-vs-rest targets, and stratified sampling of training samples."""

from dataclasses import dataclass
from typing import Self

import numpy as np

NO_CLASS = -1


@dataclass(frozen=True)
class SampleTargets:
    """The class of each training sample, and whether it is a synthetic negative."""

    labels: np.ndarray  # int16: the class of the source image, or NO_CLASS for a negative of every class
    is_synthetic_negative: np.ndarray  # bool

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> Self:
        """Create targets without synthetic negatives from class indices."""
        return cls(labels.astype(np.int16), np.zeros(len(labels), bool))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: np.ndarray) -> Self:
        return type(self)(self.labels[indices], self.is_synthetic_negative[indices])

    @property
    def strata(self) -> np.ndarray:
        """A stratum index per sample: 0 for synthetic negatives, otherwise the class plus 1."""
        return np.where(self.is_synthetic_negative, 0, self.labels + 1)

    def encode_one_vs_rest(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """Return signs and weights for one class. Its own synthetic negatives get weight 0."""
        is_positive = self.labels == label
        return np.where(is_positive, 1.0, -1.0), np.where(is_positive & self.is_synthetic_negative, 0.0, 1.0)


def cap_counts(requested: np.ndarray, budget: int) -> np.ndarray:
    """Clip `requested` at the highest cap, at least 1, for which it sums to at most `budget`."""
    ordered = np.sort(requested)
    caps = (budget - (np.cumsum(ordered) - ordered)) // np.arange(len(ordered), 0, -1)
    binding = caps[caps < ordered]
    return np.minimum(requested, max(1, binding[0])) if len(binding) else requested


def subsample_stratified(strata: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return sorted indices of about `max_count` samples, or of all. Small strata are kept complete."""
    return np.flatnonzero(distribute_counts(strata, cap_counts(np.bincount(strata), max_count), rng))


def bootstrap_stratified(strata: np.ndarray, fraction: float, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return each sample's multiplicity in a bootstrap sample. Stratification puts every class in every bag."""
    draws = cap_counts(np.ceil(np.bincount(strata) * fraction).astype(np.int64), max_count)
    drawn = [rng.choice(np.flatnonzero(strata == stratum), count) for stratum, count in enumerate(draws) if count]
    return np.bincount(np.concatenate(drawn), minlength=len(strata))


def distribute_counts(strata: np.ndarray, totals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a count per item that spreads each stratum's total as evenly as possible."""
    counts = np.zeros(len(strata), np.int64)
    for stratum in np.flatnonzero(totals):
        items = rng.permutation(np.flatnonzero(strata == stratum))
        quotient, remainder = divmod(totals[stratum], len(items))
        counts[items] = quotient + (np.arange(len(items)) < remainder)
    return counts
