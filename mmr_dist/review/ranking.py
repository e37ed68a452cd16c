"""The order in which to label: uncertainty sampling, spread over clusters, classes and vehicles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmr_dist.review.candidates import ReviewCandidate
from mmr_dist.review.clustering import NO_CLUSTER, cluster_unknown_objects, embed_appearances

_UNCLUSTERED_GAIN = 0.5  # an unknown object that resembles no other is often just a poor image
_MIN_GAIN = 0.02  # so that confident predictions are still spread over their classes
_HALF_GAIN_COUNT = 8  # this many selected images of a cluster or class halve the gain of the next
_DUPLICATE_SIMILARITY = 0.97
_DUPLICATE_FACTOR = 0.01


class ReviewItem(NamedTuple):
    candidate: ReviewCandidate
    cluster: int | None


class ReviewResult(NamedTuple):
    selected: list[ReviewItem]  # the most useful first
    clusters: list[list[ReviewCandidate]]  # cluster 1 first; within each, the most typical member first


def rank_candidates(candidates: Sequence[ReviewCandidate], count: int) -> ReviewResult:
    """Greedily select up to `count` candidates."""
    if not candidates:
        return ReviewResult([], [])
    class_indices: dict[str | None, int] = {None: -1}
    labels = np.array([class_indices.setdefault(item.prediction.label, len(class_indices) - 1) for item in candidates])
    vectors = embed_appearances(np.array([item.appearance for item in candidates]), labels)
    clusters = cluster_unknown_objects(vectors, labels)
    margins = np.array([item.margin for item in candidates])
    gains = np.select(
        [clusters != NO_CLUSTER, labels < 0], [1, _UNCLUSTERED_GAIN], _UNCLUSTERED_GAIN * (1 - margins) + _MIN_GAIN
    )
    strata = np.where(labels < 0, clusters, clusters.max() + 1 + labels)
    vehicles = np.unique([item.row.group or f" {index}" for index, item in enumerate(candidates)], return_inverse=True)[
        1
    ]

    selected_counts = np.zeros(strata.max() + 1)
    selected = []
    for _ in range(min(count, len(candidates))):
        index = int((gains / (1 + selected_counts[strata] / _HALF_GAIN_COUNT)).argmax())
        selected.append(ReviewItem(candidates[index], int(clusters[index]) or None))
        selected_counts[strata[index]] += strata[index] != NO_CLUSTER
        gains[(vectors @ vectors[index] > _DUPLICATE_SIMILARITY) | (vehicles == vehicles[index])] *= _DUPLICATE_FACTOR
        gains[index] = -np.inf

    cluster_members = []
    for number in range(1, clusters.max() + 1):
        indices = np.flatnonzero(clusters == number)
        order = np.argsort(-vectors[indices] @ vectors[indices].mean(axis=0), kind="stable")
        cluster_members.append([candidates[index] for index in indices[order]])
    return ReviewResult(selected, cluster_members)
