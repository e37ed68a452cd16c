"""Sort each node's samples into buckets by descending weight, so that poor features are pruned after few samples."""

from typing import NamedTuple

import numpy as np

from mmr_dist.core.accelerate import inline_kernel, kernel

# Bucket boundaries, as fractions of the weight that remains after the unprunable fraction.
_BUCKET_EDGES = np.array([0.15, 0.35, 0.55, 0.75, 0.9])
CACHED_BUCKETS = len(_BUCKET_EDGES) + 1  # read from the sample cache; an equal number of uncached buckets follows
BUCKET_COUNT = 2 * CACHED_BUCKETS

_FRACTION_STEPS = 512
_FRACTIONS = np.linspace(0, 1, _FRACTION_STEPS + 1)
_RANK_COUNT = 128  # four for each power of two


class WeightBuckets(NamedTuple):
    """Samples with nonzero weight, sorted by node, bucket and index. Bucket b of node n is run n * BUCKET_COUNT + b."""

    starts: np.ndarray  # (runs + 1,) int64
    sums: np.ndarray  # (runs,) int64: each run's packed weight
    columns: np.ndarray  # uint32; unsigned, so that Numba does not test for negative indices
    packed: np.ndarray  # int64: signed weight in the high 32 bits, absolute weight in the low, so one add sums both


def sort_into_buckets(
    weights: np.ndarray, nodes: np.ndarray, node_count: int, cache_columns: np.ndarray, unprunable_fraction: float
) -> WeightBuckets:
    """`cache_columns` is each sample's column in the cache, or -1. The order never affects a search's result.

    `unprunable_fraction` estimates how much of each class's weight must be read before any feature can be pruned.
    """
    bucket_by_fraction = np.searchsorted(unprunable_fraction + (1 - unprunable_fraction) * _BUCKET_EDGES, _FRACTIONS)
    exponents = np.abs(weights).astype(np.float32).view(np.int32) >> 21
    runs = np.empty(len(weights), np.uint16)
    counts = np.zeros(node_count * BUCKET_COUNT + 1, np.int64)
    cumulative_weights = np.zeros((2 * node_count, 2 * _RANK_COUNT + 1), np.int64)
    _assign_buckets(weights, exponents, nodes, cache_columns, bucket_by_fraction, cumulative_weights, runs, counts)
    starts = np.cumsum(counts)
    buckets = WeightBuckets(
        starts, np.zeros(len(starts) - 1, np.int64), np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.int64)
    )
    _fill_buckets(weights, cache_columns, runs, starts.copy(), buckets.sums, buckets.columns, buckets.packed)
    return buckets


@inline_kernel
def _compute_rank(exponent: int, is_uncached: bool) -> int:
    """Return a coarse sort key (cached first, then descending weight) from the leading bits of a float32 weight."""
    # `exponent` is the float32 exponent (bias 127) and two mantissa bits. Rank 0 is just below a weight of 2**32.
    return (127 + 32) * 4 - 1 - exponent + _RANK_COUNT * is_uncached


@kernel
def _assign_buckets(
    weights: np.ndarray,
    exponents: np.ndarray,
    nodes: np.ndarray,
    cache_columns: np.ndarray,
    bucket_by_fraction: np.ndarray,
    cumulative_weights: np.ndarray,
    runs: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Assign buckets by counting sort on rank, from the cumulative weight within each sample's node and class."""
    for sample, weight in enumerate(weights):
        if weight:
            group = 2 * nodes[sample] + (weight > 0)
            cumulative_weights[group, _compute_rank(exponents[sample], cache_columns[sample] < 0) + 1] += abs(weight)
    for group in range(len(cumulative_weights)):
        for rank in range(2 * _RANK_COUNT):
            cumulative_weights[group, rank + 1] += cumulative_weights[group, rank]
    for sample, weight in enumerate(weights):
        if weight:
            is_uncached = cache_columns[sample] < 0
            group, rank = 2 * nodes[sample] + (weight > 0), _compute_rank(exponents[sample], is_uncached)
            fraction = cumulative_weights[group, rank] / cumulative_weights[group, 2 * _RANK_COUNT]
            cumulative_weights[group, rank] += abs(weight)
            runs[sample] = (
                nodes[sample] * BUCKET_COUNT
                + is_uncached * CACHED_BUCKETS
                + bucket_by_fraction[int(fraction * _FRACTION_STEPS)]
            )
            counts[runs[sample] + 1] += 1


@kernel
def _fill_buckets(
    weights: np.ndarray,
    cache_columns: np.ndarray,
    runs: np.ndarray,
    write_offsets: np.ndarray,
    sums: np.ndarray,
    columns: np.ndarray,
    packed: np.ndarray,
) -> None:
    for sample, weight in enumerate(weights):
        if weight:
            run = runs[sample]
            offset = write_offsets[run]
            write_offsets[run] += 1
            columns[offset] = sample if cache_columns[sample] < 0 else cache_columns[sample]
            packed[offset] = (np.int64(weight) << 32) + abs(weight)
            sums[run] += packed[offset]
