"""Recognizes labels in formats that are not read, so that directory names are not silently used in their place."""

import posixpath
import re
from collections.abc import Sequence

from mmr_dist.core.errors import InputError
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.index import DatasetIndex, get_stem

_LABEL_NAME = re.compile(r"label|anno|box|truth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_MAX_INSPECTED_FILES = 500
_STRUCTURED_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", ".manifest")
_BINARY_FORMATS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a workbook"),
    ".mat": "a MATLAB file",
    ".parquet": "a Parquet file",
    **dict.fromkeys((".tfrecord", ".record"), "a TFRecord file"),
}
_STRUCTURED_FORMATS = {
    '"shape_attributes"': "VIA's JSON",
    '"(rectanglelabels|polygonlabels|from_name)"': "Label Studio's JSON",
    r'["<](b?box(es|2d)?|bndbox|bounding_?-?box(es)?|x_?min|exterior|points|annotations?)[">]': "an annotation file",
}
_NUMBER_ROW = re.compile(r"(?<![^\s,;])(-?[\d.]++[ \t,;]++){3}-?[\d.]++")
_LABELLED_PATH = re.compile(r"\.(jpe?g|png|bmp)[ \t,;]++\w", re.IGNORECASE)
_HINT = "Export the labels as CSV, COCO, Pascal VOC or YOLO, in UTF-8. To train without them, move them away."


def read_for_detection(file: FileInfo) -> str:
    """Read `file` to match signatures against. The format's parser then decodes it strictly."""
    return files.read_annotation(file).decode("utf-8-sig", errors="replace").replace("\r", "\n")


def reject_unread_labels(index: DatasetIndex, listing: Sequence[FileInfo], has_class_directories: bool) -> None:
    """Raise InputError if `listing` has a file or masks that look like labels."""
    examples = {
        (posixpath.dirname(file.uri), files.get_suffix(file.uri), _is_named_as_label(index, file)): file
        for file in reversed(listing)
        if file.size and not files.is_image(file.uri)
    }
    for file in sorted(examples.values(), key=lambda file: file.uri.count("/"))[:_MAX_INSPECTED_FILES]:
        if description := _describe_labels(index, file, has_class_directories):
            raise InputError(f"{file.uri} is {description}, which is not read. {_HINT}")
    masks = [file for file in listing if files.is_image(file.uri) and index.is_derived(file)]
    if masks and all(index.find_images_by_stem(get_stem(mask.uri)) for mask in masks):
        raise InputError(f"{index.format_names(masks)} are masks or visualizations, which are not read. {_HINT}")


def _is_named_as_label(index: DatasetIndex, file: FileInfo) -> bool:
    return bool(_LABEL_NAME.search(index.get_name(file)))


def _describe_labels(index: DatasetIndex, file: FileInfo, has_class_directories: bool) -> str | None:
    suffix, is_named_as_label = files.get_suffix(file.uri), _is_named_as_label(index, file)
    if suffix in _BINARY_FORMATS:
        return _BINARY_FORMATS[suffix] if is_named_as_label or not has_class_directories else None
    if suffix not in (*_STRUCTURED_SUFFIXES, ".txt", ".dat", ".lst"):
        return None
    text = read_for_detection(file)
    is_per_image = bool(index.find_images_by_stem(get_stem(file.uri)))
    if "\0" in text:
        return "not UTF-8 text" if is_named_as_label or is_per_image or suffix in _STRUCTURED_SUFFIXES else None
    if suffix in _STRUCTURED_SUFFIXES:
        name = next((name for key, name in _STRUCTURED_FORMATS.items() if re.search(key, text, re.IGNORECASE)), None)
        return name or ("an annotation file" if is_named_as_label and not has_class_directories else None)
    if (is_named_as_label or is_per_image) and _NUMBER_ROW.search(text):
        return "a list of boxes in an unknown format (YOLO takes a class number and fractions of the image size)"
    if not has_class_directories and (_LABELLED_PATH.search(text) or (is_named_as_label and is_per_image)):
        return "a list of labels without a header row"
    return None
