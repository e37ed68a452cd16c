"""`mmr schedule`."""

import os
from pathlib import Path
from typing import Annotated

import typer
lazy from prefect.settings import get_current_settings

from mmr_dist.cli.common import HomeOption, print_output
from mmr_dist.cli.train import SchedulerOption, silence_framework_logs
lazy from mmr_dist.core.storage import get_home_directory
lazy from mmr_dist.pipelines.inputs import prepare_inputs
lazy from mmr_dist.pipelines.job import Job
lazy from mmr_dist.pipelines.schedule import compute_next_run_time, resolve_timezone, serve_job
lazy from mmr_dist.pipelines.services import save_auth_string, start_prefect_server


def schedule(
    file: Annotated[Path, typer.Argument(metavar="JOB", help="A job file. Each run reads it anew.")],
    cron: Annotated[str, typer.Option("--cron", metavar="CRON", help='When to run, such as "0 2 * * *".')],
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Such as Europe/London. Default: this machine's.")
    ] = None,
    scheduler: SchedulerOption = None,
    home: HomeOption = None,
) -> None:
    """Retrain on a schedule, until stopped."""
    silence_framework_logs()
    timezone = resolve_timezone(timezone)
    compute_next_run_time(cron, timezone)
    # Runs may start in another working directory, so they get absolute paths.
    flags = {"home": home and get_home_directory(home).url, "scheduler": scheduler}
    os.environ["MMR_HOME"] = get_home_directory().url
    job = Job.build(flags, file)
    prepare_inputs(job)  # validates the job before its first scheduled run
    with start_prefect_server(scheduling=True) as wait_for_server:
        is_embedded = not get_current_settings().api.url
        address = wait_for_server().removesuffix("/api")
        next_run_time = compute_next_run_time(cron, timezone)
        print_output(f"Retraining {job.name} at '{cron}' ({timezone}), next at {next_run_time:%Y-%m-%d %H:%M}.")
        print_output(f"Prefect shows the runs of retrain/{job.name} at {address}. Ctrl-C stops the schedule.")
        if is_embedded:
            print_output(f"Its password is in {save_auth_string(int(address.rpartition(':')[2]))}.")
        serve_job(file, job.name, flags, cron, timezone)
