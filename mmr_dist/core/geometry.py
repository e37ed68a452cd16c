"""Areas, centres, intersections and IoU of boxes, given as (n, 4) arrays of x, y, width and height."""

import numpy as np


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2] * boxes[:, 3]


def compute_centres(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, :2] + boxes[:, 2:] / 2


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(len(first), len(second)) areas."""
    widths, heights = (
        np.minimum.outer(first[:, axis] + first[:, axis + 2], second[:, axis] + second[:, axis + 2])
        - np.maximum.outer(first[:, axis], second[:, axis])
        for axis in range(2)
    )
    return np.maximum(widths, 0) * np.maximum(heights, 0)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (len(first), len(second)) intersections over unions. Two empty boxes have an IoU of 0."""
    intersection = compute_intersections(first, second)
    union = np.add.outer(compute_areas(first), compute_areas(second)) - intersection
    return intersection / np.where(union > 0, union, 1)
