"""The table of annotation formats, and the choice among those that a directory or file contains."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from mmr_dist.core.errors import InputError
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.formats import cascade, coco, cvat, directories, dlib, kitti, labelme, tables, unsupported, voc, yolo
from mmr_dist.data.image_table import ROLES
from mmr_dist.data.index import DatasetIndex, get_stem
from mmr_dist.data.records import AnnotationRecord
from mmr_dist.data.split_names import SplitName, parse_split_name
from mmr_dist.data.table import MissingColumnsError, read_table

type FormatReader = Callable[[DatasetIndex, Sequence[FileInfo]], list[AnnotationRecord]]

_TABLE_SUFFIXES = (".csv", ".tsv")
_SAMPLED_FILES = 20  # per directory, of the files that are named after an image
_XML_PROLOG = r"\A(\s++|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*+(\[.*?\])?>)*+"
_FRACTION = r"[ \t]++[-+]?([01]?[.,]\d*+|[01]|\d[.,]?\d*+e-\d++)(e[-+]\d++)?(?!\S)"


@dataclass(frozen=True)
class AnnotationFormat:
    name: str
    suffixes: tuple[str, ...]
    signature: str  # a regular expression that the content of such a file matches
    read: FormatReader  # parses the detected files and finds their images
    priority: int = 0  # a directory is read in its formats of the lowest value


def _read_each(read: Callable[[DatasetIndex, FileInfo], list[AnnotationRecord]]) -> FormatReader:
    return lambda index, listing: [record for file in listing for record in read(index, file)]


FORMATS = (
    AnnotationFormat("CSV", _TABLE_SUFFIXES, "", tables.read_tables),
    AnnotationFormat("COCO", (".json",), r'\A(?=.*"images"\s*+:\s*+\[)(?=.*"(file_name|categories)")', coco.read_coco),
    AnnotationFormat("Pascal VOC", (".xml",), _XML_PROLOG + r"<annotation[\s/>]", voc.read_voc),
    AnnotationFormat("dlib", (".xml",), _XML_PROLOG + r"<dataset[\s>]", _read_each(dlib.read_dlib)),
    AnnotationFormat("CVAT", (".xml",), _XML_PROLOG + r"<annotations[\s/>]", _read_each(cvat.read_cvat)),
    AnnotationFormat(
        "YOLO", (".txt",), rf"^[ \t]*+\d++([.,]0*+)?({_FRACTION}){{4}}", lambda index, _: yolo.read_yolo(index), 1
    ),
    AnnotationFormat("LabelMe", (".json",), r'"shapes"\s*+:\s*+\[', labelme.read_labelme, 2),
    AnnotationFormat("KITTI", (".txt",), r"^[A-Za-z][\w-]*+( ++-?[\d.]++){14,15} *+$", kitti.read_kitti, 2),
    AnnotationFormat(
        "traincascade", cascade.SUFFIXES, r'\.[A-Za-z]{3,4}"?([ \t]++-?[\d.]++){5}', cascade.read_cascade, 3
    ),
)


def is_table(file: FileInfo) -> bool:
    return files.get_suffix(file.uri) in (*_TABLE_SUFFIXES, ".txt")


def read_file(index: DatasetIndex, file: FileInfo) -> list[AnnotationRecord]:
    suffix = files.get_suffix(file.uri)
    if suffix in _TABLE_SUFFIXES:
        return tables.read_csv(index, file)
    if suffix in cascade.SUFFIXES:
        try:
            return tables.read_csv(index, file)
        except MissingColumnsError:
            return cascade.read_list(index, file)
    if (detected := _detect_format(file)) and (records := detected.read(index, [file])):
        return records
    if index.unlabelled_error:
        raise index.unlabelled_error
    unsupported.reject_unread_labels(index, [file], has_class_directories=False)
    names = ", ".join(annotation_format.name for annotation_format in FORMATS)
    raise InputError(
        f"{file.uri} contains no labels that can be read. Give a directory, YOLO's data.yaml, or one of: {names}."
    )


def read_directory(
    index: DatasetIndex, directory: str, split: SplitName
) -> tuple[list[AnnotationRecord], set[SplitName | None]]:
    """Return the records that may be in `split`, and the splits that `directory` has."""
    listing = [file for file in index.files if file.uri.startswith(directory.rstrip("/") + "/")]
    _declare_annotation_splits(index, listing)
    excluded = _find_excluded_splits(index, listing, split)
    selected = [file for file in listing if index.get_split(file) not in excluded]
    images = [file for file in selected if files.is_image(file.uri) and index.get_split(file) != "other"]
    if split == "test" and excluded:
        images = [file for file in images if index.get_split(file) == "test"]

    records = _read_annotations(index, [*listing, *yolo.list_external_labels(index)], excluded)
    if records:
        _note_sources(index, images, records)
    elif images:
        has_class_directories = len({index.get_directories(image) for image in images}) > 1
        if index.unlabelled_error and not has_class_directories:
            raise index.unlabelled_error
        unsupported.reject_unread_labels(index, selected, has_class_directories)
        records = directories.read_directories(index, images)
        _note_other_files(index, selected)
    elif index.unlabelled_error:
        raise index.unlabelled_error
    records = [record for record in records if get_record_split(record, index) != "other"]
    used = {record.file for record in records}
    if others := [file for file in index.images if index.get_split(file) == "other" and file not in used]:
        index.add_note(f"Images beside the train, val and test directories are left out: {index.format_names(others)}.")
    return records, _list_present_splits(index, listing)


def get_record_split(record: AnnotationRecord, index: DatasetIndex) -> SplitName | None:
    """Return the split stated by the record, else that of its annotation file, else that of its image."""
    origin_split = index.get_split(record.origin) if record.origin else None
    image_split = index.get_split(record.file) if record.file else None
    if origin_split is None and record.origin and image_split == "other":
        return record.split  # an annotation file for the whole data set lists it
    return record.split or (origin_split if origin_split != "other" else None) or image_split


def _detect_format(file: FileInfo) -> AnnotationFormat | None:
    candidates = [candidate for candidate in FORMATS if files.get_suffix(file.uri) in candidate.suffixes]
    text = unsupported.read_for_detection(file) if any(candidate.signature for candidate in candidates) else ""
    return next((item for item in candidates if re.search(item.signature, text, re.MULTILINE | re.DOTALL)), None)


def _group_by_format(index: DatasetIndex, listing: Sequence[FileInfo]) -> dict[AnnotationFormat, list[FileInfo]]:
    """Per-image files in one directory share a format, so that empty and corrupt ones are also assigned to it."""
    suffixes = {suffix for annotation_format in FORMATS for suffix in annotation_format.suffixes}
    groups = defaultdict(list)
    for file in (file for file in listing if files.get_suffix(file.uri) in suffixes):
        is_per_image = bool(index.find_images_by_stem(get_stem(file.uri)))
        groups[posixpath.dirname(file.uri) if is_per_image else file.uri, files.get_suffix(file.uri)].append(file)
    by_format: dict[AnnotationFormat, list[FileInfo]] = defaultdict(list)
    for group in groups.values():
        non_empty = [file for file in group if file.size]
        sample = non_empty[:: max(1, len(non_empty) // _SAMPLED_FILES)]
        if detected := next(filter(None, map(_detect_format, sample)), None):
            by_format[detected] += group
    return by_format


def _read_annotations(
    index: DatasetIndex, listing: Sequence[FileInfo], excluded: Collection[SplitName]
) -> list[AnnotationRecord]:
    """Read the box format of the highest priority. Image-level labels are used only if there are no boxes."""
    by_format = _group_by_format(index, listing)
    class_records: list[AnnotationRecord] = []
    records: list[AnnotationRecord] = []
    for _, formats in groupby((item for item in FORMATS if item in by_format), key=lambda item: item.priority):
        with_boxes = {}
        for annotation_format in formats:
            selected = [file for file in by_format[annotation_format] if index.get_split(file) not in excluded]
            parsed = annotation_format.read(index, selected)
            if any(record.layout == "boxes" and get_record_split(record, index) not in excluded for record in parsed):
                with_boxes[annotation_format.name] = parsed
            else:
                class_records += [record for record in parsed if record.layout != "boxes"]
        if len(with_boxes) > 1:
            examples = " and ".join(f"{name} ({_get_origin_name(index, item[0])})" for name, item in with_boxes.items())
            raise InputError(f"{index.root} has labels as {examples}. Give the path of the file or directory to read.")
        if with_boxes:
            ((name, records),) = with_boxes.items()
            unread = [listed[0] for item, listed in by_format.items() if item.name != name and item.priority]
            for file in [*unread, *(record.origin for record in class_records[:1] if record.origin)]:
                index.add_note(f"The {name} boxes are read, not the labels in {index.get_name(file)}.")
            break
    return records or class_records


def _declare_annotation_splits(index: DatasetIndex, listing: Sequence[FileInfo]) -> None:
    """Assign splits to files such as train.csv and instances_val2017.json, but not to per-image files."""
    siblings_by_type = defaultdict(list)
    for file in index.files:
        suffix = files.get_suffix(file.uri)
        if suffix in (*_TABLE_SUFFIXES, ".json", ".xml", ".dat") and index.get_split(file) in (None, "other"):
            siblings_by_type[posixpath.dirname(file.uri), suffix].append(file)
    inside = set(listing) if len(listing) < len(index.files) else None
    for (_, suffix), siblings in siblings_by_type.items():
        if suffix not in _TABLE_SUFFIXES and any(index.find_images_by_stem(get_stem(file.uri)) for file in siblings):
            continue
        for file in siblings:
            split = parse_split_name(get_stem(file.uri))
            if split and (inside is None or file in inside):
                index.declared_splits[file.uri] = split
            elif split == "test" and suffix in _TABLE_SUFFIXES:
                _declare_test_images(index, file)


def _declare_test_images(index: DatasetIndex, table_file: FileInfo) -> None:
    """A test table beside the given annotation directory still identifies the test images."""
    with suppress(MissingColumnsError):
        rows = read_table(table_file, ROLES, ["image"], keep_invalid_rows=True).rows
        images = (index.find_image(row.cells["image"], table_file) for row in rows)
        index.declared_splits.update((image.uri, "test") for image in images if image)


def _list_present_splits(index: DatasetIndex, listing: Sequence[FileInfo]) -> set[SplitName | None]:
    labelled = (file for file in listing if files.is_image(file.uri) or file.uri in index.declared_splits)
    splits = {index.get_split(file) for file in labelled}
    return splits - {None} if index.declared_splits else splits


def _find_excluded_splits(index: DatasetIndex, listing: Sequence[FileInfo], split: SplitName) -> tuple[SplitName, ...]:
    present = _list_present_splits(index, listing)
    if "test" not in present or present.isdisjoint({"train", "val", None}):
        return ()
    return ("train", "val") if split == "test" else ("test",)


def _note_sources(index: DatasetIndex, images: Sequence[FileInfo], records: Sequence[AnnotationRecord]) -> None:
    origins = list({record.origin: None for record in records if record.origin and record.file})
    if len(origins) > 1 or (origins and records[0].layout == "classes"):
        index.add_note(f"Labels are read from {index.format_names(origins)}.")
    listed = {record.file for record in records}
    has_split_files = any(origin.uri in index.declared_splits for origin in origins) and len(origins) < len(records)
    unlisted = [
        image
        for image in images
        if image not in listed and not index.is_derived(image) and (index.get_split(image) or not has_split_files)
    ]
    if unlisted:
        index.add_note(f"Images that no annotation or split lists are left out: {index.format_names(unlisted)}.")


def _note_other_files(index: DatasetIndex, listing: Sequence[FileInfo]) -> None:
    counts = Counter(files.get_suffix(file.uri) or "with no suffix" for file in listing if not files.is_image(file.uri))
    if counts:
        summary = ", ".join(f"{count} {suffix}" for suffix, count in counts.most_common(5))
        index.add_note(f"Files that are not named as images are left out: {summary}.")


def _get_origin_name(index: DatasetIndex, record: AnnotationRecord) -> str:
    return index.get_name(record.origin) if record.origin else record.name
