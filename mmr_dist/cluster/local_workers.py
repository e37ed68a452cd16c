"""The subprocess that supervises a local cluster's workers and restarts any that exits."""

import asyncio
import gc
import json
import multiprocessing
import os
import sys
import tempfile
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.synchronize import Event

import dask
import zarr
from distributed import Security, Worker
from distributed.system import MEMORY_LIMIT

import mmr_dist.cluster.runner  # noqa: F401 - loaded once, before the workers are forked
from mmr_dist.cluster.local import DASK_CONFIG
from mmr_dist.core.subprocesses import exit_with_parent, get_parent_sentinel

# Results are written to the store, so spilling frees nothing and a paused worker would never resume.
_WORKER_CONFIG = DASK_CONFIG | {
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
}
# This pipeline takes half the CPU time on arrays with many small chunks.
_ZARR_CONFIG = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline", "codec_pipeline.max_workers": 1}
_MAX_START_ATTEMPTS = 3
_RESTART_DELAY_SECONDS = 0.5  # multiplied by the number of consecutive failed starts


def main() -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the stdout pipe is not read, and would block a task when full
    if request := sys.stdin.readline():
        gc.freeze()  # forked workers then share the libraries' pages, and their collections skip them
        with tempfile.TemporaryDirectory(prefix="mmr-workers-") as scratch_directory:
            _supervise_workers(scratch_directory, **json.loads(request))


def _supervise_workers(scratch_directory: str, address: str, worker_count: int, tls: dict[str, str]) -> None:
    """Return when the parent exits, or when the workers repeatedly fail to start. Their error is then on stderr."""
    context = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
    workers: dict[BaseProcess, Event] = {}  # the event is set once the worker has joined the scheduler
    failed_starts = 0
    while failed_starts < _MAX_START_ATTEMPTS * worker_count:
        time.sleep(_RESTART_DELAY_SECONDS * failed_starts / worker_count)
        while len(workers) < worker_count:
            started = context.Event()
            arguments = (address, tls, MEMORY_LIMIT // worker_count, scratch_directory, started)
            worker: BaseProcess = context.Process(target=_run_worker, args=arguments)
            workers[worker] = started
            worker.start()
        if get_parent_sentinel() in wait([get_parent_sentinel(), *(worker.sentinel for worker in workers)]):
            break
        for worker in [worker for worker in workers if not worker.is_alive()]:
            failed_starts = 0 if workers.pop(worker).is_set() else failed_starts + 1
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.join()


def _run_worker(address: str, tls: dict[str, str], memory_limit: int, scratch_directory: str, started: Event) -> None:
    async def serve_tasks() -> None:
        async with Worker(
            address,
            nthreads=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            protocol="tls",
            security=Security(**tls),
            dashboard_address="127.0.0.1:0",
            dashboard=False,
            local_directory=scratch_directory,
        ) as worker:
            started.set()
            await worker.finished()

    exit_with_parent()
    dask.config.set(_WORKER_CONFIG)
    zarr.config.set(_ZARR_CONFIG)
    try:
        asyncio.run(serve_tasks())
    except Exception as error:
        sys.exit(f"a worker failed to start ({error.__cause__ or error!r})")


if __name__ == "__main__":
    main()
    os._exit(0)  # skips the slow interpreter shutdown
