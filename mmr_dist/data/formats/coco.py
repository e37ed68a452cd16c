"""COCO's JSON."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data.files import FileInfo
from mmr_dist.data.formats.documents import (
    ImageAnnotation,
    build_record,
    describe_validation_error,
    flatten_attributes,
    parse_frame,
    parse_json,
)
from mmr_dist.data.index import DatasetIndex, get_stem
from mmr_dist.data.records import (
    AnnotationRecord,
    BoxAnnotation,
    InvalidAnnotationError,
    NoLabelsError,
    compute_bounding_rect,
    parse_number,
)

_OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|labels)_")  # these repeat `instances_*`
_STRUCTURAL_FIELDS = ("id", "image_id", "category_id", "bbox", "area", "segmentation", "num_keypoints")


class _CocoObject(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


class _CocoImage(_CocoObject):
    id: str
    file_name: str
    width: Any = None
    height: Any = None


class _CocoCategory(_CocoObject):
    id: str
    name: str


class _CocoDocument(_CocoObject):
    images: list[_CocoImage]
    annotations: list[dict[str, Any]] | None = None  # validated per image
    categories: list[_CocoCategory] = []


def read_coco(index: DatasetIndex, listing: Sequence[FileInfo]) -> list[AnnotationRecord]:
    has_instances = any(get_stem(file.uri).startswith("instances_") for file in listing)
    selected = [file for file in listing if not (has_instances and _OTHER_TASKS.match(get_stem(file.uri)))]
    return [record for file in selected for record in _read_file(index, file)]


def _read_file(index: DatasetIndex, file: FileInfo) -> list[AnnotationRecord]:
    try:
        document = _CocoDocument.model_validate(parse_json(file))
    except ValidationError as error:
        raise InputError(f"{file.uri} is not valid COCO ({describe_validation_error(error)}). Correct it.") from None
    is_test = "image_info" in get_stem(file.uri) or index.get_split(file) == "test"
    if document.annotations is None or (is_test and not document.annotations):
        index.unlabelled_error = NoLabelsError(f"{file.uri} lists images but has no annotations. Give labelled data.")
        index.add_note(f"{index.get_name(file)} is left out, as it has no annotations.")
        return []
    annotations = defaultdict(list)
    for annotation in document.annotations:
        annotations[_format_id(annotation.get("image_id"))].append(annotation)
    id_counts = Counter(_format_id(image.id) for image in document.images)
    unknown_ids = sorted(set(annotations) - set(id_counts))
    if unknown_ids and len(unknown_ids) == len(annotations):
        raise InputError(f"No annotation in {file.uri} has the id of an image; one has the image id {unknown_ids[0]}.")
    labels = {_format_id(category.id): category.name for category in document.categories}

    def parse_image(image: _CocoImage) -> ImageAnnotation:
        if id_counts[_format_id(image.id)] > 1:
            raise InvalidAnnotationError(f"several images have the id {image.id}")
        boxes = tuple(_parse_box(annotation, labels) for annotation in annotations[_format_id(image.id)])
        return ImageAnnotation("", boxes, parse_frame(image.width, image.height))

    records = [build_record(index, file, image.file_name, partial(parse_image, image)) for image in document.images]
    for image_id in unknown_ids:
        name, reason = f"{index.get_name(file)}, image id {image_id}", "has annotations but no entry in 'images'"
        records.append(AnnotationRecord(name, None, "boxes", file, skip_reason=reason))
    return records


def _format_id(value: object) -> str:
    return "invalid" if isinstance(value, list | dict) else str(value).strip().removesuffix(".0")


def _parse_box(annotation: Mapping[str, Any], labels: Mapping[str, str]) -> BoxAnnotation:
    category_id = annotation.get("category_id")
    if category_id is not None and _format_id(category_id) not in labels:
        raise InvalidAnnotationError(f"the category id {_format_id(category_id)[:40]} is not in 'categories'")
    match annotation.get("bbox"), annotation.get("segmentation"):
        case [_, _, _, _] as values, _:
            rect = Rect(*(parse_number("bbox", value) for value in values))
        case [_, _, _, _, _], _:
            raise InvalidAnnotationError("bbox has a fifth value, and rotated boxes have no standard form in COCO")
        case [] | None, [[_, *_], *_] as polygons if all(isinstance(polygon, list) for polygon in polygons):
            rect = compute_bounding_rect(value for polygon in polygons for value in polygon)
        case _:
            raise InvalidAnnotationError("bbox is not four numbers")
    fields = {name: value for name, value in annotation.items() if name not in _STRUCTURAL_FIELDS}
    return BoxAnnotation(rect, labels.get(_format_id(category_id), ""), flatten_attributes(fields))
