"""The column rules for a CSV of images, shared by training, evaluation, prediction and verification."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data.box_attributes import (
    FLAG_VALUES,
    IGNORE_NAMES,
    MAKE_NAMES,
    MODEL_NAMES,
    ROTATION_NAMES,
    TRACK_NAMES,
)
from mmr_dist.data.files import FileInfo
from mmr_dist.data.index import DatasetIndex
from mmr_dist.data.labels import join_make_model
from mmr_dist.data.records import BoxAnnotation, InvalidAnnotationError, compute_bounding_rect
from mmr_dist.data.table import IMAGE_COLUMN_NAMES, TableRow, get_column_key, is_blank, read_table

_COORDINATE_NAMES = {
    "x": ("x", "xmin", "left", "x1", "x0", "min_x", "xtl", "start_x", "top_left_x"),
    "y": ("y", "ymin", "top", "y1", "y0", "min_y", "ytl", "start_y", "top_left_y"),
    "xmax": ("xmax", "right", "x2", "max_x", "xbr", "end_x", "bottom_right_x"),
    "ymax": ("ymax", "bottom", "y2", "max_y", "ybr", "end_y", "bottom_right_y"),
    "cx": ("cx", "xc", "x_center", "x_centre", "center_x", "centre_x"),
    "cy": ("cy", "yc", "y_center", "y_centre", "center_y", "centre_y"),
    "width": ("w", "width"),
    "height": ("h", "height"),
    # The remaining corners of a quadrilateral, numbered from 1 or from 0.
    "x3": ("x3",),
    "y3": ("y3",),
    "x4": ("x4", "x0"),
    "y4": ("y4", "y0"),
}
_PLATE_PREFIXES = ("plate", "plate_box", "plate_bbox", "license_plate", "licence_plate", "number_plate", "lp")


def _prefix_names(prefixes: Iterable[str], names: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{prefix}_{name}" for prefix in prefixes for name in names)


ROLES = {
    "image": IMAGE_COLUMN_NAMES,
    "label": (
        *("label", "class_name", "label_name", "category_name", "class", "category", "labels", "class_id"),
        *("category_id", "make_model"),
    ),
    "expect": ("expect", "expected", "expected_label", "claim", "registered_as"),
    "model": ("expected_model", *MODEL_NAMES, "registered_model"),
    "make": ("expected_make", *MAKE_NAMES, "registered_make"),
    "registration": ("registration",),
    **{role: _prefix_names(("bbox", "box", ""), names) for role, names in _COORDINATE_NAMES.items()},
    "box": ("bbox", "box", "bounding_box", "bbox_xywh", "bbox_xyxy", "box_xywh", "box_xyxy"),
    **{f"plate_{role}": _prefix_names(_PLATE_PREFIXES, names) for role, names in _COORDINATE_NAMES.items()},
    "plate_box": _prefix_names(_PLATE_PREFIXES, ("box", "bbox", "rect", "xywh", "xyxy")),
    "plate": (
        *_prefix_names(_PLATE_PREFIXES, ("text", "number", "no", "")),
        *("vrm", "vrn", "reg", "reg_no", "registration_number"),
    ),
    "image_width": ("image_width", "img_width", "img_w"),
    "image_height": ("image_height", "img_height", "img_h"),
    "ignore": IGNORE_NAMES,
    "rotation": ROTATION_NAMES,
    "track_id": TRACK_NAMES,
    "group": ("group", "group_id", "vehicle_id"),
    "split": ("split", "subset", "partition"),
}

_CORNERS, _ORIGIN_AND_SIZE = ("x", "y", "xmax", "ymax"), ("x", "y", "width", "height")
_BOX_FORMS = (
    (*_CORNERS, "x3", "y3", "x4", "y4"),
    _CORNERS,
    _ORIGIN_AND_SIZE,
    ("cx", "cy", "width", "height"),
    ("box",),
)
_UNUSED_BOX_FIELDS = frozenset({"angle", "theta", "confidence", "conf", "score", "keypoints"})
_BOX_TEXT = re.compile(r"(?=.*[,;]|(\D*+\d[\d.]*+\s){3})[\d\s.,;()\[\]-]++")  # as opposed to plate text
_NUMBER_LIST = re.compile(r"[\[( ]*+-?[\d.]++(([][(),; ]++-?[\d.]++){3}|([][(),; ]++-?[\d.]++){7})[\]) ]*+")
_MAX_INSPECTED_ROWS = 100
_PLATE_TEXT = re.compile(r"(?=\D*\d)[\w -]{4,11}")
_UNREAD_PLATES = frozenset({"", "unknown", "noread", "noplate", "notread", "unread", "unreadable"})


class ImageTable:
    """A parsed CSV, with accessors that interpret one row."""

    def __init__(self, file: FileInfo, index: DatasetIndex) -> None:
        self._index = index
        self.table = read_table(file, ROLES, ["image"], index.columns, keep_invalid_rows=True)
        if corner_columns := self._find_zero_based_corners():
            self.table = read_table(file, ROLES, ["image"], {**corner_columns, **index.columns}, keep_invalid_rows=True)
        self.columns = self.table.columns
        self.plate_form = self._find_box_form("plate_") or self._find_boxes_in_plate_column()
        self._is_label_a_category = "label" in self.columns and self._has_models_as_labels()
        if self._is_label_a_category:
            index.add_note(
                f"The labels are the models, not the column {self.columns['label']!r}. To override: --column label=NAME"
            )

    @cached_property
    def box_form(self) -> tuple[str, ...] | None:
        """The roles of the box columns. `plate_form` has those of the plate box columns."""
        return self._find_box_form("")

    @property
    def has_labels(self) -> bool:
        return bool({"label", "expect", "model", "make"} & set(self.columns) or self._one_hot_columns)

    def get_text(self, row: TableRow, role: str) -> str | None:
        cell = row.cells.get(role, "")
        return None if is_blank(cell) else cell

    def get_label(self, row: TableRow) -> str | None:
        if self._one_hot_columns:
            labels = [name for name in self._one_hot_columns if FLAG_VALUES.get(row.others[name])]
            return labels[0] if len(labels) == 1 else None
        if "label" in self.columns and not self._is_label_a_category:
            return self.get_text(row, "label")
        make, model = self.get_text(row, "make"), self.get_text(row, "model")
        if "model" in self.columns:
            return join_make_model(make, model) if make and model else model
        return self.get_text(row, "expect") or make

    def get_groups(self, row: TableRow) -> tuple[str, ...]:
        """Return the row's `group` value and its plate text."""
        # pandas writes an integer column that has a gap as 7.0, and without a gap as 7.
        group = (self.get_text(row, "group") or "").removesuffix(".0")
        return tuple(filter(None, (group, self.get_plate_text(row))))

    def get_plate_text(self, row: TableRow) -> str | None:
        text = self.get_text(row, self.plate_text_role or "") or ""
        return None if get_column_key(text) in _UNREAD_PLATES or _is_box_text(text) else re.sub("[-·]", "", text)

    @cached_property
    def plate_text_role(self) -> str | None:
        """`plate` may instead hold a flag, and `registration` a register's name for the model."""
        if "plate" in self.columns and self._compute_match_rate("plate", lambda text: text.lower() in FLAG_VALUES) < 1:
            return "plate"
        return "registration" if self._compute_match_rate("registration", _PLATE_TEXT.fullmatch) > 0.8 else None

    def parse_box(self, row: TableRow, form: Sequence[str]) -> BoxAnnotation | None:
        """Parse the box in the columns `form`. Returns None if they are blank."""
        if row.error:
            raise InvalidAnnotationError(row.error)
        if all(is_blank(row.cells[role]) or row.cells[role] in ("[]", "{}") for role in form):
            return None
        if form == ("plate",) and not _is_box_text(row.cells["plate"]):
            return None
        attributes = {name: row.others[name] for name in self._attribute_columns if name in row.others}
        attributes |= {
            role: row.cells[role] for role in ("make", "ignore", "rotation", "track_id") if role in row.cells
        }
        return BoxAnnotation(self._parse_rect(row, form), self.get_label(row) or "", attributes)

    def parse_frame(self, row: TableRow, form: Sequence[str], rect: Rect) -> tuple[float, float] | None:
        """Return the stated image size. Beside corners, `width` and `height` are that, unless they equal the box's."""
        is_implicit = "xmax" in form and "image_width" not in row.cells
        roles = ("width", "height") if is_implicit else ("image_width", "image_height")
        if not all(self.get_text(row, role) for role in roles):
            return None
        width, height = (self.table.parse_number(row, role) for role in roles)
        is_box_size = is_implicit and abs(width - rect.width) <= 1.5 and abs(height - rect.height) <= 1.5
        return None if is_box_size or min(width, height) <= 1 else (width, height)

    def reject_unassigned_boxes(self, keyword: str = "") -> None:
        """Raise InputError if columns that have no role, and `keyword` in their names, contain coordinates."""
        rows = self.table.rows[:_MAX_INSPECTED_ROWS]
        names = [name for row in rows[:1] for name in row.others if keyword in name.lower()]
        keys = {get_column_key(name): name for name in names}
        x_columns = [name for key, name in keys.items() if "x" in key and "y".join(key.rsplit("x", 1)) in keys]
        if len(x_columns) > 1 or (x_columns and "width" in self.columns):
            raise InputError(
                f"{self.table.uri} has coordinates in {', '.join(x_columns)}. Name each box column with --column "
                "ROLE=NAME, using the roles x, y, xmax and ymax, or plate_x, plate_y, plate_xmax and plate_ymax."
            )
        for name in names:
            cells = [row.others[name] for row in rows if not is_blank(row.others[name])]
            if cells and all(_NUMBER_LIST.fullmatch(cell) for cell in cells):
                raise InputError(
                    f"{self.table.uri} has coordinates in the column {name!r}. Read them with --column box={name} or "
                    f"--column plate_box={name}, or remove the column."
                )

    def _parse_rect(self, row: TableRow, form: Sequence[str]) -> Rect:
        if len(form) == 1:
            values = _parse_box_text(self.columns[form[0]], row.cells[form[0]])
        else:
            values = [self.table.parse_number(row, role) for role in form]
        if len(values) == 8:
            return compute_bounding_rect(values)
        x, y, third, fourth = values
        if form[-1].endswith("ymax") or get_column_key(self.columns[form[-1]]).endswith("xyxy"):
            return Rect(x, y, third - x, fourth - y)
        if form[0].endswith("cx"):
            return Rect(x - third / 2, y - fourth / 2, third, fourth)
        return Rect(x, y, third, fourth)

    def _find_box_form(self, prefix: str) -> tuple[str, ...] | None:
        forms = [tuple(prefix + role for role in form) for form in _BOX_FORMS]
        if form := next((form for form in forms if set(form) <= set(self.columns)), None):
            return form
        roles = [prefix + role for role in _COORDINATE_NAMES if prefix or role not in ("width", "height")]
        if partial := [self.columns[role] for role in roles if role in self.columns]:
            raise InputError(
                f"{self.table.uri} has the box columns {', '.join(partial)}, but a box needs {', '.join(forms[2])}, or "
                f"{', '.join(forms[1])}. Add the missing columns, or name them with --column ROLE=NAME."
            )
        return None

    def _find_boxes_in_plate_column(self) -> tuple[str, ...] | None:
        return ("plate",) if self._compute_match_rate("plate", _is_box_text) else None

    def _find_zero_based_corners(self) -> dict[str, str]:
        """In x0, y0, x1, y1, the column x1 is the right edge, whereas in x1, y1, x2, y2 it is the left edge."""
        keys = set(map(get_column_key, self.table.header))
        corners: dict[str, str] = {}
        for role_prefix, prefixes in (("", ("", "bbox", "box")), ("plate_", _PLATE_PREFIXES)):
            for prefix in prefixes:
                names = _prefix_names([prefix], ("x0", "y0", "x1", "y1"))
                if set(map(get_column_key, names)) <= keys and role_prefix + "xmax" not in self.table.columns:
                    corners |= {role_prefix + role: name for role, name in zip(_CORNERS, names, strict=True)}
        return corners

    def _has_models_as_labels(self) -> bool:
        """Beside make and model columns, a `class` or `category` column is the type of vehicle."""
        is_named_label = "label" in get_column_key(self.columns["label"])
        explicit = self._index.columns
        return "label" not in explicit and (
            "model" in explicit or ({"make", "model"} <= set(self.columns) and not is_named_label)
        )

    def _compute_match_rate(self, role: str, matches: Callable[[str], object]) -> float:
        cells = [text for row in self.table.rows if (text := self.get_text(row, role))]
        return sum(bool(matches(text)) for text in cells) / max(1, len(cells))

    @cached_property
    def _attribute_columns(self) -> list[str]:
        return [name for name in self.table.header if get_column_key(name) in _UNUSED_BOX_FIELDS.union(IGNORE_NAMES)]

    @cached_property
    def _one_hot_columns(self) -> list[str]:
        """The class columns of a table such as Roboflow's `_classes.csv`, which has a 0 or 1 column per class."""
        rows = self.table.rows
        if not rows or len(rows[0].others) < 2 or set(self.columns) - {"image", "group", "split"}:
            return []
        if not all(cell in ("0", "1", "0.0", "1.0") for row in rows for cell in row.others.values()):
            return []
        single_label_count = sum(sum(map(float, row.others.values())) == 1 for row in rows)
        return list(rows[0].others) if 2 * single_label_count > len(rows) else []


def _is_box_text(text: str) -> bool:
    return bool(_BOX_TEXT.fullmatch(text))


def _parse_box_text(column: str, text: str) -> list[float]:
    """Parse a box or four corners in one cell, such as `20,30,60,20`, `[20 30 60 20]` or `20,5; 30; 60; 20`."""
    content = re.sub(r"[][()]", " ", text)
    if content.count(";") == 3 and content.count(",") == 4:
        raise InvalidAnnotationError(
            f"{column} is {text[:60]!r}, which may be four decimals or four corners. Write X,Y,W,H"
        )
    numbers = content.replace(",", ".").split(";") if content.count(";") == 3 else re.split(r"[\s,;]+", content.strip())
    with suppress(ValueError):
        if len(numbers) in (4, 8):
            return list(map(float, numbers))
    raise InvalidAnnotationError(f"{column} is {text[:60]!r}. Write four numbers: X,Y,W,H")
