"""`mmr export`."""

from enum import StrEnum
from typing import Annotated

import typer

from mmr_dist.cli.common import BundleArgument, HomeOption, print_output
from mmr_dist.core.errors import InputError
lazy from mmr_dist.bundle.export import export_mlflow, export_onnx, export_zip
lazy from mmr_dist.bundle.references import resolve_bundle


class ExportFormat(StrEnum):
    ZIP = "zip"
    MLFLOW = "mlflow"
    ONNX = "onnx"


def export(
    bundle: BundleArgument,
    out: Annotated[str, typer.Option(metavar="PATH", help="The zip or ONNX file, or the MLflow directory.")],
    export_format: Annotated[
        ExportFormat, typer.Option("--format", help="A zip, an MLflow model, or an ONNX graph.")
    ] = ExportFormat.ZIP,
    with_report: Annotated[
        bool, typer.Option("--with-report", help="Include the HTML report, which shows your photos.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier zip or ONNX export.")] = False,
    detector: Annotated[
        bool, typer.Option("--detector", help="For ONNX: a vehicle bundle's detector, in place of its classifier.")
    ] = False,
    home: HomeOption = None,
) -> None:
    """Write a bundle out for another service to load."""
    if not out:
        raise InputError("--out is empty. Give the path to write.")
    if detector and export_format is not ExportFormat.ONNX:
        raise InputError("--detector needs --format onnx. The other formats hold the whole bundle.")
    stored = resolve_bundle(bundle, home)
    if export_format is ExportFormat.ZIP:
        export_zip(stored, out, with_report=with_report, overwrite=overwrite)
    elif export_format is ExportFormat.ONNX:
        if with_report:
            raise InputError("An ONNX file cannot hold the report. Leave out --with-report.")
        export_onnx(stored, out, overwrite=overwrite, detector=detector)
    else:
        export_mlflow(stored, out, with_report=with_report)
    print_output(f"Exported {stored.reference} to {out}")
