"""Parsing shared by the XML and JSON formats, and reading of formats with one annotation file per image."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree
from pydantic import ValidationError

from mmr_dist.core.errors import InputError
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.index import DatasetIndex, get_pairing_key
from mmr_dist.data.records import (
    AnnotationRecord,
    BoxAnnotation,
    InvalidAnnotationError,
    format_invalid_reason,
    parse_number,
)


class ImageAnnotation(NamedTuple):
    reference: str  # the image's name; empty if the file states none
    boxes: tuple[BoxAnnotation, ...]
    frame: tuple[float, float] | None = None


def parse_xml(file: FileInfo) -> Element:
    content = files.read_annotation(file)
    try:
        return ElementTree.fromstring(content.lstrip())
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{file.uri} is not plain, well-formed XML ({error}). Correct it, and save it as UTF-8."
        ) from None


def parse_json(file: FileInfo) -> Any:
    text = files.read_text(file)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.uri} is not valid JSON ({str(error).partition(';')[0]}). Correct it.") from None


def describe_validation_error(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'the top level'}: {first['msg'].lower()}"


def get_element_text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def parse_frame(width: object, height: object) -> tuple[float, float] | None:
    """Return the stated image size, or None if it is missing or 0."""
    size = parse_number("the image width", width or 0), parse_number("the image height", height or 0)
    return size if all(length > 1 for length in size) else None


def flatten_attributes(fields: Mapping[str, Any]) -> dict[str, str]:
    """Merge nested JSON objects such as `attributes` into one mapping of strings, without empty values."""
    flat = {name: value for name, value in fields.items() if not isinstance(value, dict)}
    for nested in fields.values():
        flat |= nested if isinstance(nested, dict) else {}
    return {
        name: "..." if isinstance(value, list | dict) else str(value)
        for name, value in flat.items()
        if value not in (None, "", [], {})
    }


def build_record(
    index: DatasetIndex, file: FileInfo, reference: str, parse: Callable[[], ImageAnnotation], **fields: Any
) -> AnnotationRecord:
    """Build the record of one image in a multi-image `file`. If `parse` fails, only that image is skipped."""
    record = AnnotationRecord(reference, index.find_image(reference, file), "boxes", file, **fields)
    try:
        annotation = parse()
    except InvalidAnnotationError as error:
        return replace(record, skip_reason=format_invalid_reason(index.get_name(file), error))
    return replace(record, boxes=annotation.boxes, frame=annotation.frame)


def read_per_image_files(
    index: DatasetIndex, listing: Sequence[FileInfo], parse: Callable[[FileInfo], ImageAnnotation]
) -> list[AnnotationRecord]:
    """Read one record from each file. An image takes its boxes only from the files that match it most closely."""
    records = []
    for file, result in zip(listing, files.map_files(partial(try_parse, parse), listing), strict=True):
        annotation = ImageAnnotation("", ()) if isinstance(result, InputError) else result
        reason = format_invalid_reason(index.get_name(file), result) if isinstance(result, InputError) else None
        image = index.find_paired_image(file, annotation.reference)
        name = index.get_name(image) if image else annotation.reference or index.get_name(file)
        records.append(
            AnnotationRecord(
                name, image, "boxes", file, boxes=annotation.boxes, frame=annotation.frame, skip_reason=reason
            )
        )
    ranks = [_rank_match(record) for record in records]
    best_ranks = _find_maxima(zip((record.file for record in records), ranks, strict=True))
    return [
        record
        if rank == best_ranks[record.file]
        else AnnotationRecord(index.get_name(file), None, "boxes", file, skip_reason="has no image")
        for file, record, rank in zip(listing, records, ranks, strict=True)
    ]


def try_parse[Result](parse: Callable[[FileInfo], Result], file: FileInfo) -> Result | InputError:
    try:
        return parse(file)
    except InputError as error:
        return error


def _rank_match(record: AnnotationRecord) -> tuple[bool, bool]:
    """Return whether the annotation file has its image's stem, and whether their directories correspond."""
    if record.file is None or record.origin is None:
        return False, False
    (image_directory, image_stem), (directory, stem) = map(get_pairing_key, (record.file.uri, record.origin.uri))
    return stem == image_stem, directory == image_directory


def _find_maxima[Key](pairs: Iterable[tuple[Key, tuple[bool, bool]]]) -> dict[Key, tuple[bool, bool]]:
    return dict(sorted(pairs, key=lambda pair: pair[1]))
