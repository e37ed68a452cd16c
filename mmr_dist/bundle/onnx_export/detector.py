"""The graph of the detector: the feature pyramid, the soft cascade, box regression and non-maximum suppression.

A table of candidates has the shape (n, 5): the centre's x and y, the width, the height and the decision score.
"""

import numpy as np

from mmr_dist.bundle.onnx_export.builder import Tensor, concatenate
from mmr_dist.bundle.onnx_export.channels import compute_channels
from mmr_dist.bundle.onnx_export.images import (
    MAX_HALVING_COUNT,
    convert_to_grey,
    convert_to_planes,
    create_range,
    halve_image,
    resize_bilinear,
)
from mmr_dist.detector import boxes as suppression
from mmr_dist.detector import model as reference
from mmr_dist.detector.cascade import Cascade
from mmr_dist.detector.channels import channel_names
from mmr_dist.detector.model import Detector
from mmr_dist.detector.pyramid import compute_padding

_STAGE_GROWTH = 2  # the cascade runs in stages of more and more trees, and drops the rejected windows after each
_SENTINEL_SCORE = -1e30  # of a first candidate that always remains, as runtimes handle empty tensors inconsistently


def detect_objects(model: Detector, rgb: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (n, 4) x, y, width and height of the objects, and their scores in descending order."""
    parameters, image_size = model.parameters, rgb.apply("Shape").take([1, 0]).astype(np.float32)
    detections = _suppress_non_maxima(model, _scan_pyramid(model, rgb, image_size))
    corners, sizes = detections.slice(0, 2, 1) - detections.slice(2, 4, 1) / 2.0, detections.slice(2, 4, 1)
    if parameters.clip:
        corners, ends = (points.maximum(0.0).minimum(image_size) for points in (corners, corners + sizes))
        sizes = ends - corners
    is_visible = sizes.reduce("Min", 1) > 0.0
    boxes = concatenate([corners, sizes], axis=1)
    return boxes.compress(is_visible), detections.take(4, 1).compress(is_visible)


def _scan_pyramid(model: Detector, rgb: Tensor, image_size: Tensor) -> Tensor:
    graph, window, width, height = rgb.graph, model.parameters.window, image_size.take(0), image_size.take(1)
    cell, box_width, padding = float(window.cell), window.cell * window.box_columns, compute_padding(window)
    max_upscale = (reference.MAX_SCANNED_PIXELS[window.channels] / (width * height)).apply("Sqrt")
    min_width = (box_width / max_upscale.minimum(float(reference.MAX_UPSCALE))).maximum(model.parameters.min_size)
    octaves = (width.minimum(height * window.aspect) / min_width).apply("Log") / np.log(2)
    level_count = (octaves * float(window.scales_per_octave) + 2.0).floor().maximum(0.0).astype(np.int64)

    def compute_ratio(level: Tensor) -> Tensor:
        return (level.astype(np.float32) * np.log(window.scale_step)).apply("Exp")

    def scan_exact_level(index: Tensor, image: Tensor, candidates: Tensor) -> list[Tensor]:
        first = index * window.exact_every
        size = (image_size * (box_width / (min_width * compute_ratio(first)))).round().maximum(1.0)

        def is_wide(image: Tensor) -> Tensor:
            return (image.get_length(2) >= 2.0 * size.take(0)) & (_get_size(image).reduce("Min") >= 2.0)

        (image,) = graph.add_loop(MAX_HALVING_COUNT, lambda _, image: [halve_image(image)], [image], is_wide)
        trailing = ((size / cell).apply("Ceil") * cell - size).astype(np.int64) + padding
        pads = concatenate([graph.add_constant(padding), trailing])
        padded = resize_bilinear(image, size.take(0), size.take(1)).apply("Pad", pads, None, [2, 1], mode="edge")
        exact, pixel_size = compute_channels(padded, window), image_size / size

        def scan_level(offset: Tensor, candidates: Tensor) -> list[Tensor]:
            grid = (_get_size(exact) / compute_ratio(offset)).round().maximum(1.0)
            (features,) = graph.add_conditional(
                offset > 0, lambda: [resize_bilinear(exact, grid.take(0), grid.take(1))], [exact]
            )
            step, origin = cell * pixel_size * _get_size(exact) / grid, pixel_size * -np.array(padding, float)
            return [_append_candidates(model, features, origin, step, candidates)]

        return [image, *graph.add_loop((level_count - first).minimum(window.exact_every), scan_level, [candidates])]

    image = convert_to_planes(rgb) if window.colour else convert_to_grey(rgb)
    exact_count = (level_count + (window.exact_every - 1)) / window.exact_every
    return graph.add_loop(exact_count, scan_exact_level, [image, [[0.0, 0.0, 1.0, 1.0, _SENTINEL_SCORE]]])[1]


def _append_candidates(model: Detector, features: Tensor, origin: Tensor, step: Tensor, candidates: Tensor) -> Tensor:
    """Add the windows of one level that the cascade accepts. `origin` and `step` map its cells to pixels."""
    graph, window = features.graph, model.parameters.window
    window_size = np.array([window.columns, window.rows], float)
    position_counts = _get_size(features) - window_size + 1.0
    # The map and its integral image both get one more row and column, so that they have the same strides.
    padded = features.astype(np.int32).apply("Pad", [0, 1, 1, 0, 0, 0])
    integral = padded.apply("CumSum", 1).apply("CumSum", 2).reshape(-1)
    row_count, row_stride = (padded.apply("Shape").take(axis).astype(np.int32) for axis in (1, 2))

    def flatten_coordinates(channel: np.ndarray, y: np.ndarray, x: np.ndarray) -> Tensor:
        return (channel.astype(np.int32) * row_count + y.astype(np.int32)) * row_stride + x.astype(np.int32)

    columns, rows = (create_range(position_counts.take(axis)).astype(np.int32) for axis in range(2))
    positions = (rows.apply("Unsqueeze", [1]) * row_stride + columns).apply("Flatten", axis=0).take(0)
    channel, x, y, width, height = model.cascade.filters.boxes.T[:, :, None]
    corners = flatten_coordinates(channel, y + height * [[0], [1], [0], [1]], x + width * [[0], [1], [1], [0]])
    positions, scores = _apply_cascade(model.cascade, integral, corners, positions)

    def append_boxes() -> list[Tensor]:
        count = scores.apply("Shape").minimum(reference.MAX_WINDOWS_PER_LEVEL)
        best_scores, indices = graph.add_multi_output_node("TopK", 2, scores, count)
        best = positions.take(indices).reshape(-1, 1)
        cells = concatenate([best.apply("Mod", row_stride), best / row_stride], axis=1).astype(np.float32)
        deltas = (0.0 * best_scores).reshape(-1, 1) + np.zeros(4)
        if (weights := model.box_weights) is not None:
            channels, ys, xs = np.indices((len(channel_names(window)), window.rows, window.columns)).reshape(3, -1)
            values = padded.reshape(-1).take(best + flatten_coordinates(channels, ys + 1, xs + 1)).astype(np.float32)
            deltas = (values @ weights[:-1] + weights[-1]).clip(-suppression.MAX_BOX_DELTA, suppression.MAX_BOX_DELTA)
        size = step * [window.box_columns, window.box_rows]
        centers = origin + (cells + window_size / 2) * step + deltas.slice(0, 2, 1) * size
        log_ratio = (model.parameters.median_width / size.take(0)).apply("Log").maximum(0.0)
        penalized = (best_scores - log_ratio * model.parameters.size_penalty).reshape(-1, 1)
        table = concatenate([centers, size * deltas.slice(2, 4, 1).apply("Exp"), penalized], axis=1)
        return [concatenate([candidates, table])]

    return graph.add_conditional(scores.apply("Size") > 0, append_boxes, [candidates])[0]


def _apply_cascade(cascade: Cascade, integral: Tensor, corners: Tensor, positions: Tensor) -> list[Tensor]:
    """Return the accepted `positions` and their scores. `corners` holds (2 boxes, 4, filters) offsets in `integral`."""
    graph, (tree_count, node_count) = integral.graph, cascade.thresholds.shape
    ends = np.unique(np.minimum(_STAGE_GROWTH ** np.arange(1, 30), tree_count))
    bounds = graph.add_constant(np.append(0, ends)[:, None])

    def apply_stage(index: Tensor, positions: Tensor, scores: Tensor) -> list[Tensor]:
        def select_trees(values: Tensor | np.ndarray, axis: int = 0) -> Tensor:
            return graph.add_node("Slice", values, bounds.take(index), bounds.take(index + 1), [axis])

        indices = select_trees(corners.reshape(8, tree_count, node_count, 1), axis=1) + positions
        values = integral.apply("GatherElements", indices.reshape(-1)).apply("Reshape", indices.apply("Shape"))
        first, second = (values.take(i) + values.take(i + 1) - values.take(i + 2) - values.take(i + 3) for i in (0, 4))
        responses = first - select_trees(cascade.filters.weights.reshape(tree_count, -1, 1)) * second
        goes_right = (responses.astype(np.float32) > select_trees(cascade.thresholds[..., None])).astype(np.int32)
        nodes = goes_right.slice(0, 1, 1) + np.int32(1)
        for _ in range(node_count.bit_length() - 1):
            nodes = nodes + nodes + np.int32(1) + goes_right.apply("GatherElements", nodes, axis=1)
        leaves = select_trees(cascade.leaves).apply("GatherElements", nodes.take(0, 1) - np.int32(node_count), axis=1)
        totals = scores + leaves.apply("CumSum", 0)
        is_accepted = (totals - select_trees(cascade.rejection_thresholds[:, None])).reduce("Min", 0) >= 0.0
        return [positions.compress(is_accepted), totals.take(-1).compress(is_accepted)]

    state = [positions, 0.0 * positions.astype(np.float32)]
    return graph.add_loop(len(ends), apply_stage, state, lambda positions, _: positions.apply("Size") > 0)


def _suppress_non_maxima(model: Detector, candidates: Tensor) -> Tensor:
    """Return the merged boxes that reach the threshold, with calibrated scores. The first row has no area."""
    parameters = model.parameters

    def calibrate_best_score(candidates: Tensor) -> Tensor:
        return (candidates.take(4, 1).reduce("Max") * parameters.slope + parameters.intercept).apply("Sigmoid")

    def merge_best(_: Tensor, candidates: Tensor, detections: Tensor) -> list[Tensor]:
        scores, centers, sizes = candidates.take(4, 1), candidates.slice(0, 2, 1), candidates.slice(2, 4, 1)
        best, starts, ends, areas = (
            scores.argmax(),
            centers - sizes / 2.0,
            centers + sizes / 2.0,
            sizes.reduce("Prod", 1),
        )
        intersections = (
            (ends.minimum(ends.take(best)) - starts.maximum(starts.take(best))).apply("Relu").reduce("Prod", 1)
        )
        iou = intersections / (areas + areas.take(best) - intersections)
        weights = (iou > suppression.MERGE_IOU).select(
            ((scores - scores.take(best)) / parameters.softness).apply("Exp"), 0.0
        )
        box = weights @ candidates.slice(0, 4, 1) / weights.reduce("Sum")
        detection = concatenate([box, calibrate_best_score(candidates).reshape(1)]).reshape(1, 5)
        is_separate = intersections < suppression.SUPPRESSION_CONTAINMENT * areas.minimum(areas.take(best))
        remains = ((iou < suppression.SUPPRESSION_IOU) & is_separate) | scores.equals(_SENTINEL_SCORE)
        return [candidates.compress(remains), concatenate([detections, detection])]

    def has_detection(candidates: Tensor, _: Tensor) -> Tensor:
        return (candidates.get_length(0) > 1.0) & (calibrate_best_score(candidates) >= parameters.threshold)

    state = [candidates, candidates.graph.add_constant(np.zeros((1, 5)))]
    return candidates.graph.add_loop(reference.MAX_DETECTIONS, merge_best, state, has_detection)[1]


def _get_size(image: Tensor) -> Tensor:
    """Return the width and the height."""
    return image.apply("Shape").take([2, 1]).astype(np.float32)
