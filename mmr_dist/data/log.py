"""Reads a CSV of images row by row, for prediction, verification and review. Labels are optional."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data import files
from mmr_dist.data.box_attributes import apply_attributes
from mmr_dist.data.coordinates import convert_to_pixels
from mmr_dist.data.image_table import ImageTable
from mmr_dist.data.index import DatasetIndex, describe_missing_image
from mmr_dist.data.labels import get_group_key
from mmr_dist.data.records import AnnotationRecord
from mmr_dist.data.samples import unlink_ambiguous_references
from mmr_dist.data.table import TableRow, get_column_key, is_blank


@dataclass(frozen=True, slots=True)
class LogRow:
    line: int
    cells: tuple[str, ...]  # aligned with `ImageLog.header`
    image: str  # as written in the log
    uri: str | None  # None if the image was not found
    label: str | None
    make: str | None
    model: str | None
    claim: str  # the name to verify; empty if the row has none
    plate: Rect | None  # pixels of the upright image
    plate_text: str | None
    group: str | None
    error: str | None  # why the row cannot be processed


@dataclass(frozen=True)
class ImageLog:
    uri: str
    header: tuple[str, ...]
    rows: tuple[LogRow, ...]  # in file order
    notes: tuple[str, ...]
    has_claims: bool
    has_plates: bool
    plate_text_column: str | None

    def get_column_keys(self, name: str) -> list[str | None]:
        """Return each row's value in the column `name`, normalized like a `group`. Blank cells give None."""
        keys = [get_column_key(column) for column in self.header]
        if get_column_key(name) not in keys:
            raise InputError(f"{self.uri} has no column '{name}'. It has: {', '.join(self.header)[:200]}.")
        position = keys.index(get_column_key(name))
        is_plate_text = self.header[position] == self.plate_text_column
        values = [(row.plate_text or "") if is_plate_text else row.cells[position] for row in self.rows]
        return [None if is_blank(value) else get_group_key(value) for value in values]


def read_log(
    location: files.Location, columns: Mapping[str, str] | None = None, boxes_are_plates: bool = False
) -> ImageLog:
    """Read every row, by the same column rules as `read_dataset`. An invalid row has an `error` and is kept.

    With `boxes_are_plates`, the ordinary box columns give the plate if the log has no plate columns.
    """
    file = files.stat_file(files.resolve_uri(location))
    if file is None:
        raise InputError(f"There is no file {location}. Check the path.")
    index = DatasetIndex(posixpath.dirname(file.uri), columns)
    table = ImageTable(file, index)
    rows = table.table.rows
    if not rows:
        raise InputError(f"{location} has no row below its header. Add one for each image.")
    form = table.plate_form or (table.box_form if boxes_are_plates else None)
    if form is None:
        table.reject_unassigned_boxes("plate")
    records = unlink_ambiguous_references([_parse_record(index, file, table, row, form) for row in rows])
    records = convert_to_pixels(records, index)
    return ImageLog(
        file.uri,
        table.table.header,
        tuple(_build_row(table, row, record) for row, record in zip(rows, records, strict=True)),
        tuple(index.notes),
        has_claims=table.has_labels or "registration" in table.columns,
        has_plates=form is not None,
        plate_text_column=table.columns.get(table.plate_text_role or ""),
    )


def _parse_record(
    index: DatasetIndex, file: files.FileInfo, table: ImageTable, row: TableRow, form: Sequence[str] | None
) -> AnnotationRecord:
    record = AnnotationRecord(row.cells["image"], None, "boxes", file, skip_reason=row.error)
    try:
        record = replace(record, file=index.find_image(record.name, file))
        if form and (box := table.parse_box(row, form)):
            return replace(record, boxes=(box,), frame=table.parse_frame(row, form, box.rect))
    except InputError as error:
        return replace(record, skip_reason=str(error))
    return record


def _build_row(table: ImageTable, row: TableRow, record: AnnotationRecord) -> LogRow:
    label, make = table.get_label(row), table.get_text(row, "make")
    plate, error = None, record.skip_reason
    if not error and record.file is None:
        error = f"there is no image '{record.name}': it {describe_missing_image(record.name)} from the CSV's directory"
    elif not error and record.boxes:
        try:
            plate = _get_plate(record)
        except InputError as invalid:
            error = str(invalid)
    return LogRow(
        line=row.line,
        cells=row.values,
        image=record.name,
        uri=record.file.uri if record.file else None,
        label=label,
        make=make,
        model=table.get_text(row, "model"),
        claim=table.get_text(row, "expect") or label or make or table.get_text(row, "registration") or "",
        plate=plate,
        plate_text=table.get_plate_text(row),
        group=next(iter(table.get_groups(row)), None),
        error=error and f"Line {row.line}: {error.removesuffix('.')}.",
    )


def _get_plate(record: AnnotationRecord) -> Rect:
    rect = apply_attributes(record.boxes[0]).rect
    if min(rect.width, rect.height) < 1:
        raise InputError(f"the plate box is {rect.width:g} x {rect.height:g}, less than a pixel wide or high")
    return rect
