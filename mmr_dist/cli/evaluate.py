"""`mmr evaluate`."""

from enum import StrEnum
from typing import Annotated

import typer

from mmr_dist.cli.common import (
    BundleArgument,
    ColumnsOption,
    FuseOption,
    HomeOption,
    JsonOption,
    parse_key_value_pairs,
    print_json,
    print_listings,
    print_output,
    print_table,
)
from mmr_dist.core.errors import InputError
lazy from mmr_dist.bundle.references import resolve_bundle
lazy from mmr_dist.cli.progress import show_progress
lazy from mmr_dist.data.reading import has_plate_setting, read_dataset
lazy from mmr_dist.evaluation.evaluator import Evaluator, LocalExecutor
lazy from mmr_dist.evaluation.formatting import format_count, format_metrics
lazy from mmr_dist.evaluation.predictions import EvaluationOptions
lazy from mmr_dist.evaluation.result import EvaluationResult
lazy from mmr_dist.evaluation.slices import find_slice_column
lazy from mmr_dist.evaluation.verification import format_verification_rates
lazy from mmr_dist.inference.cpu import count_usable_cores
lazy from mmr_dist.inference.process_pool import map_in_processes
lazy from mmr_dist.report import pages, saving
lazy from mmr_dist.report.tables import build_class_table, build_slice_table

_MAX_PRINTED_CLASSES = 30


class BoxType(StrEnum):
    fronts = "fronts"
    plates = "plates"


def evaluate(
    bundle: BundleArgument,
    data: Annotated[str, typer.Argument(metavar="DATA", help="A labelled folder or an annotation file.")],
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also measure each value of this CSV column. May be repeated."),
    ] = None,
    fuse: FuseOption = None,
    against: Annotated[
        str | None, typer.Option(metavar="BUNDLE", help="Also measure this bundle, and show the change from it.")
    ] = None,
    min_size: Annotated[
        int | None, typer.Option(min=1, max=100_000, metavar="PX", help="The smallest object to look for.")
    ] = None,
    boxes: Annotated[BoxType | None, typer.Option(help="What the boxes mark. Default: as in training.")] = None,
    report: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Where to write the HTML report. Default: MMR_HOME/reports/NAME/."),
    ] = None,
    no_report: Annotated[bool, typer.Option("--no-report", help="Write no HTML report.")] = False,
    columns: ColumnsOption = None,
    workers: Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: one for each core.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a bundle on labelled data, and write an HTML report."""
    if report is not None and no_report:
        raise InputError("--report and --no-report contradict each other. Give one of them.")
    stored, baseline_bundle = resolve_bundle(bundle, home), resolve_bundle(against, home) if against else None
    if baseline_bundle and baseline_bundle.manifest.kind != stored.manifest.kind:
        raise InputError(
            f"{stored.reference} is a {stored.manifest.kind} bundle and {baseline_bundle.reference} a "
            f"{baseline_bundle.manifest.kind} one. Give --against a bundle of the same kind."
        )
    prefer_plates = boxes == "plates" if boxes else has_plate_setting(stored.manifest.settings)
    dataset = read_dataset(
        data, split="test", columns=parse_key_value_pairs(columns, "--column"), prefer_plates=prefer_plates
    )
    slices = [find_slice_column(dataset, column) for column in by or ()]
    options = EvaluationOptions.from_arguments(min_size, boxes)
    report_uri = None
    if not no_report:  # fail on a missing library or an invalid path before predicting
        arguments = (dataset.source, stored.uri, baseline_bundle and baseline_bundle.uri, slices, fuse, options)
        report_uri = saving.resolve_report_uri(report, home, stored.manifest, dataset.source, arguments)

    executor = LocalExecutor(
        lambda function, samples: map_in_processes(function, samples, workers or count_usable_cores())
    )
    evaluator = Evaluator(executor, dataset, stored.manifest.settings.get("label"), options)
    with show_progress():
        result = evaluator.evaluate(stored, stored.load().model, slices, fuse)
        baseline = (
            evaluator.evaluate(baseline_bundle, baseline_bundle.load().model, (), fuse) if baseline_bundle else None
        )
    saved_uri = None
    try:
        if report_uri:
            stages = [{"title": stage.title, "seconds": stage.seconds} for stage in executor.progress_tasks]
            saving.save_report(report_uri, pages.build_evaluation_report(result, baseline, stages, home))
            saved_uri = report_uri
    finally:  # print the metrics even if the report cannot be written
        if as_json:
            print_json(result.to_json() | ({"against": baseline.to_json()} if baseline else {}) | {"report": saved_uri})
        else:
            _print_result(result, baseline, saved_uri)


def _print_result(result: EvaluationResult, baseline: EvaluationResult | None, report: str | None) -> None:
    metrics = result.metrics.to_json()
    print_output(f"{result.bundle.reference}: {format_metrics(metrics)}")
    if "threshold" in metrics:
        print_output(
            f"At its threshold of {metrics['threshold']:.2f}: precision {metrics['precision']:.1%}, "
            f"recall {metrics['recall']:.1%}, {format_count(metrics['false_alarms'], 'false alarm')}."
        )
    if "make_accuracy" in metrics:
        print_output(
            f"The make is right for {metrics['make_accuracy']:.1%} and wrong for {metrics['make_error_rate']:.1%}."
        )
    for line in [*([result.format_comparison(baseline)] if baseline else []), *result.get_notes()]:
        print_output(line)
    if result.verification:
        for line in ["", *format_verification_rates(result.verification)]:
            print_output(line)

    classes = build_class_table(metrics, baseline.metrics.to_json() if baseline else None)
    print_output("")
    print_table([classes.header, *classes.rows[:_MAX_PRINTED_CLASSES]])
    if len(classes.rows) > _MAX_PRINTED_CLASSES:
        print_output(f"and {len(classes.rows) - _MAX_PRINTED_CLASSES:,} more, no worse than these, which --json lists")
    for column, slices in result.slices.items():
        table = build_slice_table(column, slices, metrics["measure"])
        print_output("")
        print_table([table.header, *table.rows])
    if (listings := result.get_listings()) or report:
        print_output("")
    print_listings(listings)
    if report:
        print_output(f"Report: {report}")
