"""Area matching: each keypoint is compared with the query's descriptors at every position near its own.

Keypoints are grouped in sets (one per image or class). The first keypoints of a set are its anchors, which are
searched over a wide area to estimate the set's translation, scale and rotation. Every keypoint then takes its best
match near its transformed position, which enforces geometric consistency.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mmr_dist.core.accelerate import inline_kernel, kernel, vector_kernel

_ANCHOR_COUNT = 20
# The neutral value comes first, so that it wins ties.
SCALES = np.array([1.0, 0.96, 1.04, 0.92, 1.085, 0.885, 1.13, 0.85, 1.175])
ANGLES = np.radians([0.0, -2.5, 2.5, -5.0, 5.0])
# The largest displacement by a pose along one axis, as a fraction of half the grid's longer side.
MAX_DISPLACEMENT = float(np.abs(SCALES - 1).max() + SCALES.max() * ANGLES.max())


@dataclass(frozen=True)
class KeypointSets:
    descriptors: np.ndarray  # float32 (keypoints, dimensions)
    positions: np.ndarray  # float32 (keypoints, 2): x and y in grid steps
    starts: np.ndarray  # int64 (sets + 1,): the index of each set's first keypoint, then the total

    @classmethod
    def concatenate(cls, descriptors: Sequence[np.ndarray], positions: Sequence[np.ndarray]) -> Self:
        starts = np.cumsum([0, *map(len, positions)], dtype=np.int64)
        return cls(np.concatenate(descriptors, dtype=np.float32), np.concatenate(positions, dtype=np.float32), starts)

    def select_sets(self, indices: np.ndarray) -> Self:
        spans = [slice(*self.starts[index : index + 2]) for index in indices]
        return self.concatenate([self.descriptors[span] for span in spans], [self.positions[span] for span in spans])

    @cached_property
    def set_indices(self) -> np.ndarray:
        """The set index of each keypoint."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


class SearchConfig(NamedTuple):
    """Radii are in grid steps."""

    anchor_count: int  # 0 disables pose estimation
    anchor_radius_x: int
    anchor_radius_y: int
    search_radius: int  # of every keypoint, around its transformed position
    deformation_penalty: float = 0.0  # lowers the similarities of a scaled or rotated set

    @classmethod
    def with_pose(cls, grid: tuple[int, int], reach: float) -> Self:
        # Rotation displaces the ends of a wide crop vertically, hence 2 more rows.
        return cls(_ANCHOR_COUNT, round(reach * grid[0]), round(reach * grid[1]) + 2, 1)

    @classmethod
    def without_pose(cls, grid: tuple[int, int], reach: float) -> Self:
        return cls(0, 0, 0, max(1, round(reach * min(grid))))


def match_areas(dense: np.ndarray, keypoints: KeypointSets, search: SearchConfig) -> tuple[np.ndarray, np.ndarray]:
    """Returns each keypoint's best similarity in `dense` (rows, columns, dimensions) and its (x, y) position."""
    if not search.anchor_count:
        return _find_best_matches(dense, keypoints.descriptors, keypoints.positions, search.search_radius)
    positions, deformation = _estimate_poses(
        dense, keypoints.descriptors, keypoints.positions, keypoints.starts, *search[:3]
    )
    similarity, matched_positions = _find_best_matches(dense, keypoints.descriptors, positions, search.search_radius)
    return similarity / (1 + search.deformation_penalty * deformation), matched_positions


