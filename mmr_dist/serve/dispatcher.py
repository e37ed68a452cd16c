"""Runs a request's tasks on the server's workers, and drops the queued ones if its client disconnects."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import HTTPException, Request

from mmr_dist.bundle.loaded import Bundle
from mmr_dist.serve.shared_bundle import SharedBundle
from mmr_dist.serve.worker_pool import WorkerPool

CLIENT_CLOSED_REQUEST = 499  # nginx's status for this case; it appears only in metrics


class TaskDispatcher:
    def __init__(self, worker_count: int) -> None:
        self.worker_pool = WorkerPool()
        self._worker_count = worker_count
        self._executor = ThreadPoolExecutor(worker_count, thread_name_prefix="predict")
        self._main_process_lock = threading.Lock()

    def start_workers(self, bundle: SharedBundle) -> None:
        for _ in range(self._worker_count - 1):
            self.worker_pool.add_worker(bundle)

    def close(self) -> None:
        self._executor.shutdown()
        self.worker_pool.close()

    async def run_tasks[Result](
        self, request: Request, bundle: SharedBundle, tasks: Sequence[Callable[[Bundle], Result]]
    ) -> list[Result]:
        """Return the results in order. The body of `request` must have been read.

        A batch queues at most one task per worker at a time, so it cannot starve other requests.
        """
        loop, pending, results = asyncio.get_running_loop(), enumerate(tasks), {}

        async def run_pending() -> None:
            for index, task in pending:
                results[index] = await loop.run_in_executor(self._executor, self._run_task, task, bundle)

        runners = [asyncio.create_task(run_pending()) for _ in range(min(self._worker_count, len(tasks)))]
        completion: asyncio.Future[Any] = asyncio.gather(*runners)
        # After the body, the only message is http.disconnect.
        disconnect: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([completion, disconnect], return_when=asyncio.FIRST_COMPLETED)
            if not completion.done():
                raise HTTPException(CLIENT_CLOSED_REQUEST, "The client closed the connection.")
            completion.result()
            return [results[index] for index in range(len(tasks))]
        finally:
            for future in (disconnect, *runners):
                future.cancel()
            completion.add_done_callback(lambda future: future.exception())  # else asyncio logs the cancellation

    def _run_task[Result](self, task: Callable[[Bundle], Result], bundle: SharedBundle) -> Result:
        if not self._main_process_lock.acquire(blocking=False):
            return self.worker_pool.run(task, bundle)
        try:  # the main process is one of the workers, which avoids inter-process overhead at low load
            return task(bundle)
        finally:
            self._main_process_lock.release()
