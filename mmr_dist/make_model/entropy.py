"""Ranks a class's keypoints by the entropy of their one-vs-rest AdaBoost weights."""

from dataclasses import dataclass

import numpy as np

from mmr_dist.boosting.adaboost import boost
from mmr_dist.boosting.entropy import BinScale, WeightHistory, compute_weight_entropy
from mmr_dist.boosting.settings import BoostSettings


@dataclass(frozen=True)
class EntropyRanking:
    """Covers the positive keypoints only."""

    entropy: np.ndarray  # bits
    order: np.ndarray  # lowest entropy first


def rank_by_entropy(
    binned: np.ndarray, is_positive: np.ndarray, rounds: int, bins: int, scale: BinScale
) -> EntropyRanking:
    """Boosts stumps on the (features, keypoints) matrix `binned` to separate positive from negative keypoints."""
    strength = binned[:, is_positive].mean(axis=0)
    if is_positive.all() or not is_positive.any():
        return EntropyRanking(np.zeros(len(strength)), np.argsort(-strength, kind="stable"))
    history = WeightHistory(is_positive)
    boost(np.ascontiguousarray(binned), is_positive, BoostSettings(rounds=rounds), observe=history)
    weights = history.weights
    entropy = compute_weight_entropy(weights, bins, scale)
    return EntropyRanking(entropy, np.lexsort((-strength, weights.mean(axis=0), entropy)))
