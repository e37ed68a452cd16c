"""The local Dask cluster that a run starts when no scheduler is given.

Any client of a scheduler can run code, so it listens only on loopback and requires a certificate made for the run.
"""

import importlib.util
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

lazy import dask
lazy from dask.system import CPU_COUNT
lazy from distributed import LocalCluster, Security

from mmr_dist.core.errors import InputError, MmrError
from mmr_dist.core.progress import report_message
from mmr_dist.core.subprocesses import ManagedSubprocess, start_subprocess

# The scheduler shares the workers' cores, so its monitoring is reduced. Tasks are long, so workers queue none.
DASK_CONFIG = {
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.worker-saturation": 1.0,
    # Dask's HTTP servers cannot be turned off and have no authentication, so they get no routes.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
_DASHBOARD_ROUTES = ["distributed.http.scheduler.info", "distributed.http.statics"]
_DASHBOARD_PORT = 8787  # Dask picks another if it is in use


@dataclass(frozen=True)
class _ClusterHandle:
    security: Security
    supervisor: ManagedSubprocess


_clusters: dict[str, _ClusterHandle] = {}  # those that this process started, by scheduler address


def get_local_security(address: str) -> Security | None:
    """Return the credentials of the cluster at `address`, or None if this process did not start it."""
    return _clusters[address].security if address in _clusters else None


def check_local_workers(address: str) -> None:
    """Raise MmrError if `address` is a local cluster whose workers will not be restarted."""
    if (cluster := _clusters.get(address)) and cluster.supervisor.process.poll() is not None:
        raise MmrError(f"The local workers have exited: {cluster.supervisor.read_last_error().rstrip('.')}.")


def get_default_worker_count() -> int:
    """Return the number of cores available to this process."""
    return CPU_COUNT


@contextmanager
def start_local_cluster(workers: int | None = None, *, dashboard: bool = False) -> Iterator[str]:
    """Yield the scheduler's address without waiting for the workers to join.

    The workers are forked from one subprocess instead of LocalCluster's nannies. The libraries are then imported
    once, and the caller's script is not re-imported, so it needs no `__main__` guard.
    """
    if dashboard and not importlib.util.find_spec("bokeh"):
        raise InputError("Dask's dashboard needs Bokeh. Install it with `pip install bokeh`.")
    routes = {"distributed.scheduler.http.routes": _DASHBOARD_ROUTES} if dashboard else {}
    single_thread_environment = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    with (
        start_subprocess(
            "mmr_dist.cluster.local_workers", environment=os.environ | single_thread_environment
        ) as supervisor,
        dask.config.set(DASK_CONFIG | routes),
        _silence_scheduler_logs(),
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            protocol="tls",
            security=Security.temporary(),
            dashboard_address=f"127.0.0.1:{_DASHBOARD_PORT if dashboard else 0}",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=False,
        ) as cluster,
    ):
        address, security = cluster.scheduler_address, cluster.security
        _clusters[address] = _ClusterHandle(security, supervisor)
        try:
            tls = {name: getattr(security, name) for name in ("tls_ca_file", "tls_worker_cert", "tls_worker_key")}
            worker_count = workers or get_default_worker_count()
            supervisor.send_line(json.dumps({"address": address, "worker_count": worker_count, "tls": tls}))
            if dashboard:
                report_message(f"Dask's dashboard: {cluster.dashboard_link}")
            yield address
        finally:
            del _clusters[address]
            supervisor.stop()


@contextmanager
def _silence_scheduler_logs() -> Iterator[None]:
    """LocalCluster's own `silence_logs` misses the lines that reach Prefect's console handler."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
