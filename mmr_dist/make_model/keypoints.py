"""SIFT keypoints of a front."""

from dataclasses import dataclass

import cv2
import numpy as np

from mmr_dist.make_model.descriptors import DescriptorExtractor
from mmr_dist.make_model.framing import GRID_STEP

SIFT_DIMENSIONS = 128
MAX_DETECTED_KEYPOINTS = 400


@dataclass(frozen=True)
class DetectedKeypoints:
    """Sorted by decreasing detector response."""

    positions: np.ndarray  # int16 (keypoints, 2): x and y in grid steps
    sift: np.ndarray  # uint8 (keypoints, SIFT_DIMENSIONS); no columns unless `with_sift`


def detect_keypoints(crop: np.ndarray, extractor: DescriptorExtractor, with_sift: bool = False) -> DetectedKeypoints:
    """Detects keypoints outside the masked area. Unless `with_sift`, keeps one per grid position."""
    pixels = cv2.createCLAHE(3, (4, 2)).apply(extractor.resize_and_mask(crop))
    detector = cv2.SIFT.create(contrastThreshold=0.02, edgeThreshold=15)
    if with_sift:
        detected, descriptors = detector.detectAndCompute(pixels, None)
    else:
        detected = detector.detect(pixels)
    if not detected:
        return DetectedKeypoints(np.zeros((0, 2), np.int16), np.zeros((0, SIFT_DIMENSIONS * with_sift), np.uint8))
    x, y, strength, angle = np.array([(*point.pt, point.response, point.angle) for point in detected]).T
    left, top, right, bottom = extractor.masked_area
    order = np.lexsort((angle, x, y, -strength))
    order = order[~((left <= x) & (x < right) & (top <= y) & (y < bottom))[order]]
    positions = np.minimum(np.column_stack([x, y]) // GRID_STEP, np.subtract(extractor.grid, 1)).astype(np.int16)
    if not with_sift:
        order = order[np.sort(np.unique(positions[order], axis=0, return_index=True)[1])]
    order = order[:MAX_DETECTED_KEYPOINTS]
    return DetectedKeypoints(
        positions[order], descriptors[order].astype(np.uint8) if with_sift else np.zeros((len(order), 0), "u1")
    )
