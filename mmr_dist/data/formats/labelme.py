"""LabelMe's JSON: one file per image."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mmr_dist.core.results import Rect
from mmr_dist.data.files import FileInfo
from mmr_dist.data.formats.documents import (
    ImageAnnotation,
    describe_validation_error,
    flatten_attributes,
    parse_frame,
    parse_json,
    read_per_image_files,
)
from mmr_dist.data.index import DatasetIndex
from mmr_dist.data.records import AnnotationRecord, BoxAnnotation, InvalidAnnotationError, compute_bounding_rect

_NON_REGION_SHAPES = ("point", "points", "line", "linestrip")
_UNREPORTED_FIELDS = ("mask", "line_color", "fill_color", "direction")


class _LabelMeShape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True, extra="allow")

    label: str | None = None
    points: list[tuple[float, float]]
    shape_type: str | None = None


class _LabelMeDocument(BaseModel):
    shapes: list[_LabelMeShape]
    path: str | None = Field(None, alias="imagePath")
    width: Any = Field(None, alias="imageWidth")
    height: Any = Field(None, alias="imageHeight")


def read_labelme(index: DatasetIndex, listing: Sequence[FileInfo]) -> list[AnnotationRecord]:
    return read_per_image_files(index, listing, partial(_parse_file, index))


def _parse_file(index: DatasetIndex, file: FileInfo) -> ImageAnnotation:
    try:
        document = _LabelMeDocument.model_validate(parse_json(file))
    except ValidationError as error:
        raise InvalidAnnotationError(describe_validation_error(error)) from None
    regions = [shape for shape in document.shapes if shape.shape_type not in _NON_REGION_SHAPES]
    if document.shapes and not regions:
        raise InvalidAnnotationError("it has only LabelMe points or lines, and no rectangle or polygon")
    if len(regions) < len(document.shapes):
        index.add_note("LabelMe points and lines are not used.")
    return ImageAnnotation(
        document.path or "", tuple(map(_parse_shape, regions)), parse_frame(document.width, document.height)
    )


def _parse_shape(shape: _LabelMeShape) -> BoxAnnotation:
    if shape.shape_type == "circle" and len(shape.points) == 2:
        (x, y), radius = shape.points[0], math.dist(*shape.points)
        rect = Rect(x - radius, y - radius, 2 * radius, 2 * radius)
    else:
        rect = compute_bounding_rect(value for point in shape.points for value in point)
    fields = {name: value for name, value in (shape.model_extra or {}).items() if name not in _UNREPORTED_FIELDS}
    return BoxAnnotation(rect, shape.label or "", flatten_attributes(fields))
