"""A CSV with one labelled image or one box per row. `image_table` has the column rules."""

import re
from collections.abc import Sequence
from dataclasses import replace

from mmr_dist.core.errors import InputError
from mmr_dist.data import files
from mmr_dist.data.files import FileInfo
from mmr_dist.data.image_table import ImageTable
from mmr_dist.data.index import DatasetIndex, get_stem
from mmr_dist.data.records import AnnotationRecord, NoLabelsError, format_invalid_reason
from mmr_dist.data.split_names import SplitName, parse_split_name
from mmr_dist.data.table import AmbiguousNumberError, MissingColumnsError, TableRow, get_column_key

_SUBMISSION_TEMPLATE = re.compile(r"(sample|example)submission.*|submission(sample|example|format|template)")
_SLICE_ROLES = ("group", "make", "plate", "registration", "expect", "track_id")  # kept for `evaluate --by`


def read_tables(index: DatasetIndex, listing: Sequence[FileInfo]) -> list[AnnotationRecord]:
    """Read the tables of a directory. One that names images must be readable, and any other is left out."""
    records = []
    for file in listing:
        name = index.get_name(file)
        if _SUBMISSION_TEMPLATE.fullmatch(get_column_key(get_stem(file.uri))):
            index.add_note(f"{name} is left out, as it is a competition's submission template.")
        elif files.read_annotation(file).startswith(b"SourceFile,"):
            index.add_note(f"{name} is left out, as it is exiftool's camera metadata.")
        else:
            try:
                records += read_csv(index, file)
            except NoLabelsError as error:
                index.unlabelled_error = error
                index.add_note(f"{name} is left out, as it has no label column. --column label=NAME names one.")
            except MissingColumnsError:
                text = files.read_text(file).lower()
                if any(suffix in text for suffix in files.IMAGE_SUFFIXES):
                    raise
                index.add_note(f"{name} names no images, and is left out.")
    return records


def read_csv(index: DatasetIndex, file: FileInfo) -> list[AnnotationRecord]:
    table = ImageTable(file, index)
    if "region_shape_attributes" in table.table.header:
        raise InputError(f"{file.uri} is VIA's CSV, which is not read. Export the annotations as COCO.")
    use_plates = bool(table.plate_form and (index.prefer_plates or not table.box_form))
    form = table.plate_form if use_plates else table.box_form
    if form is None:
        table.reject_unassigned_boxes()
    if form is None and not table.has_labels:
        raise NoLabelsError(
            f"{file.uri} has no column of labels or boxes. It has: {', '.join(table.table.header)[:200]}. "
            "Name the column of labels with --column label=NAME."
        )
    if use_plates:
        index.add_note("The boxes are number plates, which implies boxes=plates.")
    if form and len(form) == 1 and not get_column_key(table.columns[form[0]]).endswith("xyxy"):
        index.add_note(f"The column {table.columns[form[0]]!r} is read as x, y, width, height.")
    if table.plate_text_role and any(map(table.get_plate_text, table.table.rows)):
        index.add_note(f"Rows with the same plate text in {table.columns[table.plate_text_role]!r} are one group.")
    records = [_parse_row(index, file, table, row, form) for row in table.table.rows]
    if form is None:
        return records
    # A blank box marks a background image, unless the row describes an object whose box is missing.
    box_labels = {box.label for record in records for box in record.boxes} - {""}
    for position, (row, record) in enumerate(zip(table.table.rows, records, strict=True)):
        label = table.get_label(row)
        if not record.boxes and not record.skip_reason and (use_plates or label in box_labels):
            reason = f"has no {'plate ' * use_plates}box in {index.get_name(file)}, line {row.line}"
            records[position] = replace(record, skip_reason=reason, is_unlabelled=True)
    return [replace(record, has_plate_boxes=True) for record in records] if use_plates else records


def _parse_row(
    index: DatasetIndex, file: FileInfo, table: ImageTable, row: TableRow, form: Sequence[str] | None
) -> AnnotationRecord:
    name, label, location = row.cells["image"], table.get_label(row), f"{index.get_name(file)}, line {row.line}"
    if label and label.startswith(("[{", '{"')):
        raise InputError(f"{file.uri}, line {row.line} has JSON where a label should be. Export the labels as COCO.")
    record = AnnotationRecord(
        name or location,
        index.find_image(name, file),
        "boxes" if form else "classes",
        file,
        groups=table.get_groups(row),
        columns={**row.others, **{table.columns[role]: row.cells[role] for role in _SLICE_ROLES if role in row.cells}},
        split=None if row.error else _parse_split(table, row),
    )
    if not name:
        return replace(record, skip_reason="names no image")
    try:
        if row.error:
            raise InputError(row.error)
        if form:
            box = table.parse_box(row, form)
            return replace(record, boxes=(box,), frame=table.parse_frame(row, form, box.rect)) if box else record
    except AmbiguousNumberError:
        raise
    except InputError as error:
        return replace(record, skip_reason=format_invalid_reason(location, error))
    if not label:
        return replace(record, skip_reason=f"has no label in {location}", is_unlabelled=True)
    return replace(record, label=label, make=table.get_text(row, "make"))


def _parse_split(table: ImageTable, row: TableRow) -> SplitName | None:
    cell = table.get_text(row, "split")
    if cell and not parse_split_name(cell):
        raise InputError(
            f"{table.table.format_location(row)}: {table.columns['split']} is {cell!r}. "
            "Write train, val or test, or rename the column."
        )
    return parse_split_name(cell) if cell else None
