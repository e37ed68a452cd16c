"""Merges annotation records into samples, independently of the format and the record order."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mmr_dist.core.results import Rect
from mmr_dist.data.box_attributes import apply_attributes, get_attribute, list_unused_attributes
from mmr_dist.data.coordinates import convert_to_pixels
from mmr_dist.data.dataset import Box, Sample, SkippedImage, UnlabelledImage
from mmr_dist.data.files import FileInfo
from mmr_dist.data.images import MAX_FILE_BYTES
from mmr_dist.data.index import DatasetIndex, describe_missing_image, is_own_path
from mmr_dist.data.labels import DEFAULT_BOX_LABEL
from mmr_dist.data.records import AnnotationRecord, InvalidAnnotationError, format_invalid_reason

_MAX_LISTED_ATTRIBUTES = 10


def build_samples(records: Sequence[AnnotationRecord], index: DatasetIndex) -> tuple[list[Sample], list[SkippedImage]]:
    """Return one sample for each image and image-level label, and the images that cannot be used."""
    records = _assign_track_groups(convert_to_pixels(unlink_ambiguous_references(records), index), index)
    box_builder = _BoxBuilder(records, index)
    skipped: dict[str, SkippedImage] = {}
    by_image: dict[tuple[FileInfo, str], list[AnnotationRecord]] = defaultdict(list)
    labelled = {record.file for record in records if not record.is_unlabelled}
    for record in records:
        name = index.get_name(record.file) if record.file else record.name
        if record.is_unlabelled:
            if record.file not in labelled or record.file is None:
                skipped[name] = UnlabelledImage(name, record.skip_reason or "has no label")
        elif record.skip_reason:
            skipped[name] = SkippedImage(name, record.skip_reason)
        elif record.file is None:
            listed_in = f"is listed in {index.get_name(record.origin)}, but " if record.origin else ""
            skipped[name] = SkippedImage(name, listed_in + describe_missing_image(name))
        elif record.file.size > MAX_FILE_BYTES:
            skipped[name] = SkippedImage(name, f"has {record.file.size:,} bytes, over the limit of {MAX_FILE_BYTES:,}")
        else:
            by_image[record.file, record.label or ""].append(record)
    samples = []
    for (file, _), image_records in by_image.items():
        name = index.get_name(file)
        if len(image_records) > 1 and (conflicts := _find_conflicting_files(image_records)):
            skipped[name] = SkippedImage(name, f"has different boxes in {' and '.join(map(index.get_name, conflicts))}")
            continue
        try:
            samples.append(_merge_records(file, name, image_records, box_builder.build_boxes(image_records)))
        except InvalidAnnotationError as error:
            skipped[name] = SkippedImage(
                name, format_invalid_reason(index.get_name(image_records[0].origin or file), error)
            )
    samples = [sample for sample in samples if sample.name not in skipped]
    samples.sort(key=lambda sample: (sample.name, sample.label or ""))
    return samples, [skipped[name] for name in sorted(skipped)]


def unlink_ambiguous_references(records: Sequence[AnnotationRecord]) -> list[AnnotationRecord]:
    """Unlink references such as `D:/north/1.jpg` and `D:/south/1.jpg` that resolved to the same `1.jpg`."""
    reference_counts = Counter(file for file, _ in {(record.file, record.name) for record in records})
    return [
        replace(record, file=None)
        if record.file and reference_counts[record.file] > 1 and not is_own_path(record.name, record.file)
        else record
        for record in records
    ]


class _BoxBuilder:
    """Applies the rules that depend on all of a data set's boxes."""

    def __init__(self, records: Sequence[AnnotationRecord], index: DatasetIndex) -> None:
        boxes = [box for record in records for box in record.boxes]
        self._index = index
        self._categories = {box.label for box in boxes if get_attribute(box, "model")}
        self._has_labels = bool(self._categories) or any(box.label for box in boxes)
        if self._categories:
            index.add_note("The labels are the boxes' make and model attributes.")
        if unused := sorted({name for box in boxes for name in list_unused_attributes(box)}):
            index.add_note(f"These fields of the boxes are not used: {', '.join(unused[:_MAX_LISTED_ATTRIBUTES])}.")

    def build_boxes(self, records: Sequence[AnnotationRecord]) -> tuple[Box, ...]:
        boxes = set()
        for annotation in (box for record in records for box in record.boxes):
            box = apply_attributes(annotation, requires_model=annotation.label in self._categories)
            rect = Rect(*(round(value, 2) + 0.0 for value in box.rect))
            if max(abs(rect.width - annotation.rect.width), abs(rect.height - annotation.rect.height)) > 0.01:
                self._index.add_note("Rotated boxes are replaced by their axis-aligned bounding boxes.")
            if min(rect.width, rect.height) < 1:
                self._index.add_note("Boxes less than a pixel wide or high are left out.")
                continue
            is_unlabelled = self._has_labels and not box.label and not box.ignore
            if is_unlabelled:
                self._index.add_note("Boxes with no label, among boxes that have one, are ignored.")
            boxes.add(Box(rect, box.label or DEFAULT_BOX_LABEL, box.make, box.ignore or is_unlabelled))
        return tuple(sorted(boxes, key=lambda box: (box.rect, box.label, box.make or "", box.ignore)))


def _assign_track_groups(records: list[AnnotationRecord], index: DatasetIndex) -> list[AnnotationRecord]:
    """Group the frames whose largest box has one track id. Grouping by every box would chain a whole video together."""
    tracks = defaultdict(list)
    for position, record in enumerate(records):
        if record.file and record.boxes:
            largest = max(record.boxes, key=lambda box: (box.rect.width * box.rect.height, box.rect))
            if (track_id := get_attribute(largest, "track")) and track_id != "-1":
                tracks[posixpath.dirname(record.file.uri), track_id].append(
                    (record.file.uri, record.file.size, position)
                )
    for (_, track_id), frames in tracks.items():
        index.add_note("Frames whose largest box has the same track id are one group.")
        # Track ids restart in every export, so the first frame qualifies the id.
        first_uri, first_size, _ = min(frames)
        group = f"track {track_id} from {posixpath.basename(first_uri)} ({first_size} bytes)"
        for _, _, position in frames:
            records[position] = replace(records[position], groups=(*records[position].groups, group))
    return records


def _find_conflicting_files(records: Sequence[AnnotationRecord]) -> list[FileInfo]:
    """Return annotation files that give one image different boxes of the same label."""
    rects: dict[str, dict[FileInfo, set[Rect]]] = defaultdict(lambda: defaultdict(set))
    for record in records:
        for box in record.boxes:
            if record.origin:
                rects[box.label][record.origin].add(box.rect)
    return next((list(by_file) for by_file in rects.values() if len(set(map(frozenset, by_file.values()))) > 1), [])


def _merge_records(file: FileInfo, name: str, records: Sequence[AnnotationRecord], boxes: tuple[Box, ...]) -> Sample:
    first = records[0]
    groups = sorted({group for record in records for group in record.groups})
    return Sample(
        uri=file.uri,
        name=name,
        file_version=file.version,
        size=file.size,
        label=first.label,
        make=first.make,
        boxes=boxes,
        crop=first.crop,
        group=groups[0] if groups else None,
        additional_groups=tuple(groups[1:]),
        columns=first.columns if len(records) == 1 else _merge_columns(records),
    )


def _merge_columns(records: Sequence[AnnotationRecord]) -> dict[str, str]:
    """Join the distinct values that the rows of one image have in each column."""
    names = {name: None for record in records for name in record.columns}
    return {name: ", ".join(sorted({record.columns.get(name, "") for record in records} - {""})) for name in names}
