"""Runs tasks on a Dask cluster and caches their results in the feature store."""

import functools
import os
import queue
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import cv2
from distributed import Client, Future, KilledWorker
from threadpoolctl import threadpool_limits

from mmr_dist.cluster.local import start_local_cluster
from mmr_dist.cluster.sharded_plan import USABLE_MEMORY_FRACTION
from mmr_dist.cluster.watchdog import POLL_INTERVAL_SECONDS, WorkerWatchdog
from mmr_dist.cluster.workers import (
    WORKER_TIMEOUT_SECONDS,
    ClusterError,
    WorkerCheck,
    check_current_worker,
    connect_to_scheduler,
    get_worker_info,
    translate_scheduler_errors,
)
from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Arrays
from mmr_dist.core.progress import ProgressTask
from mmr_dist.core.storage import Directory
from mmr_dist.core.trace import TaskTrace, TraceRecorder, current_stage_title
from mmr_dist.store.cache import CacheEntry, FeatureStore, get_task_name

TaskFunction = Callable[..., Arrays]


@dataclass
class TaskRunner:
    client: Client
    store: FeatureStore
    seed: int = 0
    worker_timeout: float = WORKER_TIMEOUT_SECONDS
    progress_tasks: list[ProgressTask] = field(default_factory=list)
    # Runs one named subtask of a fit. Flows replace it with a function that creates a Prefect task run.
    run_subtask: Callable[[str, Callable[[], Any]], Any] = field(default=lambda title, work: work())
    worker_check: WorkerCheck | None = None  # set for external clusters only
    home: Directory | None = None  # holds what all stores share: pretrained weights
    trace: TraceRecorder = field(default_factory=TraceRecorder)
    _run_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def worker_count(self) -> int:
        """The number of tasks that the cluster can currently run in parallel."""
        return max(1, sum(worker["nthreads"] for worker in get_worker_info(self.client).values()))

    def map(
        self, title: str, task_function: TaskFunction, task_arguments: Sequence[tuple[Any, ...]]
    ) -> list[CacheEntry]:
        """Return a cache entry with `task_function(*arguments)` for each of `task_arguments`, computing misses."""
        name = get_task_name(task_function)
        entries = [self.store.get_entry(name, arguments) for arguments in task_arguments]
        finished = set(self.store.list_entries(name))
        missing = {
            entry: arguments for entry, arguments in zip(entries, task_arguments, strict=True) if entry not in finished
        }
        with self.track_progress(title, len(task_arguments)) as progress:
            progress.advance(len(task_arguments) - len(missing), reused=True)
            futures = [
                self.submit(name, compute_entry, entry, task_function, arguments)
                for entry, arguments in missing.items()
            ]
            for _ in self.iter_completed(futures):
                progress.advance()
        return entries

    def call(self, title: str, task_function: TaskFunction, *arguments: Any) -> CacheEntry:
        return self.map(title, task_function, [arguments])[0]

    def map_uncached[Result](
        self, title: str, function: Callable[..., Result], task_arguments: Sequence[tuple[Any, ...]]
    ) -> list[Result]:
        """Return `function(*arguments)` for each of `task_arguments`. The results pass through Dask, not the store."""
        with self.track_progress(title, len(task_arguments)) as progress:
            futures = [self.submit(get_task_name(function), function, *arguments) for arguments in task_arguments]
            results = {}
            for future in self.iter_completed(futures):
                results[future] = self.get_result(future)
                progress.advance()
        return [results[future] for future in futures]

    def submit(
        self, name: str, function: Callable[..., Any], *arguments: Any, preferred_worker: str | None = None
    ) -> Future:
        """Run `function` single-threaded on a worker, without caching. `preferred_worker` is a soft constraint."""
        # A partial hides the arguments from Dask, which would search them for keys and tasks.
        task = functools.partial(_run_on_worker, self._run_id, self.worker_check, function, *arguments)
        with warnings.catch_warnings(), translate_scheduler_errors():
            warnings.filterwarnings("ignore", "Sending large graph")
            key = self.trace.create_task_key(name)
            return self.client.submit(
                task, key=key, workers=preferred_worker, allow_other_workers=preferred_worker is not None
            )

    def get_result(self, future: Future) -> Any:
        """Like `future.result()`, which blocks forever if the result was lost with the last worker."""
        while True:
            with suppress(TimeoutError), translate_scheduler_errors():
                return future.result(timeout=5)
            list(self.iter_completed([future]))

    def iter_completed(self, futures: Sequence[Future]) -> Iterator[Future]:
        """Yield `futures` in completion order. Raise the first task error, or ClusterError if no worker remains."""
        ready: queue.SimpleQueue[Future] = queue.SimpleQueue()
        watchdog = WorkerWatchdog(self.client, self.worker_timeout)
        for future in futures:
            future.add_done_callback(ready.put)
        try:
            with self.trace.record_wait(str(future.key) for future in futures):
                for _ in futures:
                    future = _wait_for_next(ready, watchdog)
                    if future.status not in ("finished", "lost", "pending"):
                        with translate_scheduler_errors():
                            future.result()
                    yield future
        except KilledWorker as error:
            raise ClusterError(
                f"Workers repeatedly died in task {error.task}, most likely out of memory. Give them more memory."
            ) from None
        finally:
            if self.client.status == "running" and (unfinished := [f for f in futures if not f.done()]):
                self.client.cancel(unfinished)

    @contextmanager
    def track_progress(self, title: str, total: int) -> Iterator[ProgressTask]:
        progress = ProgressTask(title, total)
        self.progress_tasks.append(progress)
        progress.advance(0)
        with current_stage_title.set(title):
            yield progress
        progress.end()

    def build_trace(self) -> TaskTrace:
        with translate_scheduler_errors():
            return self.trace.build_trace(self.client.get_task_stream())

    def require_memory(self, total_bytes: int, hint: str) -> None:
        """Raise InputError, ending with `hint`, if `total_bytes` exceeds the workers' usable memory."""
        limits = [worker["memory_limit"] for worker in get_worker_info(self.client).values()]
        usable = USABLE_MEMORY_FRACTION * sum(limits)
        if limits and all(limits) and total_bytes > usable:
            raise InputError(
                f"This job needs {total_bytes / 1e9:.1f} GB on the workers, and the limit is {usable / 1e9:.1f} GB "
                f"(half of their {sum(limits) / 1e9:.1f} GB). {hint}"
            )


