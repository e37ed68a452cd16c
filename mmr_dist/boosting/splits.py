"""The interface between tree growing and split search."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from mmr_dist.boosting.settings import Criterion

# Integer weights sum exactly in any order. A round's weights total about this value, so any partial sum fits 32 bits.
TOTAL_WEIGHT = 2**30
NO_FEATURE = -1


@dataclass(frozen=True)
class TreeLevel:
    """One level of one tree, whose nodes are searched together."""

    weights: np.ndarray  # (samples,) int32, negated for the negative class
    nodes: np.ndarray  # (samples,) uint8: the node that each sample has reached, counted from the left
    node_count: int
    features: np.ndarray  # int64, ascending: the candidate features of this tree
    criterion: Criterion


@dataclass(frozen=True)
class Splits:
    """Each node's lowest-cost split; ties go to the lowest feature, then the lowest threshold.

    With signed weight s and total weight t, a child costs t - |s| (twice its error) or t - s^2 / t (Gini).
    Where no split costs less than the unsplit node, the feature is NO_FEATURE and the threshold 255.
    """

    costs: np.ndarray  # (nodes,) int64
    features: np.ndarray  # (nodes,) int64
    thresholds: np.ndarray  # (nodes,) uint8
    goes_right: np.ndarray  # one bit a sample, as from np.packbits

    @classmethod
    def merge_best(cls, shard_splits: Sequence[Splits], level: TreeLevel) -> Self:
        """Merge the results of shards that cover ascending feature ranges."""
        winners = np.argmin([splits.costs for splits in shard_splits], axis=0)
        goes_right = np.zeros_like(shard_splits[0].goes_right)
        for node, winner in enumerate(winners):
            goes_right |= shard_splits[winner].goes_right & np.packbits(level.nodes == node)
        nodes = np.arange(level.node_count)
        return cls(
            np.array([splits.costs for splits in shard_splits])[winners, nodes],
            np.array([splits.features for splits in shard_splits])[winners, nodes],
            np.array([splits.thresholds for splits in shard_splits])[winners, nodes],
            goes_right,
        )


class Searcher(Protocol):
    """Split search on a local or distributed uint8 matrix. All implementations return identical splits."""

    @property
    def shape(self) -> tuple[int, int]:
        """(features, samples)"""

    def search(self, level: TreeLevel) -> Splits: ...
