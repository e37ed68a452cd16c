"""Boosted trees as a soft cascade: a window is rejected once its cumulative score is below a tree's threshold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mmr_dist.core.accelerate import kernel
from mmr_dist.detector.channels import compute_integral_image
from mmr_dist.detector.filters import Filters, compute_corner_offsets, compute_dense_responses
from mmr_dist.detector.window import Window

# Window positions per block, sized so that the block's region of the integral image stays in the CPU cache.
_BLOCK_SIZE = 2000
# While more than this fraction of a block is active, SIMD over all positions is faster than a sparse scan.
_MIN_DENSE_FRACTION = 0.2
_REJECTED_SCORE = np.float32(-1e30)  # unchanged by adding any leaf value in float32


@dataclass(frozen=True)
class Cascade:
    """Complete trees in heap order. A window goes right where its response is above the threshold."""

    filters: Filters  # one per node, in tree order
    thresholds: np.ndarray  # float32 (trees, nodes)
    leaves: np.ndarray  # float32 (trees, nodes + 1)
    rejection_thresholds: np.ndarray  # float32 (trees,)

    def scan(self, feature_map: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, column and score of each window in `feature_map` that no tree rejects."""
        _, rows, columns = feature_map.shape
        row_count, column_count = rows - window.rows + 1, columns - window.columns + 1
        if min(row_count, column_count) <= 0:
            return np.empty(0, int), np.empty(0, int), np.empty(0, np.float32)
        # Positions are flattened. Those whose window would cross the right edge are initialized as rejected.
        scores = np.zeros((row_count, columns + 1), np.float32)
        scores[:, column_count:] = _REJECTED_SCORE
        scores = scores.reshape(-1)[: -window.columns]
        positions, integral = np.empty(len(scores), np.int64), compute_integral_image(feature_map).reshape(-1)
        accepted_count = _scan_positions(
            integral, columns + 1, rows * (columns + 1), positions, scores, *self._kernel_arguments
        )
        return *np.divmod(positions[:accepted_count], columns + 1), scores[:accepted_count].copy()

    @cached_property
    def _kernel_arguments(self) -> tuple[Any, ...]:
        filters = self.filters
        arrays = (
            filters.boxes,
            filters.weights,
            filters.variance,
            self.thresholds,
            self.leaves,
            self.rejection_thresholds,
        )
        # Only the dense scan supports variance filters. Copy the arrays, as Numba recompiles for read-only ones.
        return *(array.copy() for array in arrays), 0.0 if filters.variance.any() else _MIN_DENSE_FRACTION


@kernel
def _scan_positions(
    integral: np.ndarray,
    row_stride: int,
    plane_stride: int,
    positions: np.ndarray,
    scores: np.ndarray,
    boxes: np.ndarray,
    weights: np.ndarray,
    variance: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    rejection_thresholds: np.ndarray,
    min_dense_fraction: float,
) -> int:
    """Move the accepted windows to the front of `positions` and `scores`, and return their count."""
    trees, nodes = thresholds.shape
    corners = np.empty(8, np.uint64)
    responses, current_nodes = np.empty(_BLOCK_SIZE, np.float32), np.empty(_BLOCK_SIZE, np.int32)
    accepted_count = 0
    for start in range(0, len(scores), _BLOCK_SIZE):
        block = scores[start : start + _BLOCK_SIZE]
        size = active_count = len(block)
        tree = 0
        while tree < trees and active_count > min_dense_fraction * size:
            current_nodes.fill(0)
            for node in range(nodes):
                offset = tree * nodes + node
                compute_corner_offsets(boxes[offset], 1, row_stride, plane_stride, corners)
                compute_dense_responses(
                    integral[start:],
                    corners,
                    boxes[offset],
                    weights[offset],
                    variance[offset],
                    plane_stride,
                    responses[:size],
                )
                threshold, leaf = thresholds[tree, node], 2 * node + 1 - nodes
                if leaf < 0:
                    _descend_node(responses[:size], np.int32(node), threshold, current_nodes)
                else:
                    _add_leaf_values(responses, np.int32(node), threshold, current_nodes, leaves[tree, leaf:], block)
            active_count = _reject_windows(block, rejection_thresholds[tree])
            tree += 1
        # Append the active windows to the results, then apply the remaining trees to them in place.
        active_count = _compact_survivors(block, start, positions[accepted_count:], scores[accepted_count:])
        next_node, survivors = tree * nodes, slice(accepted_count, accepted_count + active_count)
        remaining_trees = (
            boxes[next_node:],
            weights[next_node:],
            thresholds[tree:],
            leaves[tree:],
            rejection_thresholds[tree:],
        )
        accepted_count += _scan_sparse(
            integral, row_stride, plane_stride, remaining_trees, positions[survivors], scores[survivors]
        )
    return accepted_count