def pool_similarities(
    similarity: np.ndarray, set_indices: np.ndarray, set_count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Returns the (set_count,) root mean square of each set's positive similarities, optionally weighted.

    Unlike the mean, it ranks a strong partial match above a weak complete one.
    """
    squares = np.square(np.maximum(similarity, 0))
    sums = np.bincount(set_indices, squares if weights is None else weights * squares, set_count)
    totals = np.bincount(set_indices, weights, set_count)
    return np.sqrt(sums / np.where(totals > 0, totals, 1))


@vector_kernel
def _find_best_matches(
    dense: np.ndarray, descriptors: np.ndarray, positions: np.ndarray, search_radius: int
) -> tuple[np.ndarray, np.ndarray]:
    rows, columns, dimensions = dense.shape
    best = np.full(len(positions), -np.inf, np.float32)
    matched_positions = np.zeros((len(positions), 2), np.int32)
    for keypoint in range(len(positions)):
        centre_x = min(max(round(positions[keypoint, 0]), 0), columns - 1)
        centre_y = min(max(round(positions[keypoint, 1]), 0), rows - 1)
        for y in range(max(centre_y - search_radius, 0), min(centre_y + search_radius + 1, rows)):
            for x in range(max(centre_x - search_radius, 0), min(centre_x + search_radius + 1, columns)):
                similarity = np.float32(0)
                for index in range(dimensions):
                    similarity += descriptors[keypoint, index] * dense[y, x, index]
                if similarity > best[keypoint]:
                    best[keypoint] = similarity
                    matched_positions[keypoint, 0], matched_positions[keypoint, 1] = x, y
    return best, matched_positions


@kernel
def _estimate_poses(
    dense: np.ndarray,
    descriptors: np.ndarray,
    positions: np.ndarray,
    starts: np.ndarray,
    anchor_count: int,
    radius_x: int,
    radius_y: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Transforms each set's positions by its best pose: scale first, then angle, each at the best translation.

    Also returns, for each keypoint, the squared distance of that scale and rotation from the identity.
    """
    rows, columns, _ = dense.shape
    center_x, center_y = (columns - 1) / 2, (rows - 1) / 2
    # An anchor's response map is flattened, with padding so that no displacement wraps to the next row.
    padding = int(MAX_DISPLACEMENT * max(rows, columns) / 2) + 2
    row_stride = 2 * radius_x + 1 + padding
    origin = padding * row_stride + padding
    accumulator = np.empty((2 * radius_y + 1) * row_stride, np.float32)
    responses = np.zeros((anchor_count, len(accumulator) + 2 * origin), np.float32)
    offsets = np.empty(anchor_count, np.int64)
    posed, deformation = np.empty_like(positions), np.empty(len(positions), np.float32)
    for set_index in range(len(starts) - 1):
        first, end = starts[set_index], starts[set_index + 1]
        count = min(anchor_count, end - first)
        for anchor in range(count):
            x, y = round(positions[first + anchor, 0]), round(positions[first + anchor, 1])
            _compute_responses(
                dense, descriptors[first + anchor], x, y, radius_x, radius_y, row_stride, responses[anchor, origin:]
            )
        best, best_scale, best_angle, best_shift = -np.inf, SCALES[0], ANGLES[0], radius_y * row_stride + radius_x
        for trial in range(len(SCALES) + len(ANGLES) - 1):
            scale = SCALES[trial] if trial < len(SCALES) else best_scale
            angle = ANGLES[max(0, trial + 1 - len(SCALES))]
            cosine, sine = scale * np.cos(angle), scale * np.sin(angle)
            for anchor in range(count):
                position = positions[first + anchor]
                x_moved, y_moved = _rotate_point(position[0] - center_x, position[1] - center_y, cosine, sine)
                dx = round(x_moved + center_x) - round(position[0])
                dy = round(y_moved + center_y) - round(position[1])
                offsets[anchor] = origin + dy * row_stride + dx
            _sum_shifted_rows(responses, offsets[:count], accumulator)
            for row in range(2 * radius_y + 1):
                for shift in range(row * row_stride, row * row_stride + 2 * radius_x + 1):
                    if accumulator[shift] > best:
                        best, best_scale, best_angle, best_shift = accumulator[shift], scale, angle, shift
        cosine, sine = best_scale * np.cos(best_angle), best_scale * np.sin(best_angle)
        for keypoint in range(first, end):
            x_moved, y_moved = _rotate_point(
                positions[keypoint, 0] - center_x, positions[keypoint, 1] - center_y, cosine, sine
            )
            posed[keypoint, 0] = x_moved + center_x + best_shift % row_stride - radius_x
            posed[keypoint, 1] = y_moved + center_y + best_shift // row_stride - radius_y
            deformation[keypoint] = (cosine - 1) ** 2 + sine**2
    return posed, deformation


@inline_kernel
def _rotate_point(x: float, y: float, cosine: float, sine: float) -> tuple[float, float]:
    return cosine * x - sine * y, sine * x + cosine * y


@vector_kernel
def _compute_responses(
    dense: np.ndarray,
    descriptor: np.ndarray,
    x: int,
    y: int,
    radius_x: int,
    radius_y: int,
    row_stride: int,
    out: np.ndarray,
) -> None:
    """Writes the similarities around (x, y) to `out`, with `row_stride`; 0 outside the grid."""
    rows, columns, dimensions = dense.shape
    for index in range((2 * radius_y + 1) * row_stride):
        out[index] = 0
    left, right = max(x - radius_x, 0), min(x + radius_x + 1, columns)
    for row in range(max(y - radius_y, 0), min(y + radius_y + 1, rows)):
        start = (row - y + radius_y) * row_stride + radius_x - x
        # Four positions share each load of the descriptor. The last four may overlap the ones before.
        for step in range(left, right, 4):
            a = max(min(step, right - 4), left)
            b, c, d = min(a + 1, right - 1), min(a + 2, right - 1), min(a + 3, right - 1)
            sum_a = sum_b = sum_c = sum_d = np.float32(0)
            for index in range(dimensions):
                value = descriptor[index]
                sum_a += value * dense[row, a, index]
                sum_b += value * dense[row, b, index]
                sum_c += value * dense[row, c, index]
                sum_d += value * dense[row, d, index]
            out[start + a], out[start + b], out[start + c], out[start + d] = sum_a, sum_b, sum_c, sum_d


@vector_kernel
def _sum_shifted_rows(responses: np.ndarray, offsets: np.ndarray, accumulator: np.ndarray) -> None:
    for index in range(len(accumulator)):
        accumulator[index] = 0
    for anchor in range(len(offsets)):
        shifted = responses[anchor, offsets[anchor] :]
        for index in range(len(accumulator)):
            accumulator[index] += shifted[index]
