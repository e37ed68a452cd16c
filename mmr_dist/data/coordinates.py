"""Converts annotated boxes to pixels of the upright image."""

import io
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.images import MAX_FILE_BYTES, ImageHeader, UnreadableImageError, read_header
from mmr_dist.data.index import DatasetIndex
from mmr_dist.data.records import MAX_NORMALIZED_COORDINATE, NORMALIZED_FRAME, AnnotationRecord

_NORMALIZED_TOLERANCE = 1e-4  # the rounding error of a fraction with four decimals
_MAX_COORDINATE = 1e6
_HEADER_PREFIX_SIZES = (1 << 13, 1 << 17, MAX_FILE_BYTES)  # each is tried if the previous one is too short


def convert_to_pixels(records: Sequence[AnnotationRecord], index: DatasetIndex) -> list[AnnotationRecord]:
    """Return each record with its boxes in upright pixels, or with a `skip_reason`."""
    records = _mark_normalized_boxes([_reject_impossible_boxes(record) for record in records], index)
    images = list({record.file: None for record in records if record.file and _needs_header(record)})
    headers = dict(zip(images, files.map_files(_read_image_header, images), strict=True))
    return [
        _convert_record(record, headers[record.file], index) if record.file and _needs_header(record) else record
        for record in records
    ]


def _needs_header(record: AnnotationRecord) -> bool:
    return bool(record.boxes and (record.frame or record.ignores_exif))


def _reject_impossible_boxes(record: AnnotationRecord) -> AnnotationRecord:
    for box in record.boxes:
        if not all(abs(value) < _MAX_COORDINATE for value in box.rect) or min(box.rect[2:]) < 0:
            values = ", ".join(f"{value:g}" for value in box.rect)
            return replace(record, boxes=(), skip_reason=f"has an impossible box (x, y, width, height: {values})")
    return record


def _mark_normalized_boxes(records: list[AnnotationRecord], index: DatasetIndex) -> list[AnnotationRecord]:
    max_coordinates: dict[FileInfo | None, float] = defaultdict(float)
    for record in records:
        if record.frame != NORMALIZED_FRAME:
            for box in record.boxes:
                max_coordinates[record.origin] = max(max_coordinates[record.origin], *box.rect)
    normalized_files = {origin for origin, value in max_coordinates.items() if value < MAX_NORMALIZED_COORDINATE}
    if not normalized_files:
        return records
    index.add_note("Where all box coordinates in a file are below 2, they are read as fractions of the image.")
    return [
        replace(record, frame=NORMALIZED_FRAME) if record.origin in normalized_files else record for record in records
    ]


def _read_image_header(file: FileInfo) -> ImageHeader | str:
    """Return the header, or the skip reason. The read precedes the parse, so a storage error is never a reason."""
    reason = "is an empty file"
    for size in sorted({min(size, file.size) for size in _HEADER_PREFIX_SIZES} - {0}):
        try:
            return read_header(io.BytesIO(files.read_prefix(file.uri, size)))
        except UnreadableImageError as error:
            reason = error.reason
        except InputError:
            return "cannot be opened"
    return reason


def _convert_record(record: AnnotationRecord, header: ImageHeader | str, index: DatasetIndex) -> AnnotationRecord:
    if isinstance(header, str):
        return replace(record, skip_reason=header)
    upright = (header.width, header.height)
    stored = upright[::-1] if header.orientation > 4 else upright
    rects = [box.rect for box in record.boxes]
    is_unrotated = record.ignores_exif and all(
        x + w / 2 <= stored[0] and y + h / 2 <= stored[1] for x, y, w, h in rects
    )
    width, height = frame = record.frame or (stored if is_unrotated else upright)
    if frame == NORMALIZED_FRAME:
        rects = [_denormalize_rect(rect, header) for rect in rects]
    elif frame == stored and header.orientation > 1 and (is_unrotated or stored != upright):
        index.add_note("Some boxes were drawn on images before their EXIF rotation, and are rotated with them.")
        rects = [_apply_orientation(rect, header) for rect in rects]
    elif frame == upright:
        return record
    elif math.isclose(width / height, header.width / header.height, rel_tol=0.01):
        index.add_note("Some images differ from the size that their annotation states. Their boxes are scaled.")
        rects = [Rect(*(value * header.width / width for value in rect)) for rect in rects]
    else:
        reason = f"is {header.width} x {header.height}, but its boxes were drawn on {width:g} x {height:g}"
        return replace(record, skip_reason=reason)
    return replace(record, boxes=tuple(replace(box, rect=rect) for box, rect in zip(record.boxes, rects, strict=True)))


def _denormalize_rect(rect: Rect, header: ImageHeader) -> Rect:
    """Round to integers within the fractions' precision, so that the box equals its counterpart in pixel formats."""
    lengths = np.array([header.width, header.height] * 2)
    pixels = np.array(rect) * lengths
    is_integer = np.abs(pixels - pixels.round()) <= _NORMALIZED_TOLERANCE * lengths
    return Rect(*(pixels.round() if is_integer.all() else pixels).tolist())


def _apply_orientation(rect: Rect, header: ImageHeader) -> Rect:
    x, y, width, height = rect
    if header.orientation > 4:
        x, y, width, height = y, x, height, width
    if header.orientation in (2, 3, 6, 7):
        x = header.width - x - width
    if header.orientation in (3, 4, 7, 8):
        y = header.height - y - height
    return Rect(x, y, width, height)
