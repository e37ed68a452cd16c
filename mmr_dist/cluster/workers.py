"""Connects to a Dask scheduler and validates its workers before any task is submitted."""

import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from distributed import Client, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError
from distributed.versions import VersionMismatchWarning

from mmr_dist.cluster.local import check_local_workers, get_local_security
from mmr_dist.core.errors import InputError, MmrError
from mmr_dist.core.progress import ProgressTask
from mmr_dist.core.storage import Directory
from mmr_dist.core.versions import get_library_versions, get_source_version
from mmr_dist.store.leases import STORE_MARKER

WORKER_TIMEOUT_SECONDS = 300.0
_CONNECT_TIMEOUT_SECONDS = 20
_PROGRESS_DELAY_SECONDS = 5
_SCHEDULER_LOST_MESSAGE = (
    "The connection to the Dask scheduler was lost. Start it, then run the same command to resume."
)
_WORKER_HINT = "Repair or stop these workers, then run the same command again."

WorkerCheck = Callable[[], str | None]

_checked_run_ids: set[str] = set()  # per worker process: the runs whose check it has passed


class ClusterError(MmrError):
    """The cluster cannot run the tasks. Completed tasks are cached, so the same command resumes."""


@contextmanager
def translate_scheduler_errors() -> Iterator[None]:
    """Convert the exceptions with which Dask reports a lost scheduler connection to ClusterError."""
    try:
        yield
    except CancelledError, ClosedClientError, CommClosedError:
        raise ClusterError(_SCHEDULER_LOST_MESSAGE) from None


@contextmanager
def connect_to_scheduler(
    address: str, workers: int | None = 1, timeout: float = WORKER_TIMEOUT_SECONDS
) -> Iterator[Client]:
    """Yield a client once `workers` workers have joined. An external cluster's TLS settings are Dask's own."""
    warnings.filterwarnings("ignore", category=VersionMismatchWarning)  # check_workers reports relevant mismatches
    try:
        connect_timeout = min(_CONNECT_TIMEOUT_SECONDS, timeout)
        client = Client(address, timeout=connect_timeout, security=get_local_security(address), set_as_default=False)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot use the scheduler address {address}: {error}. Give tcp://HOST:PORT, or tls://HOST:PORT with "
            "certificates in Dask's distributed.comm.tls settings."
        ) from None
    except OSError:
        raise ClusterError(
            f"No Dask scheduler answers at {address}. Check the address and, for TLS, the certificates."
        ) from None
    with client:
        # An adaptive cluster starts a worker only for a pending task, and keeps one while that task's result is held.
        with translate_scheduler_errors():
            placeholder = client.submit(int, key=f"placeholder-{uuid.uuid4().hex}")
            client.get_task_stream(count=0)  # the scheduler records task times from the first request on
        progress = ProgressTask("Waiting for workers", workers or 1)
        start_time = time.monotonic()
        while len(get_worker_info(client)) < progress.total:
            if time.monotonic() - start_time > timeout:
                raise ClusterError(
                    f"No worker joined {address} within {timeout:.0f} s. "
                    f"Start one with `dask worker {address}`, or raise --wait."
                )
            if time.monotonic() - start_time > _PROGRESS_DELAY_SECONDS:
                progress.advance(0)
            time.sleep(0.05)
        if progress.seconds:
            progress.end()
        yield client
        del placeholder


def get_worker_info(client: Client) -> dict[str, dict[str, Any]]:
    """Return the scheduler's information on each worker, by address."""
    if client.status != "running" or client.scheduler is None:
        raise ClusterError(_SCHEDULER_LOST_MESSAGE)
    check_local_workers(str(client.scheduler.address))
    try:
        return client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    except OSError:
        raise ClusterError(_SCHEDULER_LOST_MESSAGE) from None


def check_workers(client: Client, worker_check: WorkerCheck) -> None:
    """Run `worker_check` on every worker, and raise ClusterError listing those that fail it."""
    with translate_scheduler_errors():
        results = client.run(worker_check, on_error="return")
    workers = get_worker_info(client)
    causes = [
        f"{format_worker(address, workers[address]['name'])} {error_message}"
        for address, error_message in sorted(results.items())
        if error_message and address in workers
    ]
    if causes:
        raise ClusterError(f"Some workers cannot run this job: {'; '.join(causes)}. {_WORKER_HINT}")


def check_current_worker(run_id: str, worker_check: WorkerCheck) -> None:
    """Run `worker_check` before this worker's first task of `run_id`, as it may have joined after `check_workers`."""
    if run_id not in _checked_run_ids:
        if error_message := worker_check():
            worker = get_worker()
            raise ClusterError(
                f"The worker {format_worker(worker.address, worker.name)} {error_message}. {_WORKER_HINT}"
            )
        _checked_run_ids.add(run_id)


def create_worker_check(store: Directory, image_uri: str) -> WorkerCheck:
    """Return a function that reports a worker's version mismatch, or its lack of access to `store` or `image_uri`."""
    expected = {"mmr_dist": get_source_version(), **get_library_versions()}
    required_paths = {
        f"the store at {store}": store.get_uri(STORE_MARKER),
        # The image's directory, as the file itself may be deleted during the run.
        f"the images, such as {image_uri}": image_uri.rpartition("/")[0] or "/",
    }

    # Nested, so that it is pickled by value and runs on a worker that lacks the package.
    def check_worker() -> str | None:
        try:
            from mmr_dist.core import storage, versions
        except ImportError:
            return "does not have mmr_dist installed"
        actual = {"mmr_dist": versions.get_source_version(), **versions.get_library_versions()}
        for name, version in expected.items():
            if actual.get(name) != version:
                return f"runs another version of {name} ({actual.get(name)}, not {version})"
        for description, uri in required_paths.items():
            try:
                if not storage.Directory.from_location(uri).exists():
                    return f"cannot see {description}"
            except Exception as error:
                return f"cannot see {description} ({type(error).__name__})"
        return None

    return check_worker


def format_worker(address: str, name: object) -> str:
    return address if name == address else f"{name} ({address})"
