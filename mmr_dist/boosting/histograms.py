"""The kernels of split search: weighted histograms, their costs, and the pruning of features that cannot win.

Adding samples never lowers the cost of a feature's best split (Appel et al., 2013). So a feature whose cost on the
high-weight samples alone exceeds the best complete cost is pruned, and the result equals an exhaustive search.
"""

from typing import Any

import numpy as np

from mmr_dist.boosting.binning import BINS, LAST_BIN
from mmr_dist.boosting.splits import NO_FEATURE
from mmr_dist.boosting.weight_buckets import BUCKET_COUNT, CACHED_BUCKETS
from mmr_dist.core.accelerate import inline_kernel, kernel

Packed = Any  # an int64 sum of `WeightBuckets.packed`

FEATURE_BLOCK_SIZE = 16  # features that are processed together, bucket by bucket
_LANES = 4  # features that share one pass over the samples
_PRUNING_INTERVAL = 400  # samples between pruning checks; a check costs as much as accumulating about 200
_BINS_PER_SPAN = 16  # consecutive bins that share one lower bound
_ROUNDING = 1  # Gini costs are rounded to integers


@inline_kernel
def _unpack_weights(packed: Packed) -> tuple[int, int]:
    return packed >> 32, packed & 0xFFFFFFFF


@kernel
def _compute_split_cost(left: Packed, node_sum: Packed, gini: bool) -> int:
    left_signed, left_total = _unpack_weights(left)
    right_signed, right_total = _unpack_weights(node_sum - left)
    if not gini:
        return left_total + right_total - abs(left_signed) - abs(right_signed)
    a, b, m, n = float(left_signed), float(right_signed), float(max(left_total, 1)), float(max(right_total, 1))
    return left_total + right_total - int((a * a * n + b * b * m) / (m * n) + 0.5)


def compute_unsplit_costs(sums: np.ndarray, gini: bool) -> np.ndarray:
    """Return each node's cost without a split, from `WeightBuckets.sums`."""
    return np.array(
        [_compute_split_cost(node_sum, node_sum, gini) for node_sum in sums.reshape(-1, BUCKET_COUNT).sum(axis=1)],
        np.int64,
    )


@kernel
def _find_best_threshold(
    histogram: np.ndarray, node_sum: Packed, gini: bool, limit: int, stop_at_first: bool | np.bool_
) -> tuple[int, int]:
    """The lowest cost up to `limit` and its lowest threshold, or a cost above `limit` if there is none."""
    best, threshold, left = limit + 1, LAST_BIN, 0
    for first in range(0, BINS, _BINS_PER_SPAN):
        span = 0
        for bin_index in range(_BINS_PER_SPAN):
            span += histogram[np.uint64(first + bin_index)]
        # Lower bound: no threshold in the span beats a perfect separation of the span's positives and negatives.
        signed, total = _unpack_weights(span)
        positive = (total + signed) >> 1
        positives = (positive << 32) + positive
        lower_bound = min(
            _compute_split_cost(left + positives, node_sum, gini),
            _compute_split_cost(left + span - positives, node_sum, gini),
        )
        if lower_bound < best + _ROUNDING:
            inner = left
            for bin_index in range(first, first + _BINS_PER_SPAN):
                inner += histogram[np.uint64(bin_index)]
                cost = _compute_split_cost(inner, node_sum, gini)
                if cost < best:
                    best, threshold = cost, bin_index
            if stop_at_first and best <= limit:
                break
        left += span
    return best, threshold


