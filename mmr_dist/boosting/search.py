"""Split search on a matrix in this process's memory."""

import numpy as np

from mmr_dist.boosting.binning import LAST_BIN
from mmr_dist.boosting.histograms import compute_unsplit_costs, search_rows
from mmr_dist.boosting.sample_cache import HighWeightSampleCache
from mmr_dist.boosting.splits import NO_FEATURE, Splits, TreeLevel
from mmr_dist.boosting.weight_buckets import sort_into_buckets
from mmr_dist.core.accelerate import kernel


class LocalSearcher:
    """Searches a (features, samples) uint8 matrix, which it never changes. Its rows count from `first_feature`."""

    def __init__(self, binned: np.ndarray, first_feature: int = 0) -> None:
        if binned.dtype != np.uint8 or binned.ndim != 2 or not binned.size:
            raise ValueError(f"Boosting takes a (features, samples) uint8 matrix, not {binned.dtype} {binned.shape}.")
        self.binned = np.require(binned, requirements=["C", "W"])  # a read-only array would compile the kernels again
        self.first_feature = first_feature
        self.values_read = 0
        self._cache = HighWeightSampleCache(self.binned)
        # By node count: a moving average of split cost / unsplit cost. No feature can be pruned on less weight.
        self._unprunable_fractions: dict[int, float] = {}

    @property
    def shape(self) -> tuple[int, int]:
        return self.binned.shape[0], self.binned.shape[1]

    def search(self, level: TreeLevel) -> Splits:
        rows = level.features - self.first_feature
        rows = rows[(rows >= 0) & (rows < len(self.binned))]
        if level.node_count == 1:
            self._cache.refresh_if_due(level.weights)

        gini, unprunable_fraction = level.criterion == "gini", self._unprunable_fractions.get(level.node_count, 0.3)
        buckets = sort_into_buckets(
            level.weights, level.nodes, level.node_count, self._cache.column_indices, unprunable_fraction
        )
        unsplit = compute_unsplit_costs(buckets.sums, gini)
        costs, best_rows = unsplit.copy(), np.full(level.node_count, NO_FEATURE, np.int64)
        thresholds = np.full(level.node_count, LAST_BIN, np.uint8)
        values_read, cache_hits, cache_misses = search_rows(
            self.binned, self._cache.values, rows, *buckets, gini, costs, best_rows, thresholds
        )
        self.values_read += values_read
        self._cache.record_reads(cache_hits, cache_misses)
        self._unprunable_fractions[level.node_count] = (unprunable_fraction + costs.sum() / max(1, unsplit.sum())) / 2

        goes_right = np.empty(len(level.nodes), np.bool_)
        _route_samples(self.binned, level.nodes, best_rows, thresholds, goes_right)
        features = np.where(best_rows == NO_FEATURE, NO_FEATURE, best_rows + self.first_feature)
        return Splits(costs, features, thresholds, np.packbits(goes_right))


@kernel
def _route_samples(
    binned: np.ndarray, nodes: np.ndarray, rows: np.ndarray, thresholds: np.ndarray, goes_right: np.ndarray
) -> None:
    for sample in range(len(nodes)):
        goes_right[sample] = binned[max(rows[nodes[sample]], 0), sample] > thresholds[nodes[sample]]
