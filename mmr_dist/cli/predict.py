"""`mmr predict`."""

import sys
from contextlib import closing
from typing import Annotated, Any

import typer

from mmr_dist.cli.common import (
    BundleArgument,
    ColumnsOption,
    CsvOption,
    FuseOption,
    HomeOption,
    InferenceWorkersOption,
    InputPathsArgument,
    parse_key_value_pairs,
    print_diagnostic,
    print_json,
    print_output,
    report_progress,
)
from mmr_dist.core.errors import InputError
lazy from mmr_dist.bundle.loaded import parse_plate
lazy from mmr_dist.bundle.references import resolve_bundle
lazy from mmr_dist.core.kinds import get_kind
lazy from mmr_dist.inference.batch import (
    RESULT_COLUMNS,
    FilePredictor,
    create_tasks,
    format_result_cells,
    list_path_tasks,
)
lazy from mmr_dist.inference.cpu import count_usable_cores
lazy from mmr_dist.inference.passes import find_log, group_rows
lazy from mmr_dist.inference.process_pool import map_in_processes
lazy from mmr_dist.inference.result_table import ResultTable


def predict(
    bundle: BundleArgument,
    paths: InputPathsArgument,
    min_score: Annotated[
        float | None, typer.Option(metavar="S", help="From 0 to 1, in place of the bundle's own threshold.")
    ] = None,
    min_size: Annotated[int | None, typer.Option(metavar="PX", help="The smallest object to look for.")] = None,
    plate: Annotated[
        str | None, typer.Option(metavar="X,Y,W,H", help="A number plate's box: name that car, with no search.")
    ] = None,
    draw: Annotated[str | None, typer.Option(metavar="DIR", help="Save the images there with their boxes.")] = None,
    fuse: FuseOption = None,
    csv: CsvOption = None,
    columns: ColumnsOption = None,
    workers: InferenceWorkersOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each result.")] = False,
    home: HomeOption = None,
) -> None:
    """Find and name what is in images."""
    loaded = resolve_bundle(bundle, home).load()
    log = find_log(paths, parse_key_value_pairs(columns, "--column"), loaded)
    if log is None and (fuse is not None or columns):
        raise InputError("--fuse and --column name a log's columns. Give a LOG.csv in place of the images.")
    if log and plate is not None:
        raise InputError("A log gives each row's plate in its own columns. Leave --plate out.")
    if fuse is not None and get_kind(loaded.kind).is_detection:
        raise InputError(f"--fuse combines the classes of a pass's frames, and {loaded.reference} is a detector.")
    predictor = FilePredictor(loaded, min_score, min_size)
    predictor.check_options(any(row.plate for row in log.rows) if log else plate is not None)
    table = None if csv is None else ResultTable(csv, paths, log.header if log else ["image"], RESULT_COLUMNS)
    if log:
        tasks = create_tasks([(group, "") for group in group_rows(log, fuse)], draw)
    else:
        tasks = list_path_tasks(paths, parse_plate(plate), draw)

    failure_count = 0
    with closing(map_in_processes(predictor.predict_task, tasks, workers or count_usable_cores())) as results:
        # On a terminal the results themselves show progress.
        progress = report_progress(results, len(tasks), table is not None or not sys.stdout.isatty())
        for task, result in zip(tasks, progress, strict=True):
            failure_count += "error" in result
            if table:
                for cells in format_result_cells(result, loaded.kind):
                    table.add_result(task.group.rows, cells)
            if as_json:
                print_json(result)
            elif "error" in result:
                print_diagnostic(f"Error: {result['error']}")
            elif not table:
                for line in _format_result(result):
                    print_output(line)
    if table:
        table.write()
    if not as_json and len(tasks) > 1:
        failures = f"; {failure_count:,} failed" if failure_count else ""
        unit = "images" if fuse is None else "groups"
        print_diagnostic(
            f"{loaded.reference} answered {len(tasks) - failure_count:,} of {len(tasks):,} {unit}{failures}."
        )
    if table and not as_json:
        print_diagnostic(f"Results: {csv}")
    if draw and failure_count < len(tasks) and not as_json:
        print_diagnostic(f"The drawings are in {draw}.")
    if failure_count:
        raise typer.Exit(2)


def _format_result(result: dict[str, Any]) -> list[str]:
    lines = [_format_prediction(prediction) for prediction in result["objects"]] or [_format_empty_result(result)]
    if len(lines) == 1:
        return [f"{result['image']}: {lines[0]}"]
    return [f"{result['image']}: {len(lines)} objects", *(f"  {line}" for line in lines)]


def _format_empty_result(result: dict[str, Any]) -> str:
    if "searched_widths" not in result:
        return "nothing found"
    low, high = result["searched_widths"]
    if low > high:
        return f"nothing found: the image is too small for objects {low} px wide (--min-size changes that)"
    return f"nothing found from {low} to {high} px wide (--min-size changes that)"


def _format_prediction(prediction: dict[str, Any]) -> str:
    words = [prediction["label"] or "unknown", f"{prediction['score']:.2f}"]
    if prediction["label"] is None:
        hints = [f"make {prediction['make']}"] if prediction.get("make") else []
        hints += [f"nearest {nearest['label']}" for nearest in prediction.get("ranking", [])[:1]]
        words.append(f"({', '.join(hints)})")
    if "ranking" not in prediction or "make" in prediction:  # a classifier's box is only the image
        words.append("at " + ",".join(str(round(coordinate)) for coordinate in prediction["box"]))
    return " ".join(words)
