"""A detector's selected filters, drawn on the mean training window."""

import cv2
import numpy as np

from mmr_dist.core.model import Arrays
from mmr_dist.detector.channels import channel_names
from mmr_dist.detector.model import Detector
from mmr_dist.report.elements import ReportImage, ReportSection, ReportTable, create_overlay, encode_image

_MAX_FILTERS = 12
_IMAGE_SIZE = 480


def build_filter_sections(detector: Detector, diagnostics: Arrays) -> list[ReportSection]:
    mean, cascade = diagnostics["mean_window"], detector.cascade
    mean = cv2.normalize(mean, np.empty_like(mean), 0, 255, cv2.NORM_MINMAX)  # averaging reduces contrast
    importance = compute_node_importance(cascade.leaves).reshape(-1)
    trees, nodes = cascade.thresholds.shape
    mean_image = encode_image(mean, "The mean object", max_size=_IMAGE_SIZE)
    root_filters = [
        _overlay_filter(mean_image, detector, tree * nodes, tree + 1) for tree in range(min(trees, _MAX_FILTERS))
    ]

    names = channel_names(detector.parameters.window)
    fractions = np.bincount(cascade.filters.boxes[:, 0, 0], importance, len(names)) / max(importance.sum(), 1e-12)
    used = [channel for channel in np.argsort(-fractions, kind="stable") if fractions[channel]]
    return [
        ReportSection(
            title="The chosen filters",
            text=f"The first filter of each of the first {len(root_filters)} of {trees:,} boosting rounds, "
            "on the mean of the training objects. "
            "A filter takes its orange area, less any blue one, in the channel that is named.",
            drawings=root_filters,
            size="small",
        ),
        ReportSection(
            title="Where the detector looks",
            text="All filters together, each weighed by how far it can move the score: by place, and by channel.",
            drawings=[
                mean_image,
                encode_image(_draw_heatmap(detector, importance, mean), "Brighter weighs more", max_size=_IMAGE_SIZE),
            ],
            table=ReportTable(
                header=["channel", "share"],
                rows=[[names[channel], f"{fractions[channel]:.1%}"] for channel in used],
                bars=[fractions[channel] / fractions.max() for channel in used],
            ),
        ),
    ]


def compute_node_importance(leaves: np.ndarray) -> np.ndarray:
    """Return (trees, nodes) in heap order: the difference in mean leaf value between branches, halved per level."""
    levels = []
    for level in range(leaves.shape[1].bit_length() - 1):
        branch_means = leaves.reshape(len(leaves), 2**level, 2, -1).mean(axis=3)
        levels.append(np.abs(branch_means[..., 1] - branch_means[..., 0]) / 2**level)
    return np.hstack(levels)


def _overlay_filter(mean_image: ReportImage, detector: Detector, index: int, number: int) -> ReportImage:
    window, filters = detector.parameters.window, detector.cascade.filters
    first, second = filters.boxes[index, :, 1:] * np.tile(
        [mean_image.width / window.columns, mean_image.height / window.rows], 2
    )
    marks = [
        create_overlay("area", "plus", [first]),
        create_overlay("area", "minus", [second] if filters.weights[index] else []),
    ]
    name = channel_names(window)[filters.boxes[index, 0, 0]]
    caption = f"{number}. {name}{', variance' if filters.variance[index] else ''}"
    return mean_image.model_copy(update={"marks": marks, "caption": caption})


def _draw_heatmap(detector: Detector, importance: np.ndarray, mean: np.ndarray) -> np.ndarray:
    window, filters = detector.parameters.window, detector.cascade.filters
    heatmap = np.zeros((window.rows, window.columns), np.float32)
    for boxes, weight, node_importance in zip(
        filters.boxes.tolist(), filters.weights.tolist(), importance.tolist(), strict=True
    ):
        rectangles = boxes[: 2 if weight else 1]
        for _, x, y, width, height in rectangles:
            heatmap[y : y + height, x : x + width] += node_importance / (len(rectangles) * width * height)
    blurred = cv2.GaussianBlur(heatmap, (0, 0), max(heatmap.shape) / 30)  # keeps one tiny filter from dominating
    levels = cv2.resize(blurred, mean.shape[1::-1], interpolation=cv2.INTER_CUBIC).clip(0)
    colours = cv2.applyColorMap(cv2.convertScaleAbs(levels, alpha=255 / max(levels.max(), 1e-12)), cv2.COLORMAP_INFERNO)
    return cv2.addWeighted(cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), 0.65, mean, 0.35, 0)
