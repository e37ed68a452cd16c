"""Progress on stderr: live bars on a terminal, plain lines when piped."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TaskProgressColumn, TextColumn

from mmr_dist.cli.common import escape_control_characters, print_diagnostic
from mmr_dist.core.progress import ProgressTask, observe_progress

_LINE_INTERVAL_SECONDS = 10


@contextmanager
def show_progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        with observe_progress(_ProgressLines()):
            yield
        return
    columns = [SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()]
    remaining_column = TextColumn("{task.fields[left]}")
    console = Console(stderr=True)
    with (
        Progress(
            *columns, remaining_column, console=console, transient=True, refresh_per_second=4, redirect_stdout=False
        ) as bars,
        observe_progress(_ProgressBars(bars)),
    ):
        yield


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


class _ProgressBars:
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[ProgressTask, TaskID] = {}

    def __call__(self, progress: ProgressTask) -> None:
        if progress not in self._tasks:
            self._tasks[progress] = self._bars.add_task(escape_control_characters(progress.title), total=None, left="")
        if progress.ended:
            self._bars.remove_task(self._tasks.pop(progress))
            self._bars.console.print(
                escape_control_characters(_format_completion(progress)), markup=False, highlight=False, emoji=False
            )
        elif progress.total > 1:
            self._bars.update(
                self._tasks[progress],
                total=progress.total,
                completed=progress.done,
                left=_format_remaining_time(progress),
            )


class _ProgressLines:
    def __init__(self) -> None:
        self._last_line_time = time.monotonic()

    def __call__(self, progress: ProgressTask) -> None:
        if progress.ended:
            print_diagnostic(_format_completion(progress))
        elif progress.is_announced and not progress.done:
            print_diagnostic(f"{progress.title}...")
        elif time.monotonic() - self._last_line_time >= _LINE_INTERVAL_SECONDS:
            counts = f"{progress.title}: {progress.done:,} of {progress.total:,}"
            print_diagnostic(", ".join(filter(None, [counts, _format_remaining_time(progress)])))
        else:
            return
        self._last_line_time = time.monotonic()


def _format_remaining_time(progress: ProgressTask) -> str:
    return "" if progress.remaining_seconds is None else f"{format_duration(progress.remaining_seconds)} left"


def _format_completion(progress: ProgressTask) -> str:
    if progress.is_message:
        return progress.title
    if progress.done and progress.reused == progress.done:
        return f"{progress.title}: already stored"
    resumed = f" ({progress.reused:,} of {progress.done:,} steps were already stored)" if progress.reused else ""
    return f"{progress.title}: done in {format_duration(progress.seconds)}{resumed}"
