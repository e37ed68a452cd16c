"""Splits the crops of one class into variants that look different, such as two generations under one label."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.spatial.distance import squareform

from mmr_dist.make_model.matching import KeypointSets, SearchConfig, match_areas, pool_similarities
from mmr_dist.make_model.one_vs_rest import ANCHOR_SPACING, order_by_spacing

MIN_VARIANT_GROUPS = 3  # so that a variant can be validated, and a few wrong labels do not become one
_MAX_VARIANTS = 4
_MAX_SIMILARITY_RATIO = 0.8  # between two variants over within them
_GRID_STRIDE = 4


def compute_pairwise_similarity(dense_maps: Sequence[np.ndarray], search: SearchConfig) -> np.ndarray:
    """Returns the symmetric (crops, crops) pooled similarity of a regular grid of each crop's descriptors."""
    rows, columns, _ = dense_maps[0].shape
    grid = np.mgrid[_GRID_STRIDE // 2 : columns : _GRID_STRIDE, _GRID_STRIDE // 2 : rows : _GRID_STRIDE]
    positions = np.random.default_rng(0).permutation(grid.reshape(2, -1).T)
    positions = positions[order_by_spacing(positions.astype(np.float32), 1.5 * ANCHOR_SPACING)]
    x, y = positions.T
    keypoints = KeypointSets.concatenate([dense[y, x] for dense in dense_maps], [positions] * len(dense_maps))
    similarity = np.array(
        [
            pool_similarities(match_areas(dense, keypoints, search)[0], keypoints.set_indices, len(dense_maps))
            for dense in dense_maps
        ]
    )
    return (similarity + similarity.T) / 2


def assign_variants(similarity: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns each crop's variant, from 0, by cutting an average-linkage tree where both sides are distinct."""
    is_independent = groups[:, None] != groups

    def compute_mean_similarity(first: list[int], second: list[int]) -> float:
        block = np.ix_(first, second)
        return float(similarity[block][is_independent[block]].mean())

    tree = to_tree(linkage(squareform(similarity.max() - similarity, checks=False), "average"))
    pending = [tree]
    clusters: list[list[int]] = []
    while pending:
        top = node = pending.pop(0)
        # Descend past outliers to the first split with two large sides.
        while len(large := _get_large_children(node, groups)) == 1:
            node = large[0]
        members = [child.pre_order() for child in large]
        if large and len(pending) + len(clusters) + 2 <= _MAX_VARIANTS:
            within = np.mean([compute_mean_similarity(side, side) for side in members])
            if compute_mean_similarity(*members) < _MAX_SIMILARITY_RATIO * within:
                pending += large
                continue
        clusters.append(top.pre_order())
    variants = np.argmax([similarity[:, cluster].mean(axis=1) for cluster in clusters], axis=0)  # for the outliers
    for index, cluster in enumerate(clusters):
        variants[cluster] = index
    return variants


def _get_large_children(node: ClusterNode, groups: np.ndarray) -> list[ClusterNode]:
    children = [] if node.is_leaf() else [node.get_left(), node.get_right()]
    return [child for child in children if len(np.unique(groups[child.pre_order()])) >= MIN_VARIANT_GROUPS]
