"""A run's task trace: when and where each task ran, what it waited for, and the driver's own time in between."""

import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

TRACE_FILE = "trace.json"  # a bundle's side file


class TaskSpan(BaseModel):
    worker: int
    start: float  # seconds since the trace began
    seconds: float


class TaskGroup(BaseModel):
    """Independent tasks that the driver submitted together and then waited for."""

    title: str
    dependencies: list[int]  # indices of the groups that had to finish first
    driver_start: float  # when the last of them finished
    driver_seconds: float  # from then until the tasks were submitted
    tasks: list[TaskSpan] = []


class TaskTrace(BaseModel):
    seconds: float
    groups: list[TaskGroup]


@dataclass(frozen=True)
class _Position:
    """The groups that the current thread of the driver last waited for, and when they finished."""

    recorder: TraceRecorder
    group_indices: tuple[int, ...]
    time: float


_position: ContextVar[_Position | None] = ContextVar("trace_position", default=None)
current_stage_title: ContextVar[str | None] = ContextVar("current_stage_title", default=None)


@dataclass(eq=False)
class TraceRecorder:
    _start_time: float = field(default_factory=time.time)
    _groups: list[tuple[TaskGroup, list[str]]] = field(default_factory=list)
    _submit_times: dict[str, float] = field(default_factory=dict)  # by task key
    _ungrouped_titles: dict[str, str] = field(default_factory=dict)  # by task key, until the driver waits for it
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def create_task_key(self, name: str) -> str:
        """Return a unique Dask key for a task that is about to be submitted."""
        key = f"{name}-{uuid.uuid4().hex}"
        self._submit_times[key], self._ungrouped_titles[key] = time.time(), current_stage_title.get() or name
        return key

    @contextmanager
    def record_wait(self, keys: Iterable[str]) -> Iterator[None]:
        """Record that the driver waits for the tasks `keys`. A repeated wait for the same tasks adds no group."""
        with self._lock:
            titles = {key: self._ungrouped_titles.pop(key) for key in keys if key in self._ungrouped_titles}
            if new_keys := list(titles):
                self._groups.append((self._create_group(titles[new_keys[0]]), new_keys))
            group_index = len(self._groups) - 1
        yield
        if new_keys:
            _position.set(_Position(self, (group_index,), time.time()))

    def build_trace(self, task_stream: Iterable[Mapping[str, Any]]) -> TaskTrace:
        """Join the recorded groups with Dask's `task_stream`, and end with a group for the driver's last work."""
        spans = {
            record["key"]: (record["worker"], span["start"], span["stop"] - span["start"])
            for record in task_stream
            for span in record["startstops"]
            if span["action"] == "compute" and record["key"] in self._submit_times
        }
        worker_indices = {worker: index for index, worker in enumerate(sorted({span[0] for span in spans.values()}))}
        # Dask reports times by the scheduler's clock. No task starts before its submission.
        origin = self._start_time + min((span[1] - self._submit_times[key] for key, span in spans.items()), default=0)
        tasks = {
            key: TaskSpan(worker=worker_indices[worker], start=round(start - origin, 4), seconds=round(seconds, 4))
            for key, (worker, start, seconds) in spans.items()
        }
        groups = [
            group.model_copy(update={"tasks": [tasks[key] for key in keys if key in tasks]})
            for group, keys in self._groups
        ]
        groups.append(self._create_group("Publishing"))
        return TaskTrace(seconds=time.time() - self._start_time, groups=groups)

    def _create_group(self, title: str) -> TaskGroup:
        position = _position.get()
        if not position or position.recorder is not self:
            position = _Position(self, (), self._start_time)
        return TaskGroup(
            title=title,
            dependencies=list(position.group_indices),
            driver_start=round(position.time - self._start_time, 4),
            driver_seconds=round(time.time() - position.time, 4),
        )


def join_trace_branch(branch: Context) -> None:
    """Make the next group also depend on the last one of the finished thread that ran in the context `branch`."""
    current, other = _position.get(), branch.get(_position)
    if current and other and current.recorder is other.recorder:
        group_indices = tuple(sorted({*current.group_indices, *other.group_indices}))
        _position.set(_Position(current.recorder, group_indices, max(current.time, other.time)))
    elif other:
        _position.set(other)
