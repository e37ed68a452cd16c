"""Local detector searches: at the image borders, and around a plate."""

import cv2
import numpy as np

from mmr_dist.core.geometry import compute_iou
from mmr_dist.core.results import Rect
from mmr_dist.detector.model import Detector

_MAX_CENTRE_OVERHANG = 0.15  # box widths beyond the border; anything farther is the reflection of a complete vehicle
_MIN_WIDTH_FRACTION = 0.7  # of the width of the box derived from the plate
_MAX_PLATE_OFFSET = 0.2  # box widths
_MIN_IOU = 0.7  # the recogniser's own search compensates for this much misalignment


def has_truncated_vehicle(
    detector: Detector, rgb: np.ndarray, main_box: Rect, min_width: float, threshold_factor: float
) -> bool:
    """Return whether a vehicle other than `main_box` is truncated by the left or right image border.

    The detector misses such a vehicle. Fronts are symmetrical, so reflecting the border completes it, though
    imperfectly: the detector's threshold is multiplied by `threshold_factor`.
    """
    width, margin = rgb.shape[1], min(round(main_box.width), rgb.shape[1])
    mirrored = cv2.copyMakeBorder(rgb, 0, 0, margin, margin, cv2.BORDER_REFLECT)
    min_size = max(min_width, detector.parameters.min_size, detector.compute_min_size_limit(mirrored))
    min_score = threshold_factor * detector.parameters.threshold
    for detection in detector.predict(mirrored, min_score=min_score, min_size=int(min_size) + 1):
        centre = detection.box.x + detection.box.width / 2 - margin
        overlaps_main = abs(2 * centre - 2 * main_box.x - main_box.width) < detection.box.width + main_box.width
        if overlaps_main and detection.score < detector.parameters.threshold:
            continue  # probably one end of the main vehicle and its reflection
        inside = min(centre, width - centre) / detection.box.width
        if -_MAX_CENTRE_OVERHANG < inside < 0.5 and not main_box.x < centre < main_box.x + main_box.width:
            return True
    return False


def refine_plate_box(detector: Detector, rgb: np.ndarray, front: Rect, plate: Rect) -> Rect:
    """Return `front`, derived from `plate` by fixed proportions, or the detection there if their IoU is low."""
    left, top = (max(0, round(start - front.width)) for start in front[:2])
    right, bottom = (max(0, round(start + length + front.width)) for start, length in (front[::2], front[1::2]))
    neighbourhood = rgb[top:bottom, left:right]
    if not neighbourhood.size:
        return front
    min_size = max(_MIN_WIDTH_FRACTION * front.width, detector.compute_min_size_limit(neighbourhood))
    plate_x, plate_y = plate.x + plate.width / 2, plate.y + plate.height / 2
    for detection in detector.predict(np.ascontiguousarray(neighbourhood), min_size=int(min_size) + 1):
        box = detection.box._replace(x=detection.box.x + left, y=detection.box.y + top)
        if abs(box.x + box.width / 2 - plate_x) < _MAX_PLATE_OFFSET * box.width and 0 < plate_y - box.y < box.height:
            return front if compute_iou(np.array([box]), np.array([front])).item() >= _MIN_IOU else box
    return front


def find_box_containing(detector: Detector, rgb: np.ndarray, plate: Rect) -> Rect | None:
    """Return the best detection that contains the centre of `plate`, which is off-centre in an oblique view."""
    x, y = plate.x + plate.width / 2, plate.y + plate.height / 2
    boxes = (detection.box for detection in detector.predict(rgb))
    return next((box for box in boxes if 0 < x - box.x < box.width and 0 < y - box.y < box.height), None)
