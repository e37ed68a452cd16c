"""The intermediate form that every annotation format is parsed into."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Layout
from mmr_dist.data.files import FileInfo
from mmr_dist.data.split_names import SplitName

NORMALIZED_FRAME = (1.0, 1.0)  # the frame of boxes whose coordinates are fractions of the upright image
MAX_NORMALIZED_COORDINATE = 2.0  # a box may extend beyond the image, but larger values are pixels

_EMPTY: Mapping[str, str] = MappingProxyType({})


class InvalidAnnotationError(InputError):
    """One image's annotation is invalid. The image is skipped, and the rest of the data set is read."""


class NoLabelsError(InputError):
    """The input lists images but has no labels to train or test on."""


@dataclass(frozen=True, slots=True)
class BoxAnnotation:
    rect: Rect  # in the coordinates of the record's frame, before any rotation
    label: str  # empty if the annotation has none
    attributes: Mapping[str, str] = _EMPTY  # interpreted by `box_attributes`


@dataclass(frozen=True, slots=True)
class AnnotationRecord:
    name: str  # the image reference, as written in the annotation
    file: FileInfo | None  # None if the image was not found
    layout: Layout
    origin: FileInfo | None = None  # the annotation file
    label: str | None = None
    make: str | None = None
    boxes: tuple[BoxAnnotation, ...] = ()
    frame: tuple[float, float] | None = None  # the width and height of the image that the boxes were drawn on
    ignores_exif: bool = False  # the labelling tool shows images without their EXIF rotation
    has_plate_boxes: bool = False
    crop: Literal["positive", "negative"] | None = None
    groups: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    split: SplitName | None = None  # if the annotation itself states one
    skip_reason: str | None = None
    is_unlabelled: bool = False  # skipped for lack of a label, which does not count towards the skip limit


def format_invalid_reason(location: str, error: Exception) -> str:
    """Return the skip reason of an image whose annotation at `location` raised `error`."""
    return f"has an invalid annotation in {location}: {str(error).removesuffix('.')}"


def parse_number(name: str, value: object) -> float:
    """Parse the field `name`, which may have a decimal comma."""
    try:
        return float(str(value).replace(",", "."))
    except ValueError:
        raise InvalidAnnotationError(f"{name} is {str(value)[:40]!r}, which is not a number") from None


def compute_bounding_rect(coordinates: Iterable[object]) -> Rect:
    """Return the bounding box of the points x1, y1, x2, y2, ..."""
    values = [parse_number("a coordinate", value) for value in coordinates]
    if len(values) < 4 or len(values) % 2 or any(value != value for value in values):
        raise InvalidAnnotationError(f"a shape needs two or more x, y points, and has {len(values)} coordinates")
    xs, ys = values[::2], values[1::2]
    return Rect(min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
