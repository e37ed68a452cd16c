"""Reference implementations of the detector's fast paths, and factories of test inputs."""

import cv2
import numpy as np

from mmr_dist.detector.cascade import Cascade
from mmr_dist.detector.filter_pool import sample_filters
from mmr_dist.detector.filters import compute_window_responses
from mmr_dist.detector.window import Window
from mmr_dist.detector.window_config import WindowConfig


def make_window(channels="gradients", **changes):
    cell = 4 if channels == "gradients" else 1
    defaults = {"colour": False, "cell": cell, "columns": 10, "rows": 6, "box_columns": 8, "box_rows": 4}
    return Window(channels=channels, **defaults | {"scales_per_octave": 4, "exact_every": 2, "overhang": 0.2} | changes)


def make_config(window, **changes):
    defaults = {"min_size": window.cell * window.box_columns, "label": None, "shape_tolerance": 1.8, "mirror": True}
    return WindowConfig(window, **defaults | changes)


def make_texture(width, height, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (height // 4 + 2, width // 4 + 2, 3), np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def compute_reference_responses(feature_map, filters):
    """Every filter on one window's (channels, rows, columns), with no integral image."""
    responses = []
    for boxes, weight, variance in zip(filters.boxes, filters.weights, filters.variance, strict=True):
        first, second = (
            feature_map[c, y : y + height, x : x + width].astype(float) for c, x, y, width, height in boxes
        )
        statistic = np.var if variance else np.sum
        responses.append(statistic(first) - weight * statistic(second))
    return np.array(responses)


def make_random_cascade(window, windows, trees=12, depth=2, rejection_threshold=-1.0, shapes="free"):
    """Random trees that split these windows near the middle."""
    rng, nodes = np.random.default_rng(depth), 2**depth - 1
    filters = sample_filters(window, shapes, trees * nodes, rng)
    thresholds = np.median(compute_window_responses(windows, filters), axis=1).reshape(trees, nodes).astype(np.float32)
    leaves = rng.normal(-0.15, 0.6, (trees, nodes + 1)).astype(np.float32)
    return Cascade(filters, thresholds, leaves, np.full(trees, rejection_threshold, np.float32))


def extract_all_windows(level, window):
    rows, columns = np.indices(np.subtract(level.feature_map.shape[1:], (window.rows - 1, window.columns - 1))).reshape(
        2, -1
    )
    return rows, columns, level.extract_windows(rows, columns, window)


def compute_cumulative_scores(cascade, windows):
    """(trees, windows), through the responses that training computes."""
    trees, nodes = cascade.thresholds.shape
    responses = compute_window_responses(windows, cascade.filters).reshape(trees, nodes, -1)
    scores, indices = [], np.arange(len(windows))
    for tree in range(trees):
        node = np.zeros(len(windows), int)
        while node[0] < nodes:
            node = 2 * node + 1 + (responses[tree, node, indices] > cascade.thresholds[tree, node])
        scores.append(cascade.leaves[tree, node - nodes])
    return np.cumsum(scores, axis=0, dtype=np.float32)
