"""A trained multi-scale sliding-window detector: a soft cascade of boosted trees."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Arrays, require_array
from mmr_dist.core.probabilities import sigmoid
from mmr_dist.core.results import Prediction, Rect
from mmr_dist.detector.boxes import apply_box_deltas, suppress_non_maxima
from mmr_dist.detector.cascade import Cascade
from mmr_dist.detector.channels import channel_names
from mmr_dist.detector.filters import Filters
from mmr_dist.detector.pyramid import build_pyramid, compute_max_width
from mmr_dist.detector.window import Window

MAX_DETECTIONS = 300
MAX_UPSCALE = 4
MAX_SCANNED_PIXELS = {"gradients": 100e6, "derivatives": 16e6}
MAX_WINDOWS_PER_LEVEL = 2000
_MAX_TREES, _MAX_NODES = 8192, 31


class DetectorParameters(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    labels: tuple[str] = ("object",)
    window: Window
    min_size: float = Field(gt=0, le=1e6)  # the default minimum object width, in pixels
    clip: bool = False  # whether the training boxes were clipped to the image
    softness: float = Field(1.0, ge=1e-6)  # the temperature of `boxes.suppress_non_maxima`
    # A window narrower than `median_width` has its decision score lowered by `size_penalty` * log(their ratio).
    size_penalty: float = Field(0.0, ge=0, le=100)
    median_width: float = Field(1.0, gt=0, le=1e6)
    # score = sigmoid(slope * decision_score + intercept)
    slope: float = Field(1.0, gt=0, le=1e6)
    intercept: float = Field(0.0, ge=-1e6, le=1e6)
    threshold: float = Field(0.5, ge=0, le=1)


@dataclass(frozen=True)
class Detector:
    kind: ClassVar[str] = "detector"

    parameters: DetectorParameters
    cascade: Cascade
    # float32 (features per window + 1, 4): linear regression from a feature map to box deltas; the last row is bias.
    box_weights: np.ndarray | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.parameters.labels

    def predict(
        self,
        rgb: np.ndarray,
        *,
        min_score: float | None = None,
        min_size: int | None = None,
        plate: Rect | None = None,
    ) -> list[Prediction]:
        """`min_size` is the minimum object width in pixels."""
        if plate is not None:
            raise InputError("A detector finds its objects by itself and takes no plate box. Leave --plate out.")
        boxes, decision_scores = self.find_candidates(rgb, self.get_search_range(rgb.shape[1::-1], min_size)[0])
        return self.build_detections(
            boxes, decision_scores, self.parameters.threshold if min_score is None else min_score
        )

    def get_search_range(self, image_size: tuple[int, ...], min_size: int | None = None) -> tuple[float, float]:
        """Return the lowest and highest object width that `predict` searches in an image of (width, height)."""
        default = max(self.parameters.min_size, self._compute_size_limit(*image_size))
        return default if min_size is None else min_size, compute_max_width(image_size, self.parameters.window)

    def find_candidates(self, pixels: np.ndarray, min_size: float) -> tuple[np.ndarray, np.ndarray]:
        """Return all (n, 4) boxes in a grey or RGB image and their decision scores, in descending score order."""
        if min_size < (limit := self.compute_min_size_limit(pixels)):
            raise InputError(
                f"In an image of {pixels.shape[1]}x{pixels.shape[0]}, this detector cannot look for objects as narrow "
                f"as {min_size:.0f} px. Give a --min-size of {math.ceil(limit)} or more."
            )
        boxes, decision_scores = suppress_non_maxima(
            *self._scan_pyramid(pixels, min_size), self.parameters.softness, MAX_DETECTIONS
        )
        if self.parameters.clip:
            size = pixels.shape[1::-1]
            top_left, bottom_right = np.clip(boxes[:, :2], 0, size), np.clip(boxes[:, :2] + boxes[:, 2:], 0, size)
            visible = (bottom_right > top_left).all(axis=1)
            boxes, decision_scores = np.hstack([top_left, bottom_right - top_left])[visible], decision_scores[visible]
        return boxes, decision_scores

    def compute_min_size_limit(self, pixels: np.ndarray) -> float:
        """Return the lowest valid `min_size` for `pixels`, from the limits on upscaling and on scanned pixels."""
        return self._compute_size_limit(pixels.shape[1], pixels.shape[0])

    def _compute_size_limit(self, width: int, height: int) -> float:
        window = self.parameters.window
        max_upscale = math.sqrt(MAX_SCANNED_PIXELS[window.channels] / (width * height))
        return window.cell * window.box_columns / min(MAX_UPSCALE, max_upscale)

    def calibrate_scores(self, decision_scores: np.ndarray) -> np.ndarray:
        return sigmoid(self.parameters.slope * decision_scores + self.parameters.intercept)

    def build_detections(self, boxes: np.ndarray, decision_scores: np.ndarray, min_score: float) -> list[Prediction]:
        return [
            Prediction(Rect(*box), score, self.labels[0])
            for box, score in zip(boxes.tolist(), self.calibrate_scores(decision_scores).tolist(), strict=True)
            if score >= min_score
        ]

    def to_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        cascade = self.cascade
        arrays = {
            "filter_boxes": cascade.filters.boxes,
            "filter_weights": cascade.filters.weights,
            "filter_variance": cascade.filters.variance.astype(np.uint8),
            "thresholds": cascade.thresholds,
            "leaves": cascade.leaves,
            "floors": cascade.rejection_thresholds,
        }
        if self.box_weights is not None:
            arrays["box_weights"] = self.box_weights
        return arrays, self.parameters.model_dump(mode="json")

    @classmethod
    def from_state(cls, arrays: Arrays, parameters: Mapping[str, Any]) -> Self:
        validated = DetectorParameters.model_validate(parameters)
        window = validated.window
        thresholds = require_array(arrays, "thresholds", np.float32, (None, None))
        trees, nodes = thresholds.shape
        if not (1 <= trees <= _MAX_TREES and 1 <= nodes <= _MAX_NODES and (nodes + 1).bit_count() == 1):
            raise InputError(f"a detector cannot have {trees} trees of {nodes} nodes")
        cascade = Cascade(
            _load_filters(arrays, trees * nodes, window),
            thresholds,
            require_array(arrays, "leaves", np.float32, (trees, nodes + 1), (-1e3, 1e3)),
            require_array(arrays, "floors", np.float32, (trees,), (-1e7, 1e7)),
        )
        if "box_weights" not in arrays:
            return cls(validated, cascade)
        feature_count = len(channel_names(window)) * window.rows * window.columns
        return cls(
            validated, cascade, require_array(arrays, "box_weights", np.float32, (feature_count + 1, 4), (-1e6, 1e6))
        )

    def _scan_pyramid(self, pixels: np.ndarray, min_size: float) -> tuple[np.ndarray, np.ndarray]:
        window, weights = self.parameters.window, self.box_weights
        boxes, deltas, level_scores = [np.empty((0, 4))], [np.empty((0, 4))], [np.empty(0, np.float32)]
        for level in build_pyramid(pixels, window, min_size):
            rows, columns, decision_scores = self.cascade.scan(level.feature_map, window)
            if len(decision_scores) > MAX_WINDOWS_PER_LEVEL:
                best = np.argsort(-decision_scores, kind="stable")[:MAX_WINDOWS_PER_LEVEL]
                rows, columns, decision_scores = rows[best], columns[best], decision_scores[best]
            if len(decision_scores):
                boxes.append(level.compute_boxes(rows, columns, window))
                log_ratio = math.log(self.parameters.median_width / (level.step[0] * window.box_columns))
                level_scores.append(decision_scores - self.parameters.size_penalty * max(log_ratio, 0))
                if weights is not None:
                    deltas.append(
                        level.extract_windows(rows, columns, window).reshape(len(decision_scores), -1) @ weights[:-1]
                    )
        all_boxes = np.concatenate(boxes)
        if weights is not None:
            all_boxes = apply_box_deltas(all_boxes, np.concatenate(deltas) + weights[-1])
        return all_boxes, np.concatenate(level_scores)


def _load_filters(arrays: Arrays, count: int, window: Window) -> Filters:
    boxes = require_array(arrays, "filter_boxes", np.int32, (count, 2, 5), (0, 256))
    weights = require_array(arrays, "filter_weights", np.int32, (count,), (0, 16))
    variance = require_array(arrays, "filter_variance", np.uint8, (count,), (0, 1)).astype(bool)
    channel, x, y, width, height = boxes.T
    inside = (x + width <= window.columns) & (y + height <= window.rows) & (width > 0) & (height > 0)
    if not (inside & (channel + variance < len(channel_names(window)))).all():
        raise InputError("a filter reaches outside the window or its channels")
    return Filters(boxes, weights, variance)
