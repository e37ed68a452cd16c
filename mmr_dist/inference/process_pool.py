"""An ordered parallel map over worker processes, with a bounded number of pending results."""

import multiprocessing
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from mmr_dist.core.errors import MmrError
from mmr_dist.core.subprocesses import exit_with_parent
from mmr_dist.inference.cpu import limit_library_threads

# Threads would contend for the GIL on small crops. A forked process inherits the model and its loaded kernels.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_MIN_PARALLEL_SECONDS = 0.2 if _START_METHOD == "fork" else 3.0
_CHUNK_SECONDS = 0.05
_MAX_CHUNK_SIZE = 64


def map_in_processes[Task, Answer](
    function: Callable[[Task], Answer], tasks: Sequence[Task], workers: int
) -> Generator[Answer]:
    """Run tasks in this process until their timing shows that starting `workers` processes is faster.

    `function`, its tasks and its results must be picklable.
    """
    limit_library_threads()
    for done_count, task in enumerate(tasks, start=1):
        started = time.perf_counter()
        result = function(task)
        seconds, remaining_count = time.perf_counter() - started, len(tasks) - done_count
        yield result
        # The first task also loads the kernels, so its duration is not representative.
        if done_count > 1 and min(workers, remaining_count) > 1 and seconds * remaining_count > _MIN_PARALLEL_SECONDS:
            chunk_size = max(1, min(int(_CHUNK_SECONDS / seconds), _MAX_CHUNK_SIZE, remaining_count // workers))
            yield from _map_chunks(function, tasks[done_count:], min(workers, remaining_count), chunk_size)
            return


def _map_chunks[Task, Answer](
    function: Callable[[Task], Answer], tasks: Sequence[Task], workers: int, chunk_size: int
) -> Iterator[Answer]:
    context = multiprocessing.get_context(_START_METHOD)
    pool = ProcessPoolExecutor(workers, context, initializer=_initialize_worker, initargs=(function,))
    pending: deque[Future[list[Answer]]] = deque()
    try:
        for start in range(0, len(tasks), chunk_size):
            pending.append(pool.submit(_run_chunk, tasks[start : start + chunk_size]))
            if len(pending) > 8 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except BrokenProcessPool:
        raise MmrError("A worker process died, most likely for lack of memory. Try fewer --workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)


_task_function: Callable[[Any], Any]


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _task_function
    _task_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    exit_with_parent()
    limit_library_threads()


def _run_chunk(tasks: Sequence[Any]) -> list[Any]:
    return [_task_function(task) for task in tasks]
