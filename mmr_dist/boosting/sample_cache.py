"""A contiguous copy of the highest-weight samples: gathering them from a long row costs as much as a full read."""

import numpy as np

from mmr_dist.core.accelerate import kernel

MAX_CACHED_FRACTION = 0.25  # of the samples; also a searcher's memory overhead relative to its matrix
_TARGET_CACHED_WEIGHT = 0.98  # caching more samples would reduce locality
_MIN_CACHED_WEIGHT = 0.7  # below this, few features could be pruned without reading the matrix
_CACHE_HIT_COST = 1 / 20  # relative to reading a row of the matrix
_MAX_BACKOFF = 8


class HighWeightSampleCache:
    """The cache's content affects speed only, never a result."""

    def __init__(self, binned: np.ndarray) -> None:
        self._binned = binned
        self._buffer = np.empty((len(binned), int(MAX_CACHED_FRACTION * binned.shape[1])), np.uint8)
        self.values = self._buffer  # (features, cached samples)
        self.column_indices = np.full(binned.shape[1], -1, np.int32)  # each sample's column in `values`, or -1
        self._hits = self._misses = 0
        self._backoff = 1

    def record_reads(self, hits: int, misses: int) -> None:
        """Count the features that were pruned from the cache alone (`hits`) or read from the matrix (`misses`)."""
        self._hits += hits
        self._misses += misses

    def refresh_if_due(self, weights: np.ndarray) -> None:
        """Rebuild the cache once the reads since the last rebuild have cost as much as a rebuild, times the backoff."""
        features = len(self._binned)
        if self._misses + _CACHE_HIT_COST * self._hits < self._backoff * features:
            return
        was_effective = self._hits > 2 * self._misses
        self._backoff = 1 if was_effective else min(2 * self._backoff, _MAX_BACKOFF)
        self._hits = self._misses = 0
        samples = _select_high_weight_samples(np.abs(weights), self._buffer.shape[1])
        self.column_indices[:] = -1
        self.column_indices[samples] = np.arange(len(samples))
        self.values = self._buffer.reshape(-1)[: features * len(samples)].reshape(features, len(samples))
        _copy_columns(self._binned, samples, self.values)


def _select_high_weight_samples(weights: np.ndarray, max_count: int) -> np.ndarray:
    descending = np.argsort(-weights)[:max_count]
    cumulative_fractions = np.cumsum(weights[descending]) / max(1, weights.sum())
    count = (
        np.searchsorted(cumulative_fractions, _TARGET_CACHED_WEIGHT) + 1
        if (cumulative_fractions >= _MIN_CACHED_WEIGHT).any()
        else 0
    )
    return np.sort(descending[:count]).astype(np.uint32)


@kernel
def _copy_columns(binned: np.ndarray, samples: np.ndarray, cached: np.ndarray) -> None:
    for feature in range(len(binned)):
        source, target = binned[feature], cached[feature]
        for column in range(len(samples)):
            target[column] = source[samples[column]]
