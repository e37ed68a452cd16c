"""The one-vs-rest training set of a class: its positives and a bounded sample of negatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mmr_dist.core.accelerate import kernel
from mmr_dist.make_model.descriptors import DescriptorExtractor
from mmr_dist.make_model.keypoints import DetectedKeypoints
from mmr_dist.make_model.matching import KeypointSets

NO_FOLD = -1  # as `held_out`, excludes no sample
ANCHOR_SPACING = 6.0


class KeypointSample(NamedTuple):
    crop: np.ndarray  # grey
    group: int
    fold: int
    keypoints: DetectedKeypoints | None  # None if the sample contributes none to the pool


class DenseView(NamedTuple):
    """The dense descriptors of a sample or of its mirror image."""

    dense: np.ndarray
    sample_index: int


@dataclass(frozen=True)
class KeypointPool:
    """The keypoints of all source samples, one set per sample, positives first."""

    keypoints: KeypointSets
    sample_indices: np.ndarray  # of each keypoint
    sift: np.ndarray


class OneVsRestSet:
    def __init__(
        self, extractor: DescriptorExtractor, positives: Sequence[KeypointSample], negatives: Sequence[KeypointSample]
    ) -> None:
        self.extractor = extractor
        self.samples = [*positives, *negatives]
        self.groups = np.array([sample.group for sample in self.samples])
        self.is_positive = np.arange(len(self.samples)) < len(positives)
        self._folds = np.array([sample.fold for sample in self.samples])

    def get_training_mask(self, held_out: int) -> np.ndarray:
        """Returns which samples are training data while the fold `held_out` is held out."""
        return (self._folds != held_out) | (held_out == NO_FOLD)

    def split_views(self, held_out: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the indices in `views` of the positive and of the negative training views."""
        sample_indices = np.array([view.sample_index for view in self.views])
        is_training, is_positive = self.get_training_mask(held_out)[sample_indices], self.is_positive[sample_indices]
        return np.flatnonzero(is_training & is_positive), np.flatnonzero(is_training & ~is_positive)

    @cached_property
    def views(self) -> list[DenseView]:
        """Every sample in order, then the positives flipped horizontally, since fronts are symmetric."""
        crops = [(sample.crop, index) for index, sample in enumerate(self.samples)]
        mirrored = [(np.ascontiguousarray(crop[:, ::-1]), index) for crop, index in crops if self.is_positive[index]]
        return [DenseView(self.extractor.compute_dense_descriptors(crop), index) for crop, index in crops + mirrored]

    @cached_property
    def pool(self) -> KeypointPool:
        source_indices, descriptors, positions, sift = [], [], [], []
        for index, sample in enumerate(self.samples):
            if sample.keypoints is not None:
                order = order_by_spacing(sample.keypoints.positions.astype(np.float32), ANCHOR_SPACING)
                x, y = sample.keypoints.positions[order].T
                source_indices.append(index)
                descriptors.append(self.views[index].dense[y, x])
                positions.append(sample.keypoints.positions[order])
                sift.append(sample.keypoints.sift[order])
        keypoints = KeypointSets.concatenate(descriptors, positions)
        return KeypointPool(keypoints, np.array(source_indices)[keypoints.set_indices], np.concatenate(sift))


@kernel
def order_by_spacing(positions: np.ndarray, spacing: float) -> np.ndarray:
    """Returns a greedy order: each next position is the first with the fewest chosen ones within `spacing`."""
    order = np.empty(len(positions), np.int64)
    neighbor_counts = np.zeros(len(positions), np.int64)
    for rank in range(len(positions)):
        chosen = 0
        for other in range(len(positions)):
            if neighbor_counts[other] < neighbor_counts[chosen]:
                chosen = other
        order[rank] = chosen
        neighbor_counts[chosen] += len(positions)
        for other in range(len(positions)):
            dx, dy = positions[other, 0] - positions[chosen, 0], positions[other, 1] - positions[chosen, 1]
            neighbor_counts[other] += dx * dx + dy * dy < spacing * spacing
    return order
