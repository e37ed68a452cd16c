"""`mmr verify`."""

import sys
from contextlib import closing
from typing import Annotated

import typer

from mmr_dist.cli.common import (
    BundleArgument,
    ColumnsOption,
    CsvOption,
    FuseOption,
    HomeOption,
    InferenceWorkersOption,
    parse_key_value_pairs,
    print_diagnostic,
    print_json,
    print_output,
    report_progress,
)
from mmr_dist.core.errors import InputError
lazy from mmr_dist.bundle.loaded import parse_plate
lazy from mmr_dist.bundle.references import resolve_bundle
lazy from mmr_dist.inference.claims import ClaimResult, ClaimVerifier
lazy from mmr_dist.inference.passes import FrameGroup, create_row
lazy from mmr_dist.pipelines.log_verification import LogVerification
lazy from mmr_dist.vehicle.model import PLATE_REQUIRED_MESSAGE

_EXIT_CODES = {"match": 0, "mismatch": 3, "unsure": 4}


def verify(
    bundle: BundleArgument,
    image: Annotated[str | None, typer.Argument(metavar="IMAGE", help="A photo of the car.")] = None,
    expect: Annotated[
        str | None, typer.Option(metavar="LABEL", help="A model or a make, as your labels or a register spell it.")
    ] = None,
    plate: Annotated[
        str | None, typer.Option(metavar="X,Y,W,H", help="Check the car with this plate, and not the largest.")
    ] = None,
    batch: Annotated[
        str | None, typer.Option(metavar="LOG.csv", help="Check each row's image against its make and model.")
    ] = None,
    registrations: Annotated[
        str | None, typer.Option(metavar="TABLE.csv", help="Translate names, with the columns registration and label.")
    ] = None,
    fuse: FuseOption = None,
    csv: CsvOption = None,
    report: Annotated[str | None, typer.Option(metavar="OUT.html", help="Write a page with the mismatches.")] = None,
    columns: ColumnsOption = None,
    workers: InferenceWorkersOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each result.")] = False,
    home: HomeOption = None,
) -> None:
    """Check that a car is the expected model or make.

    One image exits 0 for match, 3 for mismatch and 4 for unsure. A batch exits 0 whatever its verdicts.
    """
    if batch is not None and (image, expect, plate) != (None, None, None):
        raise InputError("--batch takes its images, labels and plates from the CSV. Leave the others out.")
    if batch is None and (image is None or expect is None):
        raise InputError("Say what to check: `mmr verify BUNDLE IMAGE --expect LABEL`, or `--batch LOG.csv`.")
    if batch is None and (fuse, csv, report) != (None, None, None):
        raise InputError("--fuse, --csv and --report work on a log. Give one with --batch LOG.csv.")
    loaded = resolve_bundle(bundle, home).load()
    verifier = ClaimVerifier.from_bundle(loaded, registrations)
    if batch is None:
        row = create_row(image or "", expect or "", parse_plate(plate))
        if loaded.needs_plate and not row.plate:
            raise InputError(PLATE_REQUIRED_MESSAGE)
        result = verifier.verify_group(FrameGroup((row,)))
        _print_result(result, loaded.reference, as_json)
        raise typer.Exit(_EXIT_CODES[result.verification.verdict])

    job = LogVerification(verifier, batch, parse_key_value_pairs(columns, "--column"), fuse, csv, report)
    has_files = csv is not None or report is not None
    with closing(job.verify_groups(workers)) as results:
        for result in report_progress(results, len(job.groups), has_files or not sys.stdout.isatty()):
            if as_json or not has_files or result.verification.verdict == "mismatch":
                _print_result(result, loaded.reference, as_json)
    summary = job.write_outputs()
    counts = ", ".join(f"{summary.counts[verdict]:,} {verdict}" for verdict in _EXIT_CODES)
    print_diagnostic(f"{loaded.reference}: {counts}.")
    for title, path in (("Results", summary.csv), ("Report", summary.report)):
        if path:
            print_diagnostic(f"{title}: {path}")


def _print_result(result: ClaimResult, reference: str, as_json: bool) -> None:
    if as_json:
        print_json(result.to_json(reference))
    else:
        verification = result.verification
        print_output(f"{result.row.image}: {verification.verdict} for '{verification.expect}'. {verification.reason}")
