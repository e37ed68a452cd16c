"""Bounded samples of a training set, which keep a stage's cost independent of the set's size."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from mmr_dist.svm.sampling import cap_counts


def select_first_per_class(labels: Iterable[str], max_count: int, min_class_count: int = 1) -> np.ndarray:
    """Return the sorted indices of each class's first items: all of them, or about `max_count` in total.

    The largest classes are truncated first, but none below `min_class_count`.
    """
    members: dict[str, list[int]] = defaultdict(list)
    for index, label in enumerate(labels):
        members[label].append(index)
    limit = max(min_class_count, cap_counts(np.array(list(map(len, members.values()))), max_count).max())
    return np.sort([index for indices in members.values() for index in indices[:limit]])
