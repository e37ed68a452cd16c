import os
import re

import httpx
import psutil
import pytest
from distributed import Client, LocalCluster, Security

from mmr_dist.cluster.local import start_local_cluster
from mmr_dist.cluster.workers import connect_to_scheduler
from mmr_dist.core.errors import MmrError
from mmr_dist.core.progress import observe_progress


def list_listening_addresses(processes):
    return [c.laddr for process in processes for c in process.net_connections() if c.status == "LISTEN"]


def test_local_cluster_listens_only_on_loopback(client):
    addresses = list_listening_addresses([psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())])
    assert len(addresses) >= 3
    assert {address.ip for address in addresses} == {"127.0.0.1"}


def test_client_without_the_run_certificate_is_rejected(client, scheduler):
    with pytest.raises((OSError, RuntimeError)):
        Client(scheduler, security=Security.temporary(), timeout=1, set_as_default=False)
    with pytest.raises(OSError):
        Client(scheduler.replace("tls://", "tcp://"), timeout=0.3, set_as_default=False)
    http_port = client.scheduler_info()["services"]["dashboard"]
    assert httpx.get(f"http://127.0.0.1:{http_port}/json/identity.json", trust_env=False).status_code == 404


@pytest.mark.slow
def test_dashboard_is_served_on_request():
    titles = []
    with observe_progress(lambda progress: titles.append(progress.title)), start_local_cluster(1, dashboard=True):
        url = re.search(r"http://127\.0\.0\.1:\d+/status", titles[0])[0]
        assert "Dask" in httpx.get(url, trust_env=False, timeout=60).text


@pytest.mark.slow
def test_worker_that_cannot_start_is_reported_after_a_few_attempts(monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__LIFETIME__STAGGER", "1 fortnight")
    with (
        pytest.raises(MmrError, match=r"local workers have exited: a worker failed to start .*fortnight"),
        start_local_cluster(1) as address,
        connect_to_scheduler(address),
    ):
        pass


@pytest.mark.slow
def test_adaptive_cluster_starts_from_zero_workers():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "processes": False}
    with LocalCluster(n_workers=0, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **options) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        with connect_to_scheduler(cluster.scheduler_address, timeout=60) as client:
            assert len(client.nthreads()) == 1
