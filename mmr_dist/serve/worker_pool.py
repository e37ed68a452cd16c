"""The server's worker processes. Threads alone would contend for the GIL between kernel calls."""

import logging
import os
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

from mmr_dist.bundle.loaded import Bundle
from mmr_dist.core.errors import MmrError
from mmr_dist.inference.cpu import limit_library_threads
from mmr_dist.serve.shared_bundle import SharedBundle

log = logging.getLogger("mmr_dist.serve")


class _SendError(Exception):
    """The worker had exited before the task was sent, so the task is safe to retry."""


class _WorkerDiedError(MmrError):
    pass


class WorkerPool:
    """Runs each task on an idle worker process, or in the calling thread if none is idle, as during startup."""

    def __init__(self) -> None:
        self._idle: queue.SimpleQueue[_WorkerProcess] = queue.SimpleQueue()
        self._close_lock = threading.Lock()
        self._closed = False

    @property
    def idle_count(self) -> int:
        return self._idle.qsize()

    def add_worker(self, bundle: SharedBundle) -> None:
        """Start a worker in the background. It joins the pool after a warm-up prediction."""
        threading.Thread(target=self._start_worker, args=(bundle,), name="start a worker", daemon=True).start()

    def run[Result](self, task: Callable[[Bundle], Result], bundle: SharedBundle) -> Result:
        """`task`, its result and its exceptions must be picklable."""
        try:
            process = self._idle.get_nowait()
        except queue.Empty:
            return task(bundle)
        try:
            return self._call(process, task, bundle)
        except _SendError:
            self.add_worker(bundle)
            return task(bundle)
        except _WorkerDiedError:
            self.add_worker(bundle)
            raise

    def close(self) -> None:
        with self._close_lock, suppress(queue.Empty):
            self._closed = True
            while True:
                self._idle.get_nowait().terminate()

    def _start_worker(self, bundle: SharedBundle) -> None:
        try:
            self._call(_WorkerProcess(), Bundle.warm_up, bundle)
        except Exception as error:
            log.warning("A worker process failed to start, so throughput may be lower. %s", error)

    def _call[Result](self, process: _WorkerProcess, task: Callable[[Bundle], Result], bundle: SharedBundle) -> Result:
        result, error = process.call(task, bundle)
        with self._close_lock:
            process.terminate() if self._closed else self._idle.put(process)
        if error:
            raise error
        return result


class _WorkerProcess:
    """Its stdin is a socket to the server, and it exits when that closes. A separate session shields it from Ctrl-C."""

    def __init__(self) -> None:
        self._bundle: SharedBundle | None = None
        self._connection, child_connection = Pipe()
        with child_connection:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=child_connection.fileno(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )

    def call(self, task: Callable[[Bundle], Any], bundle: SharedBundle) -> tuple[Any, Exception | None]:
        try:
            self._connection.send((task, None if bundle is self._bundle else bundle.layout))
            if bundle is not self._bundle:
                send_handle(self._connection, bundle.file_descriptor, self._child.pid)
        except OSError:
            self.terminate()
            raise _SendError("The worker process had exited.") from None
        self._bundle = bundle
        try:
            return self._connection.recv()
        except EOFError, OSError:
            self.terminate()
            message = "A worker process died, most likely for lack of memory. Try fewer --workers."
            raise _WorkerDiedError(message) from None

    def terminate(self) -> None:
        self._child.kill()
        self._child.wait()
        self._connection.close()


def _run_worker_loop() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals every process, with requests still in flight
    connection = Connection(os.dup(sys.stdin.fileno()))
    limit_library_threads()
    with suppress(EOFError, ConnectionError):
        while True:
            task, layout = connection.recv()
            if layout is not None:
                bundle = SharedBundle.from_file(recv_handle(connection), layout)
            response: tuple[Any, Exception | None]
            try:
                response = task(bundle), None
            except Exception as error:
                error.add_note(traceback.format_exc())
                response = None, error
            connection.send(response)


if __name__ == "__main__":
    _run_worker_loop()
