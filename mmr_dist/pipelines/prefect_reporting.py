"""Reports a run to Prefect: a log line and a progress artifact for each stage, and the final metrics."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from uuid import UUID

from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact
from prefect.runtime import deployment

from mmr_dist.core.progress import ProgressTask
from mmr_dist.pipelines.result import TrainingResult
from mmr_dist.pipelines.summary import format_summary

_UPDATE_INTERVAL_SECONDS = 3  # each update is an HTTP request; shorter stages are only logged


class PrefectProgressReporter:
    def __init__(self) -> None:
        self._artifact_ids: dict[ProgressTask, UUID] = {}
        self._last_update = time.monotonic()

    def __call__(self, progress: ProgressTask) -> None:
        if progress.is_message:
            get_run_logger().warning("%s", progress.title)
        elif progress.ended:
            get_run_logger().info("%s: %d steps in %.1f s", progress.title, progress.done, progress.seconds)
        is_update_due = min(progress.seconds, time.monotonic() - self._last_update) >= _UPDATE_INTERVAL_SECONDS
        if progress in self._artifact_ids if progress.ended else is_update_due:
            self._last_update = time.monotonic()
            with suppress(Exception):  # a failed progress update must not fail the run
                self._update_artifact(progress)

    def _update_artifact(self, progress: ProgressTask) -> None:
        percent = 100.0 if progress.ended else min(100.0, 100 * progress.done / max(1, progress.total))
        if progress in self._artifact_ids:
            update_progress_artifact(self._artifact_ids[progress], percent, _sync=True)  # type: ignore[call-arg]
        else:
            self._artifact_ids[progress] = create_progress_artifact(percent, description=progress.title, _sync=True)  # type: ignore


@contextmanager
def log_scheduled_run() -> Iterator[Callable[[str], None]]:
    """Print the start and outcome of a deployment's run, whose return value and exceptions no caller sees."""

    def log(message: str) -> None:
        if deployment.id:
            print(f"{datetime.now():%Y-%m-%d %H:%M:%S} {message}", flush=True)

    log("A run has started.")
    try:
        yield log
    except Exception as error:
        log(f"The run failed: {error}")
        raise


def report_result(result: TrainingResult) -> None:
    get_run_logger().info("\n".join(format_summary(result)))
    metric_rows = [
        {"data": source, "figure": name, "value": value}
        for source, metrics in result.metrics.items()
        for name, value in metrics.items()
        if isinstance(value, int | float)
    ]
    for key, rows in (("metrics", metric_rows), ("stages", result.stages)):
        if rows:
            with suppress(Exception):  # the version is already published, so a reporting error must not fail the run
                create_table_artifact(rows, key=f"mmr-{key}", description=f"`{result.bundle}`: {key}", _sync=True)  # type: ignore
