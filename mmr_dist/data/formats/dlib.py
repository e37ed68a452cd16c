"""The XML of dlib's imglab: one file per data set."""

from functools import partial
from xml.etree.ElementTree import Element

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data.files import FileInfo
from mmr_dist.data.formats.documents import ImageAnnotation, build_record, get_element_text, parse_frame, parse_xml
from mmr_dist.data.index import DatasetIndex
from mmr_dist.data.records import AnnotationRecord, BoxAnnotation, parse_number

_COORDINATES = ("left", "top", "width", "height")


def read_dlib(index: DatasetIndex, file: FileInfo) -> list[AnnotationRecord]:
    images = list(parse_xml(file).iter("image"))
    if not all(image.get("file") for image in images):
        raise InputError(f"{file.uri} has an <image> with no file attribute. Add it.")
    return [
        build_record(index, file, image.attrib["file"], partial(_parse_image, image), ignores_exif=True)
        for image in images
    ]


def _parse_image(image: Element) -> ImageAnnotation:
    boxes = tuple(
        BoxAnnotation(
            Rect(*(parse_number(name, box.get(name, "")) for name in _COORDINATES)),
            get_element_text(box, "label"),
            {name: value for name, value in box.items() if name not in _COORDINATES}
            | {child.tag: "" for child in box if child.tag != "label"},
        )
        for box in image.findall("box")
    )
    return ImageAnnotation("", boxes, parse_frame(image.get("width"), image.get("height")))
