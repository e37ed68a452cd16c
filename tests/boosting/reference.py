"""Slow and obvious versions of what the engine does, and data to try them on."""

from itertools import pairwise

import numpy as np

from mmr_dist.boosting.search import LocalSearcher
from mmr_dist.boosting.splits import NO_FEATURE, Splits


def compute_split_costs(row, weights, criterion):
    """The cost at every threshold. The last is that of no split."""
    weights = weights.astype(np.int64)
    left = np.bincount(row, weights, 256).cumsum().astype(np.int64)
    left_total = np.bincount(row, np.abs(weights), 256).cumsum().astype(np.int64)
    right, right_total = weights.sum() - left, np.abs(weights).sum() - left_total
    if criterion == "error":
        return left_total + right_total - np.abs(left) - np.abs(right)
    a, b, m, n = np.array([left, right, np.maximum(left_total, 1), np.maximum(right_total, 1)], float)
    return left_total + right_total - ((a * a * n + b * b * m) / (m * n) + 0.5).astype(np.int64)


class ExhaustiveSearcher:
    def __init__(self, binned):
        self.binned, self.shape = binned, binned.shape

    def search(self, level):
        best = []
        goes_right = np.zeros(self.shape[1], bool)
        for node in range(level.node_count):
            inside = level.nodes == node
            rows = self.binned[level.features][:, inside]
            costs = np.array([compute_split_costs(row, level.weights[inside], level.criterion) for row in rows])
            row, threshold = np.unravel_index(costs.argmin(), costs.shape)
            if costs.min() < costs[0, 255]:
                best.append((costs.min(), level.features[row], threshold))
                goes_right[inside] = rows[row] > threshold
            else:
                best.append((costs.min(), NO_FEATURE, 255))
        costs, features, thresholds = np.array(best).T
        return Splits(costs, features, thresholds.astype(np.uint8), np.packbits(goes_right))


class PartitionedSearcher:
    """Shards in one process, cut before the given features."""

    def __init__(self, binned, cuts):
        edges = sorted({0, *cuts, len(binned)})
        self.shards = [LocalSearcher(binned[low:high], low) for low, high in pairwise(edges)]
        self.shape = binned.shape

    def search(self, level):
        return Splits.merge_best([shard.search(level) for shard in self.shards], level)


def make_problem(features=40, samples=600, seed=0, strength=1.0):
    """A matrix and its labels. Every fourth feature says something about the class."""
    random = np.random.default_rng(seed)
    labels = np.arange(samples) % 3 == 0
    shifts = strength * random.normal(size=(features, 1)) * (np.arange(features)[:, None] % 4 == 0)
    raw = random.normal(size=(features, samples)) + shifts * labels
    return np.clip(raw * 30 + 128, 0, 255).astype(np.uint8), labels


def assert_results_equal(first, second):
    np.testing.assert_equal(first.to_arrays(), second.to_arrays())
