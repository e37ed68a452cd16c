"""Quantise features to uint8, so that a split on bins converts exactly to a threshold on raw values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mmr_dist.core.accelerate import kernel

BINS = 256
LAST_BIN = BINS - 1


@dataclass(frozen=True)
class Binning:
    """Equal bins for each feature: bin = clip(ceil(raw / step) - offset, 0, 255). A bin includes its upper edge.

    Steps are powers of two, so neither the division nor an edge is ever rounded.
    """

    steps: np.ndarray  # (features,) float32
    offsets: np.ndarray  # (features,) integer-valued float32

    @classmethod
    def fit(cls, raw: np.ndarray, tail: float = 0.005) -> Self:
        """Fit to finite (features, samples) values. The `tail` fraction at each end may be clipped."""
        ordered = np.sort(raw, axis=1)
        if not np.isfinite(ordered[:, [0, -1]]).all():
            raise ValueError("Feature values must be finite.")
        skipped = int(tail * raw.shape[1])
        low, high = ordered[:, skipped], ordered[:, -1 - skipped]
        is_sparse = low == high  # constant except in its tails
        return cls.from_range(np.where(is_sparse, ordered[:, 0], low), np.where(is_sparse, ordered[:, -1], high))

    @classmethod
    def from_range(cls, low: np.ndarray, high: np.ndarray) -> Self:
        """Return the narrowest bins that cover `low` to `high`, both of shape (features,)."""
        low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        min_step = np.maximum(np.maximum(np.abs(low), np.abs(high)) * 2.0**-22, 2.0**-60)  # edges must fit a float32
        steps = np.exp2(np.ceil(np.log2(np.maximum((high - low) / (BINS - 2), min_step))))
        return cls(steps.astype(np.float32), np.ceil(low / steps).astype(np.float32))

    def __getitem__(self, features: slice | np.ndarray) -> Self:
        return type(self)(self.steps[features], self.offsets[features])

    def apply(self, raw: np.ndarray) -> np.ndarray:
        """(features, samples) values, taken as float32, to uint8 of the same shape."""
        if raw.ndim != 2 or len(raw) != len(self.steps):
            raise ValueError(f"Expected {len(self.steps)} rows of feature values, not the shape {raw.shape}.")
        binned = np.empty(raw.shape, np.uint8)
        _quantise_values(np.ascontiguousarray(raw, np.float32), 1 / self.steps.astype(np.float64), self.offsets, binned)
        return binned

    def to_raw_thresholds(self, features: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Finite float32 edges, such that `raw > edge` exactly where `binned > threshold`."""
        edges = (self.offsets[features] + thresholds) * self.steps[features]
        return np.where(thresholds == LAST_BIN, np.finfo(np.float32).max, edges).astype(np.float32)


@kernel
def _quantise_values(raw: np.ndarray, scales: np.ndarray, offsets: np.ndarray, binned: np.ndarray) -> None:
    for feature in range(raw.shape[0]):
        values, bins, scale, offset = raw[feature], binned[feature], scales[feature], offsets[feature]
        for sample in range(len(values)):
            level = np.ceil(values[sample] * scale) - offset
            level = level if level > 0.0 else 0.0
            bins[sample] = np.int32(level if level < LAST_BIN else LAST_BIN)
