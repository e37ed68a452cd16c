"""The file of `mmr review --csv`: training data whose label cells are still blank."""

import os
from collections.abc import Sequence

from mmr_dist.core.outputs import write_output
from mmr_dist.core.spreadsheet import encode_csv
from mmr_dist.data import files
from mmr_dist.review.ranking import ReviewItem

_COORDINATES = ("x", "y", "width", "height")


def write_worksheet(path: str, items: Sequence[ReviewItem], has_boxes: bool, has_plates: bool) -> None:
    """Write a row for each item, with the plate's box if `has_plates`, or else the predicted box if `has_boxes`."""
    box_columns = [f"plate_{name}" for name in _COORDINATES] if has_plates else _COORDINATES if has_boxes else ()
    has_groups = any(item.candidate.row.group for item in items)
    header = [
        "image",
        "label",
        "make",
        "cluster",
        "suggestion",
        "suggestion_score",
        *box_columns,
        *["group"] * has_groups,
    ]
    directory = os.path.dirname(files.resolve_uri(path))
    rows = []
    for (row, prediction, _), cluster in items:
        uri = files.resolve_uri(row.uri or "")
        image = f".{uri.removeprefix(directory)}" if uri.startswith(f"{directory}/") else uri
        rect = row.plate if has_plates else prediction.box if has_boxes else None
        box = [round(value) for value in rect] if rect else [""] * len(box_columns)
        rows.append(
            [image, "", "", cluster, prediction.label, f"{prediction.score:.2f}", *box, *[row.group] * has_groups]
        )
    write_output(path, encode_csv([header, *rows]))
