"""mmr check"""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

import typer
lazy from rich.console import Console
lazy from rich.progress import Progress

from mmr_dist.cli.common import (
    ColumnsOption,
    JsonOption,
    parse_key_value_pairs,
    print_json,
    print_listings,
    print_output,
    print_table,
)
lazy from mmr_dist.data.dataset import Dataset
lazy from mmr_dist.data.inspection import (
    DatasetReport,
    DecodedDataset,
    SizeSummary,
    inspect_dataset,
    list_leaked_images,
)
lazy from mmr_dist.data.names.label_map import align_labels, normalize_labels, write_label_map
lazy from mmr_dist.data.reading import read_dataset, read_test_split
lazy from mmr_dist.data.skipping import require_usable_images

_LAYOUT_DESCRIPTIONS = {
    "classes": "with a label each",
    "boxes": "with boxes",
    "crops": "as crops",
    "images": "with no labels",
}
_MAX_NAMES_PER_LINE = 3


def check(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A directory or an annotation file.")],
    test: Annotated[
        str | None,
        typer.Option("--test", metavar="DATA", help="Test data to compare with. Default: DATA's test split, if any."),
    ] = None,
    column: ColumnsOption = None,
    export_label_map: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Write the class that each label is trained as.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Inspect a data set: counts, box sizes, skipped files, duplicates and leakage into the test data."""
    columns = parse_key_value_pairs(column, "--column")
    dataset = read_dataset(data, columns=columns)
    test_dataset = read_dataset(test, split="test", columns=columns) if test else read_test_split(dataset, columns)
    if export_label_map is not None:
        write_label_map(export_label_map, dataset)
    training = _decode_dataset(normalize_labels(dataset))
    reports = {"training": inspect_dataset(training)}
    leakage, new_labels = [], []
    if test_dataset:
        decoded_test = _decode_dataset(align_labels(test_dataset, reports["training"].labels))
        reports["test"] = inspect_dataset(decoded_test)
        leakage = list_leaked_images(training, decoded_test)
        if dataset.layout != "crops":
            new_labels = sorted(set(reports["test"].labels) - set(reports["training"].labels))

    if as_json:
        result: dict[str, Any] = {split: asdict(report) for split, report in reports.items()}
        print_json({"test": None, **result, "overlap": list(map(asdict, leakage)), "labels_only_in_test": new_labels})
    else:
        for split, report in reports.items():
            _print_report(split, report)
        if test_dataset:
            lines = [f"{leaked.test} and training's {leaked.training}: {leaked.reason}" for leaked in leakage]
            print_listings({"Data leakage: test images that occur in training": lines})
            _print_nonempty_listings({"Labels that only the test data has": new_labels})
    for report in reports.values():
        require_usable_images(report.source, report.images, report.skipped)


def _decode_dataset(dataset: Dataset) -> DecodedDataset:
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Reading images", total=len(dataset.samples))
        return DecodedDataset(dataset, lambda: progress.advance(task))


def _print_report(split: str, report: DatasetReport) -> None:
    print_output(f"{split.capitalize()} data: {report.source}")
    print_output(f"{report.images:,} images {_LAYOUT_DESCRIPTIONS[report.layout]}, in {report.groups:,} groups")
    if report.image_sizes:
        print_output("Image sizes: smallest {}, median {}, largest {}".format(*_format_sizes(report.image_sizes)))
    if report.layout == "boxes":
        print_output(f"Images with no box: {report.images_without_boxes:,}. Ignored boxes: {report.ignored_boxes:,}.")
    for note in report.notes:
        print_output(note)
    if report.labels:
        header = ["label", "images", "groups", "boxes", "smallest box", "median box", "largest box"]
        rows = [
            [name, f"{label.images:,}", f"{label.groups:,}", f"{label.boxes:,}", *_format_sizes(label.box_sizes)]
            for name, label in report.labels.items()
        ]
        print_output("")
        print_table([row if report.layout == "boxes" else row[:3] for row in (header, *rows)])
    print_output("")
    print_listings(
        {
            "Skipped files": [f"{skipped.name} {skipped.reason}" for skipped in report.skipped],
            "Sets of duplicates": list(map(_format_names, report.duplicates)),
            "Sets of near-duplicates": list(map(_format_names, report.near_duplicates)),
        }
    )
    _print_nonempty_listings(
        {
            "One image under two labels": list(map(_format_names, report.under_two_labels)),
            "Images with a box mostly outside them": report.boxes_outside_the_image,
            "Labels in a single group, too few to validate on": report.labels_in_one_group
            if split == "training"
            else [],
        }
    )
    print_output("")


def _print_nonempty_listings(listings: dict[str, list[str]]) -> None:
    print_listings({title: lines for title, lines in listings.items() if lines})


def _format_sizes(sizes: SizeSummary | None) -> list[str]:
    return [f"{width:.0f} x {height:.0f}" for width, height in asdict(sizes).values()] if sizes else []


def _format_names(names: Sequence[str]) -> str:
    remaining_count = len(names) - _MAX_NAMES_PER_LINE
    return ", ".join(names[:_MAX_NAMES_PER_LINE]) + (f" and {remaining_count:,} more" if remaining_count > 0 else "")
