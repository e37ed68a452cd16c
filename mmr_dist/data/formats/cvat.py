"""CVAT's native XML, version 1.1, for images and for video."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from xml.etree.ElementTree import Element

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data.files import FileInfo
from mmr_dist.data.formats.documents import ImageAnnotation, build_record, get_element_text, parse_frame, parse_xml
from mmr_dist.data.index import DatasetIndex
from mmr_dist.data.records import (
    AnnotationRecord,
    BoxAnnotation,
    InvalidAnnotationError,
    compute_bounding_rect,
    parse_number,
)
from mmr_dist.data.split_names import parse_split_name

_REGION_TAGS = ("box", "polygon", "ellipse", "mask")
_COPIED_FIELDS = ("rotation", "track_id")


def read_cvat(index: DatasetIndex, file: FileInfo) -> list[AnnotationRecord]:
    root = parse_xml(file)
    images = root.findall("image") or _convert_tracks_to_images(file, root)
    if not images:
        raise InputError(f"{file.uri} is CVAT's XML with no <image> or <track>. Export the annotations again.")
    tags = {shape.tag for image in images for shape in image}
    if tags and tags.isdisjoint(_REGION_TAGS) and "tag" not in tags:
        raise InputError(f"{file.uri} has only CVAT {' and '.join(sorted(tags))} shapes. Annotate boxes or polygons.")
    is_classification = "tag" in tags and tags.isdisjoint(_REGION_TAGS)
    if unused := tags - ({"tag"} if is_classification else set(_REGION_TAGS)):
        index.add_note(f"These CVAT shapes are not used: {', '.join(sorted(unused))}.")
    records = []
    for image in images:
        reference, split = _get_reference(index, file, image), parse_split_name(image.get("subset", ""))
        if not is_classification:
            records.append(build_record(index, file, reference, partial(_parse_image, image), split=split))
            continue
        for label in [tag.get("label") for tag in image.findall("tag")] or [None]:
            image_file = index.find_image(reference, file)
            records.append(
                AnnotationRecord(reference, image_file, "classes", file, label, split=split, is_unlabelled=not label)
            )
    return records


def _get_reference(index: DatasetIndex, file: FileInfo, image: Element) -> str:
    """A project export stores each image under `images/SUBSET/`, and a task export under `images/`."""
    name = image.get("name", "")
    paths = [posixpath.join("images", image.get("subset", ""), name), posixpath.join("images", name)]
    return next((path for path in paths if index.get_file(posixpath.join(posixpath.dirname(file.uri), path))), name)


def _convert_tracks_to_images(file: FileInfo, root: Element) -> Sequence[Element]:
    """Regroup the shapes of a video export, which has every interpolated shape, by frame."""
    if len({track.get("task_id") for track in root.findall("track")}) > 1:
        raise InputError(f"{file.uri} has the tracks of several CVAT tasks. Export it as 'CVAT for images'.")
    size = {name: get_element_text(root, f".//original_size/{name}") for name in ("width", "height")}
    frames: dict[str, Element] = defaultdict(lambda: Element("image", size))
    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") != "1":
                shape.attrib |= {"label": track.get("label", ""), "track_id": track.get("id", "")}
                frame = frames[shape.get("frame", "")]
                frame.attrib |= {"name": f"frame_{shape.get('frame', ''):0>6}", "subset": track.get("subset", "")}
                frame.append(shape)
    return list(frames.values())


def _parse_image(image: Element) -> ImageAnnotation:
    boxes = []
    if len(image) and not any(shape.tag in (*_REGION_TAGS, "tag") for shape in image):
        raise InvalidAnnotationError(f"it has a <{image[0].tag}> shape and no box")
    for shape in (shape for shape in image if shape.tag in _REGION_TAGS):
        attributes = {name: shape.attrib[name] for name in _COPIED_FIELDS if name in shape.attrib}
        attributes |= {attribute.get("name", ""): attribute.text or "" for attribute in shape.findall("attribute")}
        boxes.append(BoxAnnotation(_parse_rect(shape), shape.get("label", "").strip(), attributes))
    return ImageAnnotation("", tuple(boxes), parse_frame(image.get("width"), image.get("height")))


def _parse_rect(shape: Element) -> Rect:
    def parse_fields(*names: str) -> list[float]:
        return [parse_number(name, shape.get(name, "")) for name in names]

    match shape.tag:
        case "box":
            return compute_bounding_rect(parse_fields("xtl", "ytl", "xbr", "ybr"))
        case "ellipse":
            x, y, radius_x, radius_y = parse_fields("cx", "cy", "rx", "ry")
            return Rect(x - radius_x, y - radius_y, 2 * radius_x, 2 * radius_y)
        case "mask":
            return Rect(*parse_fields("left", "top", "width", "height"))
        case _:
            return compute_bounding_rect(re.split("[,;]", shape.get("points", "")))
