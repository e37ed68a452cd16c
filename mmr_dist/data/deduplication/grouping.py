"""Groups images for splitting: first near-duplicates, then similar views of one scene or object."""

from collections.abc import Iterable, Sequence

import numpy as np

from mmr_dist.core.hashing import create_rng
from mmr_dist.data.dataset import Sample
from mmr_dist.data.deduplication.similarity import PairSimilarities, SimilarityIndex
from mmr_dist.data.deduplication.thumbnails import find_largest_box

_SEARCH_PASSES = 3  # a duplicate's nearest neighbours are other duplicates, so one pass fragments a large cluster
_PAIR_BATCH_SIZE = 4096
_BASELINE_PAIR_COUNT = 1000
_BASELINE_PERCENTILE = 90
_BASELINE_MARGIN = 0.4  # fraction of the distance from the random-pair baseline to a correlation of 1
_MIN_SCENE_CORRELATION = 0.6
_MIN_OBJECT_CORRELATION = 0.965
_MIN_AUGMENTED_CORRELATION = 0.85
_MIN_AUGMENTED_GROUP_SIZE = 3  # mean images per group from which a label is treated as pre-augmented
_MAX_REPRESENTATIVES = 6  # members per group in later search passes
_MAX_MERGED_FRACTION = 0.2  # fraction of a label's groups that similarity may merge into one
_MAX_BURST_LENGTH = 12  # images of one object


class DisjointSets:
    """Union-find over image indices. `roots[image]` is the index of the set's representative."""

    def __init__(self, count: int) -> None:
        self.roots = np.arange(count)
        self._members: dict[int, list[int]] = {}  # by root, of the sets with several members

    def merge_sets(self, first: int, second: int) -> bool:
        """Merge the sets of `first` and `second`. Returns False if they were already one set."""
        roots = int(self.roots[first]), int(self.roots[second])
        if roots[0] == roots[1]:
            return False
        small, large = sorted(roots, key=lambda root: len(self._members.get(root, [root])))
        moved = self._members.pop(small, [small])
        self.roots[moved] = large
        self._members.setdefault(large, [large]).extend(moved)
        return True

    def select_representatives(self, max_count: int) -> np.ndarray:
        """Return up to `max_count` members of every set."""
        is_selected = np.ones(len(self.roots), bool)
        for members in self._members.values():
            is_selected[sorted(members)[max_count:]] = False
        return np.flatnonzero(is_selected)

    def merge_equal_keys(self, keys: Iterable[Iterable[str]]) -> None:
        first_index: dict[str, int] = {}
        for image, image_keys in enumerate(keys):
            for key in image_keys:
                if (first := first_index.setdefault(key, image)) != image:
                    self.merge_sets(image, first)


def merge_near_duplicates(
    groups: DisjointSets, similarity_index: SimilarityIndex
) -> tuple[np.ndarray, PairSimilarities]:
    """Merge near-duplicates in `groups`. Returns the compared pairs and their similarities."""
    references = queries = np.arange(len(groups.roots))
    compared_pairs, compared_similarities = [np.zeros((0, 2), np.int64)], []
    for _ in range(_SEARCH_PASSES):
        if not len(queries):
            break
        pairs = similarity_index.find_candidate_pairs(queries, references, groups.roots)
        similarities, merged = similarity_index.compare_pairs(pairs), []
        is_kept = np.zeros(len(pairs), bool)
        for start in range(0, len(pairs), _PAIR_BATCH_SIZE):
            batch = slice(start, start + _PAIR_BATCH_SIZE)
            is_kept[batch] = groups.roots[pairs[batch, 0]] != groups.roots[pairs[batch, 1]]
            duplicates = pairs[batch][is_kept[batch] & similarities.is_duplicate[batch]]
            merged += [first for first, second in duplicates.tolist() if groups.merge_sets(first, second)]
        compared_pairs.append(pairs[is_kept])
        compared_similarities.append(PairSimilarities(*(values[is_kept] for values in similarities)))
        references = groups.select_representatives(_MAX_REPRESENTATIVES)
        queries = references[np.isin(groups.roots[references], groups.roots[merged])]
    return np.concatenate(compared_pairs), PairSimilarities.concatenate(compared_similarities)


