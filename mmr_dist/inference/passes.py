"""The units of batch inference: the rows of a log or the images of directories, alone or grouped by `--fuse`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mmr_dist.bundle.loaded import Bundle
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import get_kind
from mmr_dist.core.results import Rect
from mmr_dist.data import files
from mmr_dist.data.log import ImageLog, LogRow, read_log

_LOG_SUFFIXES = (".csv", ".tsv")


class FrameGroup(NamedTuple):
    rows: tuple[LogRow, ...]
    name: str | None = None  # the value that the rows share, with --fuse

    def to_json(self) -> dict[str, Any]:
        return {} if self.name is None else {"group": self.name, "images": [row.image for row in self.rows]}


def find_log(paths: Sequence[str], columns: Mapping[str, str], bundle: Bundle) -> ImageLog | None:
    """Read `paths` as a log, or return None if they are images and directories."""
    if not any(path.lower().endswith(_LOG_SUFFIXES) for path in paths):
        return None
    if len(paths) > 1:
        raise InputError(f"A log must be the only input, and {len(paths)} paths were given. Run once for each log.")
    log = read_log(paths[0], columns, bundle.needs_plate)
    require_plate_columns(log, bundle)
    if get_kind(bundle.kind).accepts_plates:
        return log
    return replace(log, rows=tuple(replace(row, plate=None) for row in log.rows))


def require_plate_columns(log: ImageLog, bundle: Bundle) -> None:
    if bundle.needs_plate and not log.has_plates:
        raise InputError(
            f"{bundle.reference} was trained on plate boxes and has no detector, and {log.uri} has no plate boxes. "
            "Add the column plate_box, or plate_x, plate_y, plate_width and plate_height."
        )


def create_row(image: str, claim: str = "", plate: Rect | None = None, error: str | None = None) -> LogRow:
    """Return the row of an image that was given outside a log."""
    return LogRow(
        line=0,
        cells=(image,),
        image=image,
        uri=image,
        claim=claim,
        plate=plate,
        error=error,
        label=None,
        make=None,
        model=None,
        plate_text=None,
        group=None,
    )


def list_image_rows(path: str, plate: Rect | None = None) -> list[LogRow]:
    """Return a row for each image at or below `path`, or one row with the error."""
    try:
        return [create_row(image, plate=plate) for image in files.find_images(path)]
    except InputError as error:
        return [create_row(path, error=str(error))]


def group_rows(log: ImageLog, column: str | None) -> list[FrameGroup]:
    """Group the rows that share a value of `column`, in order of first occurrence. A blank value joins no group."""
    if column is None:
        return [FrameGroup((row,)) for row in log.rows]
    groups: dict[str | int, list[LogRow]] = {}
    for index, (row, key) in enumerate(zip(log.rows, log.get_column_keys(column), strict=True)):
        groups.setdefault(index if key is None else key, []).append(row)
    return [FrameGroup(tuple(rows), key if isinstance(key, str) else "") for key, rows in groups.items()]
