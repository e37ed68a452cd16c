"""Synthetic classification problems."""

import numpy as np

from mmr_dist.svm.sampling import SampleTargets


def create_blobs(classes=3, count_per_class=30, spread=1.0, seed=0):
    """Overlapping clouds of points, as features and targets."""
    rng = np.random.default_rng(seed)
    labels = np.tile(np.arange(classes, dtype=np.int16), count_per_class)
    features = rng.normal(size=(classes, 5))[labels] + spread * rng.normal(size=(len(labels), 5))
    return features.astype(np.float32), SampleTargets.from_labels(labels)
