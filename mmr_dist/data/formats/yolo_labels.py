"""Parses YOLO label lines: a class number, then a box, a box with keypoints, or a polygon, in image fractions."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from mmr_dist.core.results import Rect
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.records import (
    MAX_NORMALIZED_COORDINATE,
    BoxAnnotation,
    InvalidAnnotationError,
    compute_bounding_rect,
)

type LabelLine = tuple[int, list[float]]  # the class number and the values after it

_MAX_SAMPLED_LINES = 200
_MIN_POLYGON_SOLIDITY = 0.9
_KEYPOINT_MARGIN = 0.6  # box sizes from the box's centre


def parse_lines(file: FileInfo) -> list[LabelLine]:
    lines = []
    for number, text in enumerate(files.read_text(file).rstrip("\x1a").splitlines(), start=1):
        if not text.strip() or text.lstrip().startswith("#"):
            continue
        try:
            class_number, *values = (float(word.replace(",", ".")) for word in text.split())
        except ValueError:
            class_number, values = -1, []
        if len(values) < 4 or class_number < 0 or not class_number.is_integer() or not np.isfinite(values).all():
            raise InvalidAnnotationError(
                f"line {number} is {text[:80]!r}. Write a class number, then a box (cx cy width height) or a polygon"
            )
        lines.append((int(class_number), values))
    return lines


def detect_keypoints(lines: Sequence[LabelLine]) -> bool:
    """Distinguish boxes with keypoints from polygons, for a data set without `kpt_shape`.

    Keypoint lines have one length, and either visibility flags or points that lie in the box and form no convex shape.
    """
    long_lines = [values for _, values in lines if len(values) > 6]
    if len(set(map(len, long_lines))) != 1:
        return False
    rows = np.array(long_lines[:_MAX_SAMPLED_LINES])
    if rows.shape[1] % 3 == 1 and np.isin(rows[:, 6::3], (0, 1, 2)).all():
        return True
    if rows.shape[1] % 2 or np.abs(rows).max() > MAX_NORMALIZED_COORDINATE:
        return False
    points = rows.reshape(len(rows), -1, 2).astype(np.float32)
    is_inside = (np.abs(points[:, 2:] - points[:, :1]) <= _KEYPOINT_MARGIN * points[:, 1:2]).all(axis=2)
    is_missing = (points[:, 2:] <= 0).all(axis=2)
    solidities = [cv2.contourArea(shape) / max(cv2.contourArea(cv2.convexHull(shape)), 1e-12) for shape in points]
    return bool((is_inside | is_missing).mean() >= 0.9 and np.median(solidities) < _MIN_POLYGON_SOLIDITY)


def parse_box(line: LabelLine, names: Mapping[int, str], class_count: int | None, has_keypoints: bool) -> BoxAnnotation:
    class_number, values = line
    if class_number not in names if names else class_number >= (class_count or np.inf):
        raise InvalidAnnotationError(
            f"it has the class {class_number}, but there are {len(names) or class_count} classes"
        )
    coordinates, attributes = _split_values(values, has_keypoints)
    if max(coordinates) > MAX_NORMALIZED_COORDINATE:
        raise InvalidAnnotationError(f"it has the value {max(coordinates):g}. YOLO takes fractions of the image size")
    if len(coordinates) == 4:
        x, y, width, height = coordinates
        rect = Rect(x - width / 2, y - height / 2, width, height)
    else:
        rect = compute_bounding_rect(coordinates)
    return BoxAnnotation(rect, names.get(class_number, str(class_number)), attributes)


def _split_values(values: list[float], has_keypoints: bool) -> tuple[list[float], dict[str, str]]:
    """Separate the coordinates from the keypoints, confidence and track id that Ultralytics appends, in that order."""
    if has_keypoints and len(values) > 5:
        return values[:4], {"keypoints": ""}
    coordinates, attributes = list(values), {}
    # A final 1 is a track id after a box and a confidence. Otherwise it is a confidence or a coordinate.
    if len(values) > 4 and values[-1].is_integer() and values[-1] >= (1 if len(values) == 6 else 2):
        attributes["track_id"] = f"{coordinates.pop():.0f}"
    if len(coordinates) % 2:
        if not 0 <= coordinates.pop() <= 1:
            raise InvalidAnnotationError("the value after the coordinates is neither a confidence nor a track id")
        attributes["confidence"] = ""
    return coordinates, attributes
