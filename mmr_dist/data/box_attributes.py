"""The meaning of a box's attributes, which is the same in every annotation format."""

import math
from collections.abc import Mapping

from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box
from mmr_dist.data.labels import join_make_model
from mmr_dist.data.records import BoxAnnotation, InvalidAnnotationError, parse_number
from mmr_dist.data.table import get_column_key, is_blank

MAKE_NAMES = ("make", "brand", "manufacturer", "vehicle_make", "car_make", "make_name")
MODEL_NAMES = ("model", "model_name", "vehicle_model", "car_model")
IGNORE_NAMES = ("ignore", "iscrowd", "difficult", "crowd", "dontcare", "isgroupof")
ROTATION_NAMES = ("rotation", "bbox_rotation", "box_rotation", "bbox_angle", "box_angle")
TRACK_NAMES = ("track_id", "track", "tracking_id")

_ROLES = {
    get_column_key(name): role
    for role, names in (
        ("make", MAKE_NAMES),
        ("model", MODEL_NAMES),
        ("ignore", IGNORE_NAMES),
        ("rotation", ROTATION_NAMES),
        ("track", TRACK_NAMES),
        ("bookkeeping", ("pose", "truncated", "occluded", "keyframe", "source", "z_order")),
    )
    for name in names
}
_IGNORED_LABELS = frozenset({"dontcare", "donotcare", "ignore", "ignored", "ignoreregion", "ignoredregions"})
FLAG_VALUES = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y", "t", "x"), True),
    **dict.fromkeys(("0", "0.0", "-1", "false", "no", "n", "f", "unspecified"), False),
}


def get_attribute(box: BoxAnnotation, role: str) -> str | None:
    return next(iter(_select_attributes(box.attributes, role).values()), None)


def list_unused_attributes(box: BoxAnnotation) -> list[str]:
    return [name for name in box.attributes if get_column_key(name) not in _ROLES]


def apply_attributes(box: BoxAnnotation, requires_model: bool = False) -> Box:
    """Apply the rotation, make, model and ignore flags of a `box` that is in pixels.

    With `requires_model`, the box's own label is only a category such as `car`, so it is unlabelled without a model.
    """
    make, model, rotation = (get_attribute(box, role) for role in ("make", "model", "rotation"))
    label = "" if requires_model else box.label
    if model:
        label = join_make_model(make, model) if make else model
    flags = [_parse_flag(name, value) for name, value in _select_attributes(box.attributes, "ignore").items()]
    rect = _rotate_rect(box.rect, parse_number("rotation", rotation)) if rotation else box.rect
    return Box(rect, label, make, any(flags) or get_column_key(box.label) in _IGNORED_LABELS)


def _select_attributes(attributes: Mapping[str, str], role: str) -> dict[str, str]:
    return {
        name: value.strip()
        for name, value in attributes.items()
        if _ROLES.get(get_column_key(name)) == role and not is_blank(value.strip())
    }


def _parse_flag(name: str, value: str) -> bool:
    if value.lower() not in FLAG_VALUES:
        raise InvalidAnnotationError(f"{name} is {value[:40]!r}. Write 1 or 0")
    return FLAG_VALUES[value.lower()]


def _rotate_rect(rect: Rect, degrees: float) -> Rect:
    """Return the bounding box of `rect` rotated about its centre."""
    if not math.isfinite(degrees):
        raise InvalidAnnotationError(f"rotation is {degrees}, which is not an angle")
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = rect.width * cos + rect.height * sin, rect.width * sin + rect.height * cos
    return Rect(rect.x + (rect.width - width) / 2, rect.y + (rect.height - height) / 2, width, height)
