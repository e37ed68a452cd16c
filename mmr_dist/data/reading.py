"""Reads a directory or an annotation file as a Dataset, and selects the requested split."""

import os
import posixpath
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from mmr_dist.core.errors import InputError
from mmr_dist.core.settings import flatten_mapping
from mmr_dist.data import files
from mmr_dist.data.dataset import Dataset, Layout
from mmr_dist.data.formats import cascade, detection, yolo, yolo_config
from mmr_dist.data.image_table import ROLES
from mmr_dist.data.index import DatasetIndex
from mmr_dist.data.labels import require_unique_makes, unify_spellings
from mmr_dist.data.records import AnnotationRecord, NoLabelsError
from mmr_dist.data.samples import build_samples
from mmr_dist.data.split_names import SplitName, assign_directory_splits
from mmr_dist.data.table import require_known_roles


def read_dataset(
    location: files.Location,
    *,
    split: Literal["train", "test"] = "train",
    columns: Mapping[str, str] | None = None,
    prefer_plates: bool = False,
) -> Dataset:
    """List the images and read their labels, without decoding any image.

    If the data has splits, "train" reads the training and validation splits, and "test" the test split, which must
    exist: see `Dataset.has_test_split`. Other data is read whole. `columns` maps roles such as "label" to CSV column
    names. `prefer_plates` selects the plate columns of a CSV that also has box columns. Images without any labels
    give the layout "images".
    """
    require_known_roles(columns or {}, ROLES)
    uri = files.resolve_uri(location)
    file = files.stat_file(uri)
    config = yolo_config.read_config(file) if file and files.get_suffix(uri) in yolo_config.SUFFIXES else None
    directory = posixpath.dirname(uri) if file else uri
    is_annotation_directory = posixpath.basename(directory).lower() == "annotations"
    root = config.root if config else posixpath.dirname(directory) if is_annotation_directory else directory
    index = DatasetIndex(root, columns, prefer_plates)
    present: set[SplitName | None] = set()
    if config:
        records = yolo.read_yolo(index, config)
        splits = [detection.get_record_split(record, index) for record in records]
        present.update(index.declared_splits.values())
    elif file:
        records = detection.read_file(index, file)
        splits = _assign_file_splits(records, index)
    else:
        if not index.files:
            raise files.create_no_images_error(location)
        records, present = detection.read_directory(index, directory, split)
        splits = [detection.get_record_split(record, index) for record in records]
    if columns and not any(record.origin and detection.is_table(record.origin) for record in records):
        index.add_note("No CSV is read, so --column has no effect.")
    names = {name or "train" for name in (*present, *splits) if name != "other"}
    if len(names) > 1:
        if split == "test" and "test" not in names:
            raise InputError(
                f"{os.fspath(location)} has no test split, and training reads its validation split. "
                "Add a test directory, or give the path of the images to test on."
            )
        records = [
            record for record, name in zip(records, splits, strict=True) if (name == "test") == (split == "test")
        ]
        if split == "test" and not records:
            raise NoLabelsError(f"The test split of {os.fspath(location)} has no labels. Give labelled test data.")
        index.add_note(_format_split_note(split, names))
    return _build_dataset(location, index, records, has_test_split=len(names) > 1 and "test" in names)


def read_test_split(training: Dataset, columns: Mapping[str, str] | None = None) -> Dataset | None:
    """Read the test split of the `training` data. Returns None if there is none, or if it has no labels."""
    if not training.has_test_split:
        return None
    try:
        test = read_dataset(training.source, split="test", columns=columns, prefer_plates=training.boxes_are_plates)
    except NoLabelsError:
        return None
    return None if test.layout == "images" else test


def has_plate_setting(settings: Mapping[str, Any]) -> bool:
    """Return whether a model's `settings` have boxes=plates, at any depth."""
    return any(
        name.rpartition(".")[2] == "boxes" and value == "plates" for name, value in flatten_mapping(settings).items()
    )


def read_images(location: files.Location) -> Dataset:
    """Read unlabelled images: all those below a directory, or those in a list such as `bg.txt`."""
    uri = files.resolve_uri(location)
    file = files.stat_file(uri)
    index = DatasetIndex(posixpath.dirname(uri) if file else uri)
    if file and not files.is_image(uri):
        records = cascade.read_list(index, file)
        if any(record.boxes for record in records):
            raise InputError(f"{uri} lists boxes. Give a directory of images, or a list with one path per line.")
    else:
        records = [
            AnnotationRecord(index.get_name(image), image, "images") for image in ([file] if file else index.images)
        ]
    return _build_dataset(location, index, records)


def _assign_file_splits(records: Sequence[AnnotationRecord], index: DatasetIndex) -> list[SplitName | None]:
    """Return each record's own split, or else that of its image's directory among the directories in `records`."""
    directories = {record.file: posixpath.dirname(index.get_name(record.file)) for record in records if record.file}
    by_directory = assign_directory_splits(directories.values())
    return [record.split or (by_directory[directories[record.file]][0] if record.file else None) for record in records]


def _format_split_note(split: str, present: Collection[str]) -> str:
    if split == "test":
        return "The test split is read."
    read = "The training and validation splits are read" if "val" in present else "The training split is read"
    return f"{read}; the test split is kept out." if "test" in present else f"{read}."


def _build_dataset(
    location: files.Location, index: DatasetIndex, records: Sequence[AnnotationRecord], has_test_split: bool = False
) -> Dataset:
    uri = files.resolve_uri(location)
    if not records and files.stat_file(uri):
        raise InputError(f"{os.fspath(location)} lists no images. Add a line for each.")
    if not records:
        raise files.create_no_images_error(location)
    layout = _get_layout(records)
    samples, skipped = build_samples(records, index)
    if not samples:
        error_type = NoLabelsError if all(record.is_unlabelled for record in records) else InputError
        hint = " Paths are relative to the file that lists them." if "not found" in skipped[0].reason else ""
        raise error_type(
            f"None of the images of {os.fspath(location)} can be used: {skipped[0].name} {skipped[0].reason}.{hint}"
        )
    notes, boxes_are_plates = tuple(index.notes), records[0].has_plate_boxes
    dataset = Dataset(uri, layout, tuple(samples), tuple(skipped), notes, has_test_split, boxes_are_plates)
    dataset = unify_spellings(dataset)
    require_unique_makes(dataset)
    return dataset


def _get_layout(records: Sequence[AnnotationRecord]) -> Layout:
    examples = {"plate boxes" if record.has_plate_boxes else record.layout: record for record in records}
    if len(examples) > 1:
        listing = " and ".join(
            f"{record.origin.uri if record.origin else record.name} lists {kind}" for kind, record in examples.items()
        )
        raise InputError(f"A data set has one kind of labels, but {listing}. Give the path of one of them.")
    return records[0].layout
