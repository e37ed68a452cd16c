"""Operations on (n, 4) arrays of x, y, width and height: box regression deltas and non-maximum suppression."""

import numpy as np

from mmr_dist.core.geometry import compute_areas, compute_centres, compute_intersections, compute_iou

# A box is suppressed at this IoU with a better box, or if this fraction of the smaller box lies inside the larger.
SUPPRESSION_IOU = 0.3
SUPPRESSION_CONTAINMENT = 0.65
MERGE_IOU = 0.5
MAX_BOX_DELTA = 0.5


def encode_box_deltas(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Regression targets from `boxes` to `targets`: centre offsets in box sizes, and log size ratios."""
    return np.hstack(
        [(compute_centres(targets) - compute_centres(boxes)) / boxes[:, 2:], np.log(targets[:, 2:] / boxes[:, 2:])]
    )


def apply_box_deltas(boxes: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    deltas = np.clip(deltas, -MAX_BOX_DELTA, MAX_BOX_DELTA)
    sizes = boxes[:, 2:] * np.exp(deltas[:, 2:])
    return np.hstack([compute_centres(boxes) + deltas[:, :2] * boxes[:, 2:] - sizes / 2, sizes])


def suppress_non_maxima(
    boxes: np.ndarray, scores: np.ndarray, temperature: float, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `max_count` boxes and their scores, in descending score order.

    Each box is the mean of the boxes above `MERGE_IOU` with a maximum, weighted by softmax(score / `temperature`).
    """
    order = np.argsort(-scores, kind="stable")
    boxes, scores = boxes[order], scores[order]
    merged: list[np.ndarray] = []
    peak_scores: list[float] = []
    while len(boxes) and len(peak_scores) < max_count:
        intersection, sizes = compute_intersections(boxes[:1], boxes)[0], compute_areas(boxes)
        iou = compute_iou(boxes[:1], boxes)[0]
        weights = (iou > MERGE_IOU) * np.exp((scores - scores[0]) / temperature)
        merged.append(weights @ boxes / weights.sum())
        peak_scores.append(scores[0])
        remaining = (iou < SUPPRESSION_IOU) & (intersection < SUPPRESSION_CONTAINMENT * np.minimum(sizes, sizes[0]))
        boxes, scores = boxes[remaining], scores[remaining]
    return np.array(merged).reshape(-1, 4), np.array(peak_scores, np.float64)
