"""`mmr train`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from mmr_dist.cli.common import (
    ColumnsOption,
    HomeOption,
    JsonOption,
    parse_key_value_pairs,
    print_json,
    print_listings,
    print_output,
)
from mmr_dist.core.errors import InputError
lazy from mmr_dist.cli.progress import show_progress
lazy from mmr_dist.core.progress import ProgressTask
lazy from mmr_dist.pipelines.flows import run_training_flow
lazy from mmr_dist.pipelines.inputs import prepare_inputs
lazy from mmr_dist.pipelines.job import Job
lazy from mmr_dist.pipelines.result import TrainingResult
lazy from mmr_dist.pipelines.services import provide_cluster, start_prefect_server
lazy from mmr_dist.pipelines.summary import format_summary

SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler.")]
WorkersOption = Annotated[
    int | None, typer.Option(metavar="N", help="Workers to start on this machine. Default: one a core.")
]


def train(
    kind: Annotated[str | None, typer.Argument(metavar="KIND", help="detector, make-model, logo or vehicle.")] = None,
    data: Annotated[str | None, typer.Argument(metavar="DATA", help="A directory or an annotation file.")] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="The name to publish under.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A job file. Flags win over it.")] = None,
    recipe: Annotated[str | None, typer.Option(metavar="NAME", help="'paper' is the published method.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; see `mmr settings`.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Seeds every random draw. Default: 0.")] = None,
    test: Annotated[str | None, typer.Option(metavar="DATA", help="Labelled data to measure the model on.")] = None,
    label: Annotated[str | None, typer.Option(help="The boxes that a detector learns. Default: all.")] = None,
    backgrounds: Annotated[str | None, typer.Option(metavar="DIR", help="Images that show no object.")] = None,
    columns: ColumnsOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    wait: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How long to wait for a worker. Default: 300.")
    ] = None,
    dashboard: Annotated[bool, typer.Option("--dashboard", help="Serve Dask's dashboard on loopback.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model and publish it as the next version of NAME."""
    if not config and not (kind and data and name):
        raise InputError("Say what to train: `mmr train KIND DATA --name NAME`, or `mmr train --config job.toml`.")
    model_flags = {
        "kind": kind,
        "data": data,
        "name": name,
        "recipe": recipe,
        "seed": seed,
        "test": test,
        "label": label,
    }
    execution_flags = {
        "backgrounds": backgrounds,
        "workers": workers,
        "scheduler": scheduler,
        "wait": wait,
        "dashboard": dashboard or None,
        "home": home,
    }
    tables = {
        "settings": parse_key_value_pairs(settings, "--set"),
        "columns": parse_key_value_pairs(columns, "--column"),
    }
    job = Job.build({**model_flags, **execution_flags, **tables}, config)
    (result,) = run_jobs([job])
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        print_training_result(result)


def run_jobs(jobs: Sequence[Job]) -> list[TrainingResult]:
    """Run `jobs` sequentially, on one Prefect server and the first job's cluster."""
    silence_framework_logs()
    # Invalid data is rejected before any service starts, unless the flow must send a notification of it.
    all_inputs = [None if job.notify else prepare_inputs(job) for job in jobs]
    with show_progress():
        progress = ProgressTask("Starting Prefect and Dask", 1)
        progress.advance(0)
        with start_prefect_server() as wait_for_server, provide_cluster(jobs[0]):
            wait_for_server()
            progress.end()
            return list(map(run_training_flow, jobs, all_inputs, strict=True))


def print_training_result(result: TrainingResult) -> None:
    for line in format_summary(result):
        print_output(line)
    print_listings(result.listings)
    print_output(f"Bundle: {result.path}")
    if result.report:
        print_output(f"Report: {result.report}")


def silence_framework_logs() -> None:
    """Suppress Prefect's and Dask's console logs unless MMR_DEBUG is set. They still reach the Prefect server."""
    if not os.environ.get("MMR_DEBUG"):
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")
        logging.lastResort = None
        logging.getLogger().addHandler(logging.NullHandler())
