"""Starts and stops a Prefect server and a Dask cluster where the user has configured none."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

lazy import httpx
lazy from prefect.client.orchestration import get_client
lazy from prefect.events.worker import EventsWorker
lazy from prefect.logging.handlers import APILogWorker
lazy from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings
lazy from pydantic import SecretStr

from mmr_dist.cluster.local import get_default_worker_count, start_local_cluster
from mmr_dist.core.errors import MmrError
from mmr_dist.core.storage_errors import redact_secrets
from mmr_dist.core.subprocesses import ManagedSubprocess, start_subprocess
from mmr_dist.pipelines.embedded_server import SCHEDULING_FLAG
from mmr_dist.pipelines.job import Job

_SERVER_AUTH_VARIABLE = "PREFECT_SERVER_API_AUTH_STRING"
_MIN_FREE_BYTES = 1 << 20

_local_cluster: ContextVar[tuple[str, int] | None] = ContextVar("local_cluster", default=None)


@contextmanager
def provide_cluster(job: Job) -> Iterator[tuple[str, int]]:
    """Yield a scheduler address and the number of workers to wait for. Nested calls share one local cluster."""
    if job.scheduler:
        yield job.scheduler, 1
    elif running := _local_cluster.get():
        yield running
    else:
        workers = job.workers or get_default_worker_count()
        with start_local_cluster(workers, dashboard=job.dashboard) as address:
            token = _local_cluster.set((address, workers))
            try:
                yield address, workers
            finally:
                _local_cluster.reset(token)


@contextmanager
def start_prefect_server(*, scheduling: bool = False) -> Iterator[Callable[[], str]]:
    """Start a server unless one is configured. Yield a function that waits for it and configures Prefect to use it.

    Prefect's own temporary server would start only after all our imports, and load the server's code twice.
    """
    with ExitStack() as stack:
        auth_string = os.environ.get(_SERVER_AUTH_VARIABLE) or _generate_auth_string()
        server = None
        if not os.environ.get("PREFECT_API_URL"):
            arguments = [SCHEDULING_FLAG] if scheduling else []
            module, environment = (
                "mmr_dist.pipelines.embedded_server",
                os.environ | {_SERVER_AUTH_VARIABLE: auth_string},
            )
            server = stack.enter_context(start_subprocess(module, *arguments, environment=environment))

        def wait_until_ready() -> str:
            if server and not get_current_settings().api.url:  # a Prefect profile may name a server
                if not (url := server.read_line()):
                    raise _create_embedded_server_error("did not start", server)
                stack.enter_context(temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: auth_string}))
                stack.enter_context(_translate_prefect_errors(server))
            else:
                stack.enter_context(_translate_prefect_errors(None))
            address = _check_api_connection()
            stack.callback(_flush_prefect_workers)
            return address

        yield wait_until_ready


def protect_temporary_server() -> None:
    """Require a password on the temporary server that Prefect starts for a flow when no server is configured."""
    settings = get_current_settings()
    if not (settings.api.url or settings.api.key or settings.api.auth_string or settings.server.api.auth_string):
        auth_string = _generate_auth_string()
        os.environ[_SERVER_AUTH_VARIABLE] = os.environ["PREFECT_API_AUTH_STRING"] = auth_string
        settings.api.auth_string = SecretStr(auth_string)


def save_auth_string(port: int) -> Path:
    """Write the current server's password to a file that only this user can read, and return its path."""
    settings = get_current_settings()
    assert settings.api.auth_string
    path = settings.home / f"mmr-password-{port}"
    path.unlink(missing_ok=True)
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(settings.api.auth_string.get_secret_value())
    return path


def _generate_auth_string() -> str:
    return f"admin:{secrets.token_urlsafe(24)}"


def _create_embedded_server_error(symptom: str, server: ManagedSubprocess) -> MmrError:
    home = get_current_settings().home
    if (
        shutil.disk_usage(next(path for path in (home, *home.absolute().parents) if path.exists())).free
        < _MIN_FREE_BYTES
    ):
        hint = f"The disk that holds its database ({home}) is full. Free some space, or set PREFECT_HOME."
        return MmrError(f"The embedded Prefect server {symptom}. {hint}")
    return MmrError(
        f"The embedded Prefect server {symptom}: {server.read_last_error()}. "
        "Set PREFECT_HOME to an empty directory, or PREFECT_API_URL to a running server."
    )


def _check_api_connection() -> str:
    """Check that the API responds, and return its URL without credentials."""
    with get_client(sync_client=True) as client:
        client.hello()  # not the health check, which passes without the password
        return str(client.api_url.copy_with(userinfo=b"")).rstrip("/")


@contextmanager
def _translate_prefect_errors(embedded_server: ManagedSubprocess | None) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        address = redact_secrets(str(error.request.url).partition("/api/")[0])
        cause = error.response.reason_phrase if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
        if embedded_server:
            raise _create_embedded_server_error(f"failed ({cause})", embedded_server) from None
        raise MmrError(
            f"The Prefect server at {address} cannot be used ({cause}). Check that it runs, and "
            "PREFECT_API_AUTH_STRING or PREFECT_API_KEY. Or unset PREFECT_API_URL to use an embedded one."
        ) from None


def _flush_prefect_workers() -> None:
    """Prefect sends logs and task states from background threads, which would otherwise outlive the server."""
    APILogWorker.drain_all(timeout=5)
    EventsWorker.drain_all(timeout=5)
