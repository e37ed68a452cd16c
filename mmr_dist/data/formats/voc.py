"""Pascal VOC: one XML file per image, with splits listed under `ImageSets`."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from mmr_dist.core.results import Rect
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.formats.documents import (
    ImageAnnotation,
    get_element_text,
    parse_frame,
    parse_xml,
    read_per_image_files,
)
from mmr_dist.data.index import DatasetIndex, get_stem, normalize_path
from mmr_dist.data.records import (
    AnnotationRecord,
    BoxAnnotation,
    InvalidAnnotationError,
    compute_bounding_rect,
    parse_number,
)
from mmr_dist.data.split_names import SplitName, parse_split_name

_IMAGE_SET = re.compile(r"(.*/)imagesets/(main/)?[^/]+\.txt", re.IGNORECASE)
_CLASS_FLAG = re.compile(r"\s(-1|0|1)\Z")  # per-class lists follow each id with one
_STRUCTURAL_TAGS = ("name", "bndbox", "robndbox", "polygon", "attributes", "type")


def read_voc(index: DatasetIndex, listing: Sequence[FileInfo]) -> list[AnnotationRecord]:
    records = read_per_image_files(index, listing, _parse_file)
    image_sets = defaultdict(list)
    for file in index.files if len(listing) > 1 else ():
        if match := _IMAGE_SET.fullmatch(file.uri):
            image_sets[match[1]].append(file)
    for root, lists in image_sets.items():
        records = _apply_image_sets(index, records, root, lists)
    return records


def _parse_file(file: FileInfo) -> ImageAnnotation:
    root = parse_xml(file)
    if root.tag != "annotation":
        raise InvalidAnnotationError(f"the root element is <{root.tag}>, not <annotation>")
    # The VOC challenge uses one-based, inclusive pixel indices. Labelling tools write zero-based edges.
    origin = 1 if "VOC20" in root.findtext("source/database", "") else 0
    objects = (element for element in root.iter("object") if get_element_text(element, "deleted") != "1")
    return ImageAnnotation(
        get_element_text(root, "filename"),
        tuple(_parse_object(element, origin) for element in objects),
        parse_frame(get_element_text(root, "size/width"), get_element_text(root, "size/height")),
    )


def _parse_object(element: Element, origin: int) -> BoxAnnotation:
    def parse_fields(parent: str, *names: str) -> list[float]:
        return [parse_number(name, get_element_text(element, f"{parent}/{name}")) for name in names]

    attributes = {child.tag: child.text or "" for child in element if child.tag not in _STRUCTURAL_TAGS}
    for attribute in element.findall("attributes/attribute"):  # written by CVAT
        attributes[get_element_text(attribute, "name")] = get_element_text(attribute, "value")
    if element.find("robndbox") is not None:  # written by roLabelImg
        x, y, width, height, radians = parse_fields("robndbox", "cx", "cy", "w", "h", "angle")
        rect = Rect(x - width / 2, y - height / 2, width, height)
        attributes["rotation"] = str(math.degrees(radians))
    elif element.find("bndbox") is None and (polygon := element.find("polygon")) is not None:
        rect = compute_bounding_rect(child.text for child in polygon.iter() if re.fullmatch(r"[xy]\d*", child.tag))
    else:
        left, top, right, bottom = parse_fields("bndbox", "xmin", "ymin", "xmax", "ymax")
        rect = Rect(left - origin, top - origin, right - left + origin, bottom - top + origin)
        attributes |= {child.tag: child.text or "" for child in element.findall("bndbox/*") if child.tag[0] not in "xy"}
    return BoxAnnotation(rect, get_element_text(element, "name"), attributes)


def _apply_image_sets(
    index: DatasetIndex, records: Sequence[AnnotationRecord], root: str, lists: Sequence[FileInfo]
) -> list[AnnotationRecord]:
    """Declare the splits of the `records` below `root`. If there is a training list, unlisted images are left out."""
    splits = _read_image_ids(lists)
    record_ids = [_list_image_ids(record, root) for record in records]
    bare_ids = set(splits).difference(*record_ids)
    if unmatched := bare_ids - {posixpath.basename(ids[0]) for ids in record_ids if ids}:
        index.add_note(f"ImageSets lists {len(unmatched):,} images with no annotation file, such as {min(unmatched)}.")
    has_training_list = any(split == "train" and name not in unmatched for name, split in splits.items())
    selected = []
    for record, ids in zip(records, record_ids, strict=True):
        ids += bare_ids & set(map(posixpath.basename, ids))
        split = next((splits[name] for name in ids if name in splits), None)
        if split:
            index.declared_splits |= {file.uri: split for file in (record.origin, record.file) if file}
        if split or not ids or not has_training_list:
            selected.append(record)
    return selected


def _read_image_ids(lists: Sequence[FileInfo]) -> dict[str, SplitName]:
    """Map each listed id to its split. An id in both a training and a test list is test data."""
    splits: dict[str, SplitName] = {}
    named = [(parse_split_name(get_stem(file.uri).replace("default", "train")), file) for file in lists]
    for split in ("val", "train", "test"):
        for file in (file for name, file in named if name == split):
            for line in files.read_text(file).splitlines():
                name = normalize_path(line.strip().replace("\\", "/").removeprefix("./"))
                name = _CLASS_FLAG.sub("", name).strip() if "_" in get_stem(file.uri) else name
                if name:
                    splits[posixpath.splitext(name)[0] if files.is_image(name) else name] = split
    return splits


def _list_image_ids(record: AnnotationRecord, root: str) -> list[str]:
    """Return the record's paths from `root` and from `Annotations` or `JPEGImages`, without suffixes."""
    uris = [file.uri for file in (record.origin, record.file) if file and file.uri.startswith(root)]
    paths = [normalize_path(posixpath.splitext(uri.removeprefix(root))[0]) for uri in uris]
    return [name for path in paths for name in (path, path.split("/", 1)[-1])]
