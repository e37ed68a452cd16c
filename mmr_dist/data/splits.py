"""Grouped, stratified cross-validation folds, shared by every validation."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from mmr_dist.core.hashing import compute_digest, create_rng
from mmr_dist.data.dataset import Sample
from mmr_dist.data.deduplication.grouping import DisjointSets, merge_near_duplicates, merge_similar_views
from mmr_dist.data.deduplication.similarity import SimilarityIndex
from mmr_dist.data.deduplication.thumbnails import Thumbnails
from mmr_dist.data.labels import get_group_key


class ImageGrouper:
    """Groups samples through one similarity index. The results are independent of the samples' order and names."""

    def __init__(
        self, samples: Sequence[Sample], content_hashes: Sequence[str], order: np.ndarray, index: SimilarityIndex
    ) -> None:
        """`index` holds the samples in `order`, which is the result of `order_by_content`."""
        self._order, self._index = order, index
        self._samples = [samples[position] for position in order]
        self._content_hashes = [content_hashes[position] for position in order]
        self._duplicate_ids: np.ndarray | None = None

    @classmethod
    def from_thumbnails(cls, samples: Sequence[Sample], content_hashes: Sequence[str], thumbnails: Thumbnails) -> Self:
        order = order_by_content(samples, content_hashes)
        index = SimilarityIndex.from_thumbnails((thumbnails[position] for position in order), len(order))
        return cls(samples, content_hashes, order, index)

    def find_groups(self) -> np.ndarray:
        """Return a zero-based group id for each sample.

        A group contains identical files, near-duplicates, rows with one `group` value, and consecutive frames.
        """
        sets = self._merge_identical_files()
        sets.merge_equal_keys(map(get_group_key, sample.groups) for sample in self._samples)
        compared_pairs = merge_near_duplicates(sets, self._index)
        if not any(sample.groups for sample in self._samples):
            self._duplicate_ids = self._assign_ids(sets)
        if self._samples:
            merge_similar_views(sets, self._samples, self._index, *compared_pairs)
        return self._assign_ids(sets)

    def find_duplicates(self) -> np.ndarray:
        """Return an id for each sample that is equal for identical files and near-duplicates."""
        if self._duplicate_ids is None:
            sets = self._merge_identical_files()
            merge_near_duplicates(sets, self._index)
            self._duplicate_ids = self._assign_ids(sets)
        return self._duplicate_ids

    def _merge_identical_files(self) -> DisjointSets:
        sets = DisjointSets(len(self._samples))
        sets.merge_equal_keys([content_hash] for content_hash in self._content_hashes)
        return sets

    def _assign_ids(self, sets: DisjointSets) -> np.ndarray:
        """Number the sets in the order of their first members."""
        _, first_members, set_indices = np.unique(sets.roots, return_index=True, return_inverse=True)
        ids = np.empty(len(self._order), np.int64)
        ids[self._order] = np.argsort(np.argsort(first_members))[set_indices]
        return ids


def order_by_content(samples: Sequence[Sample], content_hashes: Sequence[str]) -> np.ndarray:
    """Return the samples' indices sorted by content hash, and those of identical files by their labels."""
    counts = Counter(content_hashes)

    def get_sort_key(index: int) -> str:
        if counts[content_hash := content_hashes[index]] == 1:
            return content_hash
        sample = samples[index]
        boxes = compute_digest(sample.boxes) if sample.boxes else ""
        return "\0".join((content_hash, sample.label or "", sample.crop or "", boxes))

    return np.array(sorted(range(len(samples)), key=get_sort_key), np.intp)


def find_groups(samples: Sequence[Sample], content_hashes: Sequence[str], thumbnails: Thumbnails) -> np.ndarray:
    return ImageGrouper.from_thumbnails(samples, content_hashes, thumbnails).find_groups()


def assign_folds(
    groups: np.ndarray, labels: Sequence[object] | np.ndarray | None, fold_count: int, seed: int
) -> np.ndarray:
    """Return a fold index for each sample. Groups are never split, and `labels` are stratified as far as possible.

    There are `min(fold_count, number of groups)` folds, all non-empty, so a single group leaves nothing to hold out.
    A label with one group is in one fold: see `find_unsplittable_labels`.
    """
    if not len(groups):
        return np.zeros(0, np.int64)
    group_indices = np.unique(groups, return_inverse=True)[1]
    label_indices = (
        np.zeros_like(group_indices) if labels is None else np.unique(np.asarray(labels), return_inverse=True)[1]
    )
    sizes = np.bincount(group_indices)
    members = np.split(label_indices[np.argsort(group_indices, kind="stable")], np.cumsum(sizes)[:-1])
    fold_count = min(fold_count, len(sizes))
    label_counts = np.zeros((label_indices.max() + 1, fold_count), np.int64)
    totals = np.zeros(fold_count, np.int64)
    group_folds = np.zeros(len(sizes), np.int64)
    shuffled = create_rng(seed, "folds").permutation(len(sizes))
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        # The fold with the fewest of this group's labels; among those, the smallest.
        fold = np.argmin(label_counts[members[group]].sum(axis=0) * (len(groups) + 1) + totals)
        np.add.at(label_counts[:, fold], members[group], 1)
        totals[fold] += sizes[group]
        group_folds[group] = fold
    return group_folds[group_indices]


def find_unsplittable_labels(groups: np.ndarray, labels: Sequence[object] | np.ndarray) -> list[object]:
    """Return the labels whose samples are all in one group, which cannot be both trained and validated."""
    groups_by_label: dict[object, set[int]] = {}
    for group, label in zip(groups.tolist(), np.asarray(labels).tolist(), strict=True):
        groups_by_label.setdefault(label, set()).add(group)
    return sorted((label for label, label_groups in groups_by_label.items() if len(label_groups) == 1), key=str)
