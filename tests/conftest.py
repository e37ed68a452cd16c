"""The real services that tests share: one Prefect server, one Dask cluster and one S3 server, all on loopback."""

import os
import signal
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.s3_server import find_free_port, find_seaweed, run_seaweed
from tests.separate_cluster import get_dask_environment, get_prefect_environment

_SCRATCH = tempfile.TemporaryDirectory(prefix="mmr-tests-")
S3_PORT = find_free_port()

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Set before anything starts, so that every worker and command inherits it and nothing looks beyond this machine.
for inherited in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "MMR_", "DASK_"))]:
    del os.environ[inherited]
os.environ |= {
    "PREFECT_HOME": f"{_SCRATCH.name}/prefect",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "AWS_ACCESS_KEY_ID": f"key{uuid.uuid4().hex}",
    "AWS_SECRET_ACCESS_KEY": f"secret{uuid.uuid4().hex}",
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{S3_PORT}",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.fixture(scope="session")
def scheduler():
    """The address of the shared cluster, which has two workers."""
    from mmr_dist.cluster.local import start_local_cluster

    with start_local_cluster(2) as address:
        os.environ |= get_dask_environment(address)
        yield address


@pytest.fixture(scope="session")
def client(scheduler):
    from mmr_dist.cluster.workers import connect_to_scheduler

    with connect_to_scheduler(scheduler, 2) as client:
        yield client


@pytest.fixture
def run(client, tmp_path):
    """A run with an empty store."""
    from threadpoolctl import threadpool_limits

    from mmr_dist.cluster.runner import TaskRunner
    from mmr_dist.core.storage import Directory
    from mmr_dist.store.cache import FeatureStore

    with threadpool_limits(1):
        yield TaskRunner(client, FeatureStore(Directory.from_location(tmp_path / "store")))


@pytest.fixture(scope="session")
def prefect_api():
    """The shared Prefect server's URL. Flows and commands use it from then on."""
    from mmr_dist.pipelines.services import start_prefect_server

    with start_prefect_server() as ready:
        url = ready()
        os.environ |= get_prefect_environment()
        yield url
        del os.environ["PREFECT_API_URL"]


@pytest.fixture(scope="session")
def s3_server():
    if not find_seaweed():
        pytest.skip("no S3 server: install SeaweedFS (`weed`) from conda-forge, as .ci/run does")
    with run_seaweed(Path(_SCRATCH.name, "s3"), S3_PORT):
        yield


@pytest.fixture
def s3(s3_server):
    """An empty s3:// prefix."""
    return f"s3://tests/{uuid.uuid4().hex}"
