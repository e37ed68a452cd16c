"""Labels that are directory names: `label/`, `make/model/`, or `positives/` and `negatives/`."""

import os
import re
from collections.abc import Sequence
from typing import Literal

from mmr_dist.data.files import FileInfo
from mmr_dist.data.index import DatasetIndex
from mmr_dist.data.labels import get_label_key, join_make_model
from mmr_dist.data.records import AnnotationRecord

_DATE = re.compile(r"20\d\d[-_.]?[01]\d[-_.]?[0-3]\d")
_CROP_DIRECTORIES: dict[str, Literal["positive", "negative"]] = {
    **dict.fromkeys(("positives", "positive", "pos", "positive_images"), "positive"),
    **dict.fromkeys(("negatives", "negative", "neg", "negative_images"), "negative"),
}


def read_directories(index: DatasetIndex, images: Sequence[FileInfo]) -> list[AnnotationRecord]:
    depth = _count_wrapper_directories(index, images)
    paths = {file: tuple(map(_escape_name, index.get_directories(file)[depth:])) for file in images}
    if any(path and path[0].lower() in _CROP_DIRECTORIES for path in paths.values()):
        return [_build_crop_record(index, file, path) for file, path in paths.items()]
    if all(len(path) < 2 and _are_generic_names(path) for path in paths.values()):
        return [AnnotationRecord(index.get_name(file), file, "images") for file in images]
    nested = [path for path in paths.values() if len(path) > 1]
    if 2 * len(nested) > len(paths) and not all(
        _are_generic_names(path[1:2]) or _DATE.match(path[1]) for path in nested
    ):
        index.add_note("Directories are read as make/model.")
        nested_makes = {get_label_key(path[0]) for path in nested}
        return [_build_model_record(index, file, path, nested_makes) for file, path in paths.items()]
    if nested:
        index.add_note("Images in a class's subdirectories belong to that class.")
    return [_build_class_record(index, file, path) for file, path in paths.items()]


def _escape_name(name: str) -> str:
    """Escape bytes that are not UTF-8, which could not be stored in a label."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _are_generic_names(names: Sequence[str]) -> bool:
    """Return whether all `names` are generic, such as `images`, and therefore not labels."""
    return all(name.lower() in ("images", "img", "imgs", "photos", "jpegimages") for name in names)


def _count_wrapper_directories(index: DatasetIndex, images: Sequence[FileInfo]) -> int:
    """Count the directories that enclose all images. Every split is included, so that all get the same labels."""
    all_images = [file for file in index.images if index.get_split(file) != "other"]
    paths = {index.get_directories(file) for file in all_images or images}
    depth = 0
    while all(len(path) > depth + 1 for path in paths) and len({path[depth] for path in paths}) == 1:
        if next(iter(paths))[depth].lower() in _CROP_DIRECTORIES:
            break
        depth += 1
    return depth


def _build_crop_record(index: DatasetIndex, file: FileInfo, path: tuple[str, ...]) -> AnnotationRecord:
    crop = _CROP_DIRECTORIES.get(path[0].lower()) if path else None
    return AnnotationRecord(
        index.get_name(file),
        file,
        "crops",
        crop=crop,
        skip_reason=None if crop else "is in no positives/ or negatives/",
    )


def _build_class_record(index: DatasetIndex, file: FileInfo, path: tuple[str, ...]) -> AnnotationRecord:
    if not path:
        return AnnotationRecord(index.get_name(file), file, "classes", skip_reason="is in no class directory")
    return AnnotationRecord(index.get_name(file), file, "classes", label=path[0])


def _build_model_record(
    index: DatasetIndex, file: FileInfo, path: tuple[str, ...], nested_makes: set[str]
) -> AnnotationRecord:
    if not path or (len(path) == 1 and get_label_key(path[0]) in nested_makes):
        return AnnotationRecord(index.get_name(file), file, "classes", skip_reason="is in no model directory")
    label = join_make_model(path[0], path[1]) if len(path) > 1 else path[0]
    return AnnotationRecord(index.get_name(file), file, "classes", label=label, make=path[0])