# The next three kernels use masked addition, because a vectorised conditional store is many times slower.


@kernel
def _descend_node(responses: np.ndarray, node: np.int32, threshold: np.float32, current_nodes: np.ndarray) -> None:
    for offset in range(len(responses)):
        current_nodes[offset] += np.int32(current_nodes[offset] == node) * (
            node + 1 + np.int32(responses[offset] > threshold)
        )


@kernel
def _add_leaf_values(
    responses: np.ndarray,
    node: np.int32,
    threshold: np.float32,
    current_nodes: np.ndarray,
    leaf_values: np.ndarray,
    scores: np.ndarray,
) -> None:
    left, right = leaf_values[0], leaf_values[1]
    for offset in range(len(scores)):
        scores[offset] += np.float32(current_nodes[offset] == node) * (right if responses[offset] > threshold else left)


@kernel
def _reject_windows(scores: np.ndarray, rejection_threshold: np.float32) -> Any:
    rejected_count = np.int32(0)
    for offset in range(len(scores)):
        is_rejected = np.int32(scores[offset] < rejection_threshold)
        scores[offset] += np.float32(is_rejected) * _REJECTED_SCORE
        rejected_count = np.int32(rejected_count + is_rejected)
    return np.int64(len(scores) - rejected_count)


@kernel
def _compact_survivors(block: np.ndarray, start: int, positions: np.ndarray, scores: np.ndarray) -> Any:
    active_count = np.uint64(0)
    for offset in range(len(block)):
        score = block[offset]
        positions[active_count], scores[active_count] = start + offset, score
        active_count += np.uint64(score > _REJECTED_SCORE)
    return np.int64(active_count)


@kernel
def _scan_sparse(
    integral: np.ndarray,
    row_stride: int,
    plane_stride: int,
    trees: tuple[np.ndarray, ...],
    positions: np.ndarray,
    scores: np.ndarray,
) -> Any:
    """Apply `trees` to scattered `positions`. Branch-free, so that the memory loads of several windows overlap."""
    boxes, weights, thresholds, leaves, rejection_thresholds = trees
    sum_type, one, nodes = integral.dtype.type, np.uint64(1), np.uint64(thresholds.shape[1])
    corners = np.empty((thresholds.shape[1], 8), np.uint64)
    active_count = np.uint64(len(positions))
    for tree in range(len(rejection_thresholds)):
        if not active_count:
            break
        root = tree * thresholds.shape[1]
        for tree_node in range(thresholds.shape[1]):
            compute_corner_offsets(boxes[root + tree_node], 1, row_stride, plane_stride, corners[tree_node])
        count, active_count = active_count, np.uint64(0)
        for index in range(count):
            offset, node = np.uint64(positions[index]), np.uint64(0)
            while node < nodes:
                first = integral[offset + corners[node, 0]] - integral[offset + corners[node, 1]]
                first += integral[offset + corners[node, 3]] - integral[offset + corners[node, 2]]
                second = integral[offset + corners[node, 4]] - integral[offset + corners[node, 5]]
                second += integral[offset + corners[node, 7]] - integral[offset + corners[node, 6]]
                response = np.float32(sum_type(first - weights[np.uint64(root) + node] * second))
                node += node + one + np.uint64(response > thresholds[tree, node])
            score = scores[index] + leaves[tree, node - nodes]
            positions[active_count], scores[active_count] = offset, score
            active_count += np.uint64(score >= rejection_thresholds[tree])
    return np.int64(active_count)
