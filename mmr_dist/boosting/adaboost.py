"""AdaBoost on shallow trees: discrete (Freund and Schapire, 1997) or confidence-rated (Schapire and Singer, 1999)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from mmr_dist.boosting.search import LocalSearcher
from mmr_dist.boosting.settings import BoostSettings
from mmr_dist.boosting.splits import NO_FEATURE, TOTAL_WEIGHT, Searcher, TreeLevel
from mmr_dist.boosting.trees import Trees
from mmr_dist.boosting.weights import compute_current_weights, compute_initial_weights, subsample_weights
from mmr_dist.core.hashing import create_rng


@dataclass(frozen=True)
class BoostingResult:
    """The trained trees and the state required to resume boosting."""

    trees: Trees
    scores: np.ndarray  # (samples,) float64: each training sample's decision score

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {**vars(self.trees), "scores": self.scores}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(Trees(arrays["features"], arrays["thresholds"], arrays["votes"]), arrays["scores"])


def boost(
    binned: np.ndarray,
    labels: np.ndarray,
    settings: BoostSettings,
    *,
    weights: np.ndarray | None = None,
    seed: int = 0,
    start: BoostingResult | None = None,
    observe: Callable[[np.ndarray], None] | None = None,
) -> BoostingResult:
    """Grow trees on a (features, samples) uint8 matrix until there are `settings.rounds`, those of `start` included.

    `labels` is true for the positive class. Without initial `weights`, both classes have equal total weight.
    `observe` is called with the sample weights after each round.
    """
    booster = Booster(LocalSearcher(binned), labels, settings, weights=weights, seed=seed, start=start)
    while booster.rounds < settings.rounds:
        booster.run_round()
        if observe:
            observe(booster.weights)
    return booster.get_result()


class Booster:
    """Boosting one round at a time, over any searcher. The arguments are those of `boost`."""

    def __init__(
        self,
        searcher: Searcher,
        labels: np.ndarray,
        settings: BoostSettings,
        *,
        weights: np.ndarray | None = None,
        seed: int = 0,
        start: BoostingResult | None = None,
    ) -> None:
        samples = searcher.shape[1]
        self._labels = np.asarray(labels) > 0
        if self._labels.shape != (samples,):
            raise ValueError(f"The matrix has {samples} samples, but the labels have the shape {self._labels.shape}.")
        start = start or BoostingResult(Trees.create_empty(settings.depth), np.zeros(samples))
        if start.scores.shape != (samples,) or start.trees.depth != settings.depth:
            raise ValueError("Boosting can only go on from trees of the same depth, grown on the same samples.")
        self._searcher, self._settings, self._seed = searcher, settings, seed
        self._signs = np.where(self._labels, 1.0, -1.0)
        self._initial_weights = compute_initial_weights(self._labels, weights)
        self._trees, self._scores = [start.trees], start.scores
        self.rounds = len(start.trees)
        self.weights = self._compute_weights()

    def run_round(self) -> None:
        features, thresholds, leaves = self._grow_tree(self._quantise_weights())
        leaf_values = self._compute_leaf_values(leaves)
        self._trees.append(Trees(features[None], thresholds[None], leaf_values[None]))
        self._scores = self._scores + leaf_values.take(leaves)
        self.rounds += 1
        self.weights = self._compute_weights()

    def get_result(self) -> BoostingResult:
        self._trees = [Trees.concatenate(self._trees)]
        return BoostingResult(self._trees[0], self._scores)

    def _compute_weights(self) -> np.ndarray:
        return compute_current_weights(self._initial_weights, self._signs * self._scores, self._settings.max_weight)

    def _quantise_weights(self) -> np.ndarray:
        weights, count = self.weights, self._settings.search_samples
        if 0 < count < len(weights):
            weights = subsample_weights(weights, count, create_rng(self._seed, "tree samples", self.rounds))
        return np.rint(weights * self._signs * TOTAL_WEIGHT).astype(np.int32)

    def _sample_features(self) -> np.ndarray:
        count = self._searcher.shape[0]
        sample_size = max(1, round(count * self._settings.feature_fraction))
        if sample_size == count:
            return np.arange(count)
        return np.sort(create_rng(self._seed, "tree features", self.rounds).choice(count, sample_size, replace=False))

    def _grow_tree(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return one tree's features and thresholds, and each sample's leaf index."""
        candidates = self._sample_features()
        nodes = np.zeros(len(weights), np.uint8)
        inherited = candidates[:1]
        features, thresholds = [], []
        for depth in range(self._settings.depth):
            splits = self._searcher.search(TreeLevel(weights, nodes, 2**depth, candidates, self._settings.criterion))
            features.append(np.where(splits.features == NO_FEATURE, inherited, splits.features))
            thresholds.append(splits.thresholds)
            inherited = np.repeat(features[-1], 2)
            nodes = 2 * nodes + np.unpackbits(splits.goes_right, count=len(nodes))
        return np.concatenate(features).astype(np.int32), np.concatenate(thresholds), nodes

    def _compute_leaf_values(self, leaves: np.ndarray) -> np.ndarray:
        settings = self._settings
        leaf_class_indices = 2 * leaves.astype(np.intp) + self._labels
        negative, positive = np.bincount(leaf_class_indices, self.weights, 2 * 2**settings.depth).reshape(-1, 2).T
        if settings.leaves == "real":
            leaf_values = np.log((positive + settings.smoothing) / (negative + settings.smoothing)) / 2
        else:
            error = max(np.minimum(positive, negative).sum(), min(settings.smoothing, 0.25))
            leaf_values = np.where(positive > negative, 1, -1) * np.log((1 - error) / error) / 2
        return (settings.shrinkage * leaf_values).astype(np.float32)
