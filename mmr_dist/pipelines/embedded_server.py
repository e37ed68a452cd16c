"""The subprocess that runs a Prefect server on loopback when none is configured. It prints the API's URL."""

import asyncio
import gc
import os
import socket
import sys
import threading
import time

lazy import uvicorn
lazy from filelock import FileLock
lazy from prefect.server.api.server import create_app
lazy from prefect.settings import get_current_settings

from mmr_dist.core.subprocesses import exit_with_parent

SCHEDULING_FLAG = "--scheduling"  # enables the scheduler service and the UI

_DEFAULT_PORT = 4200
_SHUTDOWN_TIMEOUT_SECONDS = 10
_FILESYSTEM_LEASE_STORAGE = "prefect.server.concurrency.lease_storage.filesystem"


def main() -> None:
    gc.disable()  # repeated collections slow the import of the server's many objects
    stopping = threading.Event()
    exit_with_parent(lambda: _request_shutdown(stopping))
    scheduling = SCHEDULING_FLAG in sys.argv
    listener = _create_listener(_DEFAULT_PORT if scheduling else 0)
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    # By default any web page that the user visits could drive the server.
    os.environ.setdefault("PREFECT_SERVER_CORS_ALLOWED_ORIGINS", origin)
    # An in-memory lease is lost with a killed server, and its concurrency slot would block every later run.
    os.environ.setdefault("PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE", _FILESYSTEM_LEASE_STORAGE)
    os.environ.setdefault("PREFECT_UI_API_URL", "/api")
    # Prefect unpacks its UI beside its own code by default, which may be read-only.
    os.environ.setdefault(
        "PREFECT_UI_STATIC_DIRECTORY",
        os.path.join(os.environ.get("PREFECT_HOME") or os.path.expanduser("~/.prefect"), "ui"),
    )
    os.environ.setdefault("PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT", "false")
    os.environ.setdefault("PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL", "1")

    if not get_current_settings().api.url:  # otherwise a Prefect profile names a server
        asyncio.run(_run_server(listener, f"{origin}/api", scheduling, stopping))


async def _run_server(listener: socket.socket, url: str, scheduling: bool, stopping: threading.Event) -> None:
    app = create_app(ephemeral=not scheduling, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=2))
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "mmr-start.lock"):  # two first runs would both create the database's tables
        serving = asyncio.create_task(server.serve([listener]))
        while not server.started and not serving.done():
            await asyncio.sleep(0.02)
    gc.freeze()
    gc.enable()
    if server.started:
        print(url, flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        await asyncio.to_thread(stopping.wait)
        server.should_exit = True
    await serving


def _create_listener(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def _request_shutdown(stopping: threading.Event) -> None:
    stopping.set()
    if "prefect.server.api.server" in sys.modules:  # it may be writing to its database
        time.sleep(_SHUTDOWN_TIMEOUT_SECONDS)


if __name__ == "__main__":
    main()
    os._exit(0)  # skips the slow interpreter shutdown