def _wait_for_next(ready: queue.SimpleQueue[Future], watchdog: WorkerWatchdog) -> Future:
    while True:
        watchdog.poll()
        with suppress(queue.Empty):
            return ready.get(timeout=POLL_INTERVAL_SECONDS)


@contextmanager
def open_local_runner(home: str | os.PathLike[str], workers: int | None = None, seed: int = 0) -> Iterator[TaskRunner]:
    """Yield a runner on a local cluster, without Prefect, for benchmarks and experiments."""
    with (
        start_local_cluster(workers) as address,
        connect_to_scheduler(address, workers) as client,
        threadpool_limits(1),
    ):
        yield TaskRunner(client, FeatureStore(Directory.from_location(home)), seed)


def _run_on_worker(run_id: str, worker_check: WorkerCheck | None, function: Callable[..., Any], *arguments: Any) -> Any:
    if worker_check:
        check_current_worker(run_id, worker_check)
    # There is one worker per core, and BLAS results must not depend on the thread count.
    threadpool_limits(1)
    cv2.setNumThreads(1)
    return function(*arguments)


def compute_entry(entry: CacheEntry, task_function: TaskFunction, arguments: tuple[Any, ...]) -> None:
    # Dask reruns a finished task when the worker that held its (empty) result dies.
    if not entry.exists():
        entry.write(task_function(*arguments))
