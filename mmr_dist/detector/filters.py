"""The table of Haar-like filters shared by training, scanning and plotting, and the kernels that evaluate them."""

from dataclasses import dataclass

import numpy as np

from mmr_dist.core.accelerate import kernel


@dataclass(frozen=True)
class Filters:
    """A response is `statistic(first box) - weight * statistic(second box)`, as float32.

    The statistic is the sum of the box's cells, or their variance, which reads their squares from the next channel.
    """

    boxes: np.ndarray  # int32 (filters, 2, 5): channel, x, y, width, height, in cells from the window's corner
    weights: np.ndarray  # int32 (filters,); 0 for a filter of one box
    variance: np.ndarray  # bool (filters,)

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, selection: slice | np.ndarray) -> Filters:
        return Filters(self.boxes[selection], self.weights[selection], self.variance[selection])


def compute_window_responses(windows: np.ndarray, filters: Filters) -> np.ndarray:
    """Return float32 (filters, windows) responses for feature maps of shape (windows, channels, rows, columns)."""
    count, channels, rows, columns = windows.shape
    # With windows as the innermost axis, the kernel that scans an image row also serves a batch of windows.
    stacked = np.ascontiguousarray(windows.reshape(count, -1).T).reshape(channels * rows, columns, count)
    integrals = np.zeros((channels * rows + 1, columns + 1, count), np.int32 if windows.dtype == np.uint8 else float)
    responses = np.empty((len(filters), count), np.float32)
    _fill_window_responses(stacked, rows, integrals, filters.boxes, filters.weights, filters.variance, responses)
    return responses


@kernel
def _fill_window_responses(
    stacked: np.ndarray,
    rows: int,
    integrals: np.ndarray,
    boxes: np.ndarray,
    weights: np.ndarray,
    variance: np.ndarray,
    responses: np.ndarray,
) -> None:
    height, columns, count = stacked.shape
    for y in range(height):
        for x in range(columns):
            above, left, corner = integrals[y, x + 1], integrals[y + 1, x], integrals[y, x]
            cell, total = stacked[y, x], integrals[y + 1, x + 1]
            for position in range(count):
                total[position] = above[position] + left[position] - corner[position] + cell[position]
    integral, row_stride = integrals.reshape(-1), count * (columns + 1)
    corners = np.empty(8, np.uint64)
    for index in range(len(weights)):
        compute_corner_offsets(boxes[index], count, row_stride, rows * row_stride, corners)
        compute_dense_responses(
            integral, corners, boxes[index], weights[index], variance[index], rows * row_stride, responses[index]
        )


@kernel
def compute_corner_offsets(
    boxes: np.ndarray, column_stride: int, row_stride: int, plane_stride: int, corners: np.ndarray
) -> None:
    """Write the offsets of a filter's eight corners in a flattened integral image to `corners`."""
    for box_index in range(2):
        first = (
            boxes[box_index, 0] * plane_stride + boxes[box_index, 1] * column_stride + boxes[box_index, 2] * row_stride
        )
        width, height = boxes[box_index, 3] * column_stride, boxes[box_index, 4] * row_stride
        corners[4 * box_index] = first
        corners[4 * box_index + 1] = first + width
        corners[4 * box_index + 2] = first + height
        corners[4 * box_index + 3] = first + width + height


@kernel
def compute_dense_responses(
    integral: np.ndarray,
    corners: np.ndarray,
    boxes: np.ndarray,
    weight: int,
    variance: bool,
    plane_stride: int,
    out: np.ndarray,
) -> None:
    """Write one filter's response at the first `len(out)` positions of `integral` to `out`."""
    if variance:
        for position in range(len(out)):
            out[position] = compute_variance_response(
                integral, corners, boxes, weight, plane_stride, np.uint64(position)
            )
        return
    sum_type = integral.dtype.type
    a, b, c, d = integral[corners[0] :], integral[corners[1] :], integral[corners[2] :], integral[corners[3] :]
    if weight == 0:
        for position in range(len(out)):
            out[position] = sum_type(a[position] - b[position] - c[position] + d[position])
        return
    e, f, g, h = integral[corners[4] :], integral[corners[5] :], integral[corners[6] :], integral[corners[7] :]
    for position in range(len(out)):
        out[position] = sum_type(
            a[position]
            - b[position]
            - c[position]
            + d[position]
            - weight * (e[position] - f[position] - g[position] + h[position])
        )


@kernel
def compute_variance_response(
    integral: np.ndarray, corners: np.ndarray, boxes: np.ndarray, weight: int, plane_stride: int, position: np.uint64
) -> np.float32:
    response = 0.0
    for box_index in range(2):
        a, b, c, d = (
            corners[4 * box_index],
            corners[4 * box_index + 1],
            corners[4 * box_index + 2],
            corners[4 * box_index + 3],
        )
        squared, area = position + np.uint64(plane_stride), boxes[box_index, 3] * boxes[box_index, 4]
        total = float(integral[position + a] - integral[position + b] - integral[position + c] + integral[position + d])
        squares = float(integral[squared + a] - integral[squared + b] - integral[squared + c] + integral[squared + d])
        response += (-weight if box_index else 1) * (area * squares - total * total) / area**2
    return np.float32(response)