def merge_similar_views(
    groups: DisjointSets,
    samples: Sequence[Sample],
    similarity_index: SimilarityIndex,
    pairs: np.ndarray,
    similarities: PairSimilarities,
) -> None:
    """Merge consecutive frames and repeated shots of one object, in descending order of similarity.

    The transitive closure of similarity would merge everything, so a pair must score well above the data set's
    random-pair baseline, and the group size is limited.
    """
    labels = _encode_labels([sample.label or sample.crop or "" for sample in samples])
    first, second = pairs.T
    baseline = np.percentile(
        similarity_index.compare_pairs(_sample_same_label_pairs(labels)).scene_correlation, _BASELINE_PERCENTILE
    )
    threshold = baseline + _BASELINE_MARGIN * (1 - baseline)
    same_label = labels[first] == labels[second]
    if not similarity_index.has_object.any():
        augmented = np.bincount(labels)[labels] >= _MIN_AUGMENTED_GROUP_SIZE * _count_label_groups(groups, labels)
        min_correlation = np.where(
            augmented[first], _MIN_AUGMENTED_CORRELATION, max(_MIN_OBJECT_CORRELATION, threshold)
        )
        _merge_by_similarity(
            groups,
            labels,
            pairs,
            similarities.scene_correlation,
            same_label & (similarities.scene_correlation >= min_correlation),
            _MAX_BURST_LENGTH,
        )
        return
    # Different objects on one background indicate a fixed camera, whose scene correlation is uninformative.
    fixed_camera = np.zeros(len(samples), bool)
    fixed_camera[
        pairs[similarities.has_static_background & (similarities.object_correlation < _MIN_OBJECT_CORRELATION)]
    ] = True
    frames = (similarities.scene_correlation >= max(_MIN_SCENE_CORRELATION, threshold)) & ~fixed_camera[pairs].all(
        axis=1
    )
    objects = _encode_labels([box.label if (box := find_largest_box(sample.boxes)) else "" for sample in samples])
    shots = (similarities.object_correlation >= _MIN_OBJECT_CORRELATION) & (objects[first] == objects[second])
    _merge_by_similarity(groups, objects, pairs, similarities.object_correlation, shots, _MAX_BURST_LENGTH)
    _merge_by_similarity(groups, labels, pairs, similarities.scene_correlation, same_label & frames, len(samples))


def _merge_by_similarity(
    groups: DisjointSets,
    labels: np.ndarray,
    pairs: np.ndarray,
    similarity: np.ndarray,
    is_eligible: np.ndarray,
    max_count: int,
) -> None:
    """Merge eligible pairs, up to `max_count` groups and a fifth of a label's groups (half in a small label)."""
    counts = _count_label_groups(groups, labels)
    limit = np.minimum(max_count, np.maximum(_MAX_MERGED_FRACTION * counts, np.minimum(counts / 2, 4)))
    merged_counts = np.ones(len(labels), np.int64)
    for first, second in pairs[is_eligible][np.argsort(-similarity[is_eligible], kind="stable")].tolist():
        total = merged_counts[groups.roots[first]] + merged_counts[groups.roots[second]]
        if total <= limit[first] and groups.merge_sets(first, second):
            merged_counts[groups.roots[first]] = total


def _count_label_groups(groups: DisjointSets, labels: np.ndarray) -> np.ndarray:
    """Return, for each image, the number of groups that contain its label."""
    return np.bincount(np.unique(labels * len(labels) + groups.roots) // len(labels))[labels]


def _encode_labels(names: Sequence[str]) -> np.ndarray:
    indices = {name: index for index, name in enumerate(sorted(set(names)))}
    return np.array([indices[name] for name in names], np.intp)


def _sample_same_label_pairs(labels: np.ndarray) -> np.ndarray:
    """Sample pairs of images that share a label."""
    shuffled = create_rng(0, "chance pairs").permutation(len(labels))
    by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
    pairs = np.stack([by_label, np.roll(by_label, 1)], axis=1)
    return np.ascontiguousarray(pairs[:: -(-len(pairs) // _BASELINE_PAIR_COUNT)])
