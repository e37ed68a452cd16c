"""Samples each class's positives and negatives. Both counts are bounded, so training time is linear in the data."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from mmr_dist.core.hashing import compute_digest, create_rng
from mmr_dist.stages.make_model.crops import LabelledCrop

_NEGATIVE_COUNT = 32
_HARD_NEGATIVE_CLASSES = 4  # the most similar classes, which contribute several crops each
_CROPS_PER_HARD_CLASS = 3
_NEIGHBOR_CLASSES = 8  # the next most similar classes contribute one; the rest are sampled at random


def order_by_group_diversity(crops: Sequence[LabelledCrop], seed: int) -> list[LabelledCrop]:
    """Shuffles `crops`, with one crop of every group before a second of any."""
    return [crops[index] for index in rank_by_group_diversity(crops, seed, per_label=False)]


def rank_by_group_diversity(crops: Sequence[LabelledCrop], seed: int, per_label: bool = True) -> np.ndarray:
    """Return the indices of `order_by_group_diversity`. With `per_label`, a group counts once for each label."""
    shuffled = np.argsort([compute_digest(seed, crop.image.key, crop.crop_index) for crop in crops], kind="stable")
    counts: Counter[tuple[int, str]] = Counter()
    ranks_in_group = []
    for crop in map(crops.__getitem__, shuffled):
        group = crop.group, crop.label if per_label else ""
        ranks_in_group.append(counts[group])
        counts[group] += 1
    return shuffled[np.argsort(ranks_in_group, kind="stable")]


def interleave_crops(lists: Sequence[Sequence[LabelledCrop]]) -> list[LabelledCrop]:
    """The first of each list, then the second of each, and so on."""
    return [crop for crop in chain.from_iterable(zip_longest(*lists)) if crop is not None]


def sample_negatives(
    source_crops: Sequence[Sequence[LabelledCrop]], centroids: np.ndarray, seed: int
) -> list[list[LabelledCrop]]:
    """Returns each template's negatives from the other classes' `source_crops`, the most similar classes first."""
    centred = centroids - centroids.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9
    labels = np.unique([crops[0].label for crops in source_crops], return_inverse=True)[1]
    negatives = []
    for class_index, similarity in enumerate(centred @ centred.T):
        rng = create_rng(seed, "rivals", class_index)
        order = np.argsort(-similarity, kind="stable")
        others = order[labels[order] != labels[class_index]].tolist()
        nearest_count = _HARD_NEGATIVE_CLASSES + _NEIGHBOR_CLASSES
        others = others[:nearest_count] + rng.permutation(others[nearest_count:]).tolist()[:_NEGATIVE_COUNT]
        candidates = [
            [source_crops[other][index] for index in rng.permutation(len(source_crops[other]))] for other in others
        ]
        hard_negatives = interleave_crops(
            [class_crops[:_CROPS_PER_HARD_CLASS] for class_crops in candidates[:_HARD_NEGATIVE_CLASSES]]
        )
        negatives.append(list(dict.fromkeys(hard_negatives + interleave_crops(candidates)))[:_NEGATIVE_COUNT])
    return negatives
