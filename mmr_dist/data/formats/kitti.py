"""KITTI's object labels: one text file per image, with 15 or 16 fields per line."""

from collections.abc import Sequence

from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.formats.documents import ImageAnnotation, read_per_image_files
from mmr_dist.data.index import DatasetIndex
from mmr_dist.data.records import AnnotationRecord, BoxAnnotation, InvalidAnnotationError, compute_bounding_rect


def read_kitti(index: DatasetIndex, listing: Sequence[FileInfo]) -> list[AnnotationRecord]:
    return read_per_image_files(index, listing, _parse_file)


def _parse_file(file: FileInfo) -> ImageAnnotation:
    boxes = []
    for fields in filter(None, map(str.split, files.read_text(file).splitlines())):
        if len(fields) not in (15, 16):
            raise InvalidAnnotationError(f"a KITTI line has 15 or 16 fields, not {len(fields)}")
        boxes.append(BoxAnnotation(compute_bounding_rect(fields[4:8]), fields[0], {"3D pose": ""}))
    return ImageAnnotation("", tuple(boxes))