@kernel
def _accumulate_histograms(
    source: np.ndarray,
    rows: np.ndarray,
    slots: np.ndarray,
    columns: np.ndarray,
    packed: np.ndarray,
    histograms: np.ndarray,
) -> None:
    """Add the samples at `columns` of `source[rows[slot]]` to `histograms[slot]`, for each slot."""
    unrolled_count = len(slots) - len(slots) % _LANES
    for first in range(0, unrolled_count, _LANES):
        a, b, c, d = slots[first], slots[first + 1], slots[first + 2], slots[first + 3]
        row_a, row_b, row_c, row_d = source[rows[a]], source[rows[b]], source[rows[c]], source[rows[d]]
        sums_a, sums_b, sums_c, sums_d = histograms[a], histograms[b], histograms[c], histograms[d]
        for sample in range(len(columns)):
            column, weight = columns[sample], packed[sample]
            bin_a, bin_b, bin_c, bin_d = row_a[column], row_b[column], row_c[column], row_d[column]
            sums_a[bin_a] += weight
            sums_b[bin_b] += weight
            sums_c[bin_c] += weight
            sums_d[bin_d] += weight
    for last in range(unrolled_count, len(slots)):
        row, sums = source[rows[slots[last]]], histograms[slots[last]]
        for sample in range(len(columns)):
            sums[row[columns[sample]]] += packed[sample]


@kernel
def _prune_features(histograms: np.ndarray, slots: np.ndarray, partial_sum: Packed, gini: bool, limit: int) -> int:
    """Move the slots whose features may still cost `limit` or less to the front, and count them."""
    survivor_count = 0
    for slot in slots:
        # Numba would compile another specialization of the callee for each literal argument.
        if _find_best_threshold(histograms[slot], partial_sum, gini, limit, np.bool_(True))[0] <= limit:
            slots[survivor_count] = slot
            survivor_count += 1
    return survivor_count


@kernel
def search_rows(
    binned: np.ndarray,
    cached: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    sums: np.ndarray,
    columns: np.ndarray,
    packed: np.ndarray,
    gini: bool,
    costs: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
) -> tuple[int, int, int]:
    """Replace each node's entry in `costs`, `features` and `thresholds` with any better split on a candidate row.

    Returns the number of values read, of features resolved from the cache alone, and of cache misses.
    """
    histograms, slots = np.empty((FEATURE_BLOCK_SIZE, BINS), np.int64), np.empty(FEATURE_BLOCK_SIZE, np.int64)
    values_read = reads = cache_misses = 0
    blocks = (len(candidates) + FEATURE_BLOCK_SIZE - 1) // FEATURE_BLOCK_SIZE
    for block in range(blocks):
        # Blocks are interleaved, so the first few find a good bound however the features are ordered.
        rows = candidates[block::blocks]
        for node in range(len(costs)):
            if costs[node] == 0 and features[node] == NO_FEATURE:  # one class only
                continue
            reads += len(rows)
            for slot in range(len(rows)):
                slots[slot] = slot
                for bin_index in range(BINS):
                    histograms[slot, bin_index] = 0
            active_count, partial_sum, checked = len(rows), np.int64(0), starts[node * BUCKET_COUNT]
            for bucket in range(BUCKET_COUNT):
                start, stop = starts[node * BUCKET_COUNT + bucket], starts[node * BUCKET_COUNT + bucket + 1]
                if start == stop:
                    continue
                is_first_uncached = start == starts[node * BUCKET_COUNT + CACHED_BUCKETS]
                is_due = is_first_uncached or stop - checked > _PRUNING_INTERVAL
                if is_due and _compute_split_cost(partial_sum, partial_sum, gini) > costs[node]:
                    active_count, checked = (
                        _prune_features(histograms, slots[:active_count], partial_sum, gini, costs[node] + _ROUNDING),
                        start,
                    )
                    if not active_count:
                        break
                source = cached if bucket < CACHED_BUCKETS else binned
                _accumulate_histograms(
                    source, rows, slots[:active_count], columns[start:stop], packed[start:stop], histograms
                )
                partial_sum += sums[node * BUCKET_COUNT + bucket]
                values_read += active_count * (stop - start)
                cache_misses += active_count * is_first_uncached
            for slot in slots[:active_count]:
                cost, threshold = _find_best_threshold(
                    histograms[slot], partial_sum, gini, costs[node], np.bool_(False)
                )
                if cost < costs[node] or (cost == costs[node] and rows[slot] < features[node]):
                    costs[node], features[node], thresholds[node] = cost, rows[slot], threshold
    return values_read, reads - cache_misses, cache_misses
