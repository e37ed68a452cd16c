"""The graph of `make_model.matching`. It matches one template at a time, which bounds the memory."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mmr_dist.bundle.onnx_export.builder import Tensor
from mmr_dist.make_model.matching import ANGLES, MAX_DISPLACEMENT, SCALES, KeypointSets, SearchConfig


class Template(NamedTuple):
    descriptors: Tensor  # (keypoints, dimensions)
    positions: Tensor  # (keypoints, 2): x and y in grid steps

    @classmethod
    def from_index(cls, keypoints: KeypointSets, index: Tensor) -> Self:
        # Runtimes handle empty tensors inconsistently, so an empty set gets a zero descriptor, which scores the same.
        is_empty = np.diff(keypoints.starts) == 0
        starts = index.graph.add_constant((keypoints.starts + np.append(0, is_empty.cumsum()))[:, None])
        bounds = starts.take(index), starts.take(index + 1)
        arrays = keypoints.descriptors, keypoints.positions
        padded = (np.insert(array, keypoints.starts[:-1][is_empty], 0, axis=0) for array in arrays)
        return cls(*(index.graph.add_constant(array).apply("Slice", *bounds) for array in padded))


@dataclass(frozen=True)
class AreaMatcher:
    grid: tuple[int, int]  # columns and rows
    config: SearchConfig

    def score_template(self, dense: Tensor, template: Template, grid_weights: Tensor) -> Tensor:
        """Return the weighted root mean square of the template's positive similarities."""
        similarity, matched = self.match_template(dense, template, self.config.search_radius)
        positive, weights = similarity.apply("Relu"), grid_weights.take(_flatten_positions(matched, self.grid[0]))
        return ((weights * positive * positive).reduce("Sum") / weights.reduce("Sum")).apply("Sqrt")

    def match_template(self, dense: Tensor, template: Template, radius: int) -> tuple[Tensor, Tensor]:
        """Return each keypoint's best similarity within `radius` of its posed position, and that (x, y)."""
        positions, divisor = template.positions, dense.graph.add_constant(1.0)
        if self.config.anchor_count:
            positions, deformation = self._estimate_pose(dense, template)
            divisor = 1.0 + float(self.config.deformation_penalty) * deformation
        limits = np.subtract(self.grid, 1.0).reshape(2, 1, 1)
        centers = positions.transpose(1, 0).round().reshape(2, -1, 1).maximum(0.0).minimum(limits)
        candidates = (centers + _list_shifts(radius, radius).T[:, None]).maximum(0.0).minimum(limits)
        descriptors = dense.take((candidates.take(0) + candidates.take(1) * float(self.grid[0])).astype(np.int32))
        similarities = (template.descriptors.reshape(0, 1, -1) @ descriptors.transpose(0, 2, 1)).reshape(0, -1)
        matched = candidates.transpose(1, 2, 0).apply("GatherND", similarities.apply("ArgMax", axis=1), batch_dims=1)
        return similarities.reduce("Max", 1) / divisor, matched

    def _estimate_pose(self, dense: Tensor, template: Template) -> tuple[Tensor, Tensor]:
        """Return the positions under the best scale, then angle, and that pose's squared distance from the identity."""
        graph, (anchor_count, radius_x, radius_y, *_) = dense.graph, self.config
        anchors = template.positions.slice(0, anchor_count)
        padding = int(MAX_DISPLACEMENT * max(self.grid) / 2) + 2
        responses = self._compute_responses(dense, template.descriptors.slice(0, anchor_count), anchors.round())
        responses = responses.apply("Pad", [0, padding, padding] * 2).reshape(0, -1)
        shifts, row_stride = _list_shifts(radius_x, radius_y), 2 * (radius_x + padding) + 1
        window = ((shifts + np.add((radius_x, radius_y), padding)) @ (1, row_stride)).astype(np.int32)
        center = np.subtract(self.grid, 1) / 2

        def search_poses(poses: Tensor) -> tuple[Tensor, Tensor]:
            """Return the indices of the best of the (poses, 2, 2) and of its best shift."""
            displacements = (anchors + (anchors - center) @ poses).round() - anchors.round()
            offsets = _flatten_positions(displacements, row_stride).transpose(1, 0).reshape(0, -1, 1)
            totals = responses.apply("GatherElements", (offsets + window).reshape(0, -1), axis=1).reduce("Sum", 0)
            best = totals.argmax()
            return best / len(shifts), best.apply("Mod", len(shifts))

        # (scales, angles, 2, 2): from a position relative to the centre to its displacement.
        cosines, sines = np.outer(SCALES, np.cos(ANGLES)), np.outer(SCALES, np.sin(ANGLES))
        poses = np.stack([cosines - 1, sines, -sines, cosines - 1], axis=-1).reshape(*cosines.shape, 2, 2)
        rotations = graph.add_constant(poses).take(search_poses(graph.add_constant(poses[:, 0]))[0])
        angle_index, shift_index = search_poses(rotations)
        pose, shift = rotations.take(angle_index), graph.add_constant(shifts).take(shift_index)
        return template.positions + ((template.positions - center) @ pose + shift), pose.take(0).reduce("SumSquare")

    def _compute_responses(self, dense: Tensor, descriptors: Tensor, centers: Tensor) -> Tensor:
        """Return the (anchors, height, width) similarities around `centers`; 0 outside the grid."""
        (columns, rows), (_, radius_x, radius_y, *_) = self.grid, self.config
        maps = (dense @ descriptors.transpose(1, 0)).transpose(1, 0).reshape(0, rows, columns)
        maps = maps.apply("Pad", [0, radius_y, radius_x] * 2).reshape(0, -1)
        row_stride = columns + 2 * radius_x
        window = (np.add(_list_shifts(radius_x, radius_y), (radius_x, radius_y)) @ (1, row_stride)).astype(np.int32)
        indices = _flatten_positions(centers, row_stride).reshape(-1, 1) + window
        return maps.apply("GatherElements", indices, axis=1).reshape(0, 2 * radius_y + 1, -1)


def _list_shifts(radius_x: int, radius_y: int) -> np.ndarray:
    """Return the (shifts, 2) x and y of a window, in row-major order."""
    return np.mgrid[-radius_y : radius_y + 1.0, -radius_x : radius_x + 1.0][::-1].reshape(2, -1).T


def _flatten_positions(positions: Tensor, row_stride: int) -> Tensor:
    return (positions * [1.0, row_stride]).reduce("Sum", -1).astype(np.int32)
