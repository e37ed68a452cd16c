"""An ensemble of boosted trees, stored as three arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Trees:
    """Complete binary trees of one depth, a row each, in heap order.

    From node n a sample goes to 2n + 2 if its bin is above the threshold, else to 2n + 1. Node `nodes + k` is leaf k.
    A node that found no useful split has the threshold 255, which sends all to the left, and its parent's feature.
    """

    features: np.ndarray  # (trees, 2**depth - 1) int32
    thresholds: np.ndarray  # (trees, 2**depth - 1) uint8
    votes: np.ndarray  # (trees, 2**depth) float32 leaf values; positive values favour the positive class

    @classmethod
    def create_empty(cls, depth: int) -> Self:
        nodes = 2**depth - 1
        return cls(np.empty((0, nodes), np.int32), np.empty((0, nodes), np.uint8), np.empty((0, nodes + 1), np.float32))

    @classmethod
    def concatenate(cls, ensembles: Sequence[Trees]) -> Self:
        return cls(
            np.concatenate([ensemble.features for ensemble in ensembles]),
            np.concatenate([ensemble.thresholds for ensemble in ensembles]),
            np.concatenate([ensemble.votes for ensemble in ensembles]),
        )

    def __len__(self) -> int:
        return len(self.votes)

    def __getitem__(self, rounds: slice) -> Self:
        return type(self)(self.features[rounds], self.thresholds[rounds], self.votes[rounds])

    @property
    def depth(self) -> int:
        return self.features.shape[1].bit_length()

    def predict_tree(self, tree: int, binned: np.ndarray) -> np.ndarray:
        """Return one tree's leaf value for each column of a (features, samples) uint8 matrix."""
        samples = np.arange(binned.shape[1])
        nodes = np.zeros_like(samples)
        for _ in range(self.depth):
            nodes = 2 * nodes + 1 + (binned[self.features[tree][nodes], samples] > self.thresholds[tree][nodes])
        return self.votes[tree][nodes - self.features.shape[1]]

    def score(self, binned: np.ndarray) -> np.ndarray:
        """Return each column's decision score: the float64 sum of its leaf values."""
        scores = np.zeros(binned.shape[1])
        for tree in range(len(self)):
            scores += self.predict_tree(tree, binned)
        return scores
