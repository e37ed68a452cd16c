"""Lays out a task trace as a timeline, with one row for the driver and one for each worker."""

from collections import defaultdict
from dataclasses import dataclass

from mmr_dist.core.trace import TaskTrace

_COLOUR_COUNT = 6
_MERGE_FRACTION = 0.002  # of the run's time: bars of one stage with a smaller gap are drawn as one


@dataclass
class TimelineBar:
    title: str
    colour: int | None  # None for the driver
    start: float  # fractions of the run's time
    end: float


def build_timeline(trace: TaskTrace) -> dict[str, list[TimelineBar]]:
    """Return the bars of each row, by the row's name."""
    titles = dict.fromkeys(group.title for group in trace.groups)
    colours = {title: index % _COLOUR_COUNT for index, title in enumerate(titles)}
    bars: dict[int, list[TimelineBar]] = defaultdict(list)
    for group in trace.groups:
        start, end = group.driver_start, group.driver_start + group.driver_seconds
        bars[-1].append(TimelineBar(f"Before: {group.title}", None, start / trace.seconds, end / trace.seconds))
        for task in group.tasks:
            start, end = task.start / trace.seconds, (task.start + task.seconds) / trace.seconds
            bars[task.worker].append(TimelineBar(group.title, colours[group.title], start, end))
    return {f"Worker {row + 1}" if row >= 0 else "Driver": _merge_bars(bars[row]) for row in sorted(bars)}


def _merge_bars(bars: list[TimelineBar]) -> list[TimelineBar]:
    merged: list[TimelineBar] = []
    for bar in sorted(bars, key=lambda bar: bar.start):
        if merged and merged[-1].title == bar.title and bar.start - merged[-1].end < _MERGE_FRACTION:
            merged[-1].end = max(merged[-1].end, bar.end)
        else:
            merged.append(bar)
    return merged
