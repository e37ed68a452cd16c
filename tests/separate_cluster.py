"""A scheduler and workers started as a user starts them, each with its own `dask` command, on loopback."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

lazy from prefect.settings import get_current_settings

from tests.s3_server import find_free_port
lazy from mmr_dist.cluster.local import get_local_security

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class SeparateCluster:
    def __init__(self, workers=2, environment=None, protocol="tcp"):
        self.port, self.protocol = find_free_port(), protocol
        self.address = f"{protocol}://127.0.0.1:{self.port}"
        self.environment = os.environ | (environment or {})
        self.workers = []
        self._start_cluster(workers)

    def add_worker(self):
        options = ["--nthreads", "1", "--no-nanny", "--protocol", self.protocol]
        self.workers.append(self._start_dask_process("worker", self.address, *options))

    def kill_worker(self, index=0):
        _kill_process(self.workers.pop(index))

    def restart(self):
        """Kill the scheduler, and bring the whole cluster back at the same address."""
        workers = len(self.workers)
        self.__exit__()
        self._start_cluster(workers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _kill_process(self.scheduler)
        while self.workers:
            self.kill_worker()

    def _start_cluster(self, workers):
        self.scheduler = self._start_dask_process("scheduler", "--port", str(self.port), "--protocol", self.protocol)
        for _ in range(workers):
            self.add_worker()

    def _start_dask_process(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_OPTIONS]
        return subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _kill_process(process):
    with suppress(ProcessLookupError):
        process.send_signal(signal.SIGKILL)
    process.wait()


def get_dask_environment(address):
    """Return the variables that let a child process connect to the local cluster at `address`."""
    security = get_local_security(address)
    values = {"CA_FILE": security.tls_ca_file, "CLIENT__CERT": security.tls_client_cert}
    values["CLIENT__KEY"] = security.tls_client_key
    return {f"DASK_DISTRIBUTED__COMM__TLS__{name}": value for name, value in values.items()}


def get_prefect_environment():
    """Return the variables that let a child process use this process's Prefect server."""
    api = get_current_settings().api
    return {"PREFECT_API_URL": api.url, "PREFECT_API_AUTH_STRING": api.auth_string.get_secret_value()}
