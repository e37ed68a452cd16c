"""A real S3 server, SeaweedFS, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

BUCKET = "tests"


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def find_free_port():
    return find_free_ports(1)[0]


def find_seaweed():
    return shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[1] / ".tools/seaweedfs/bin")


@contextmanager
def run_seaweed(directory, port, s3_host="127.0.0.1", options=()):
    """Serves the bucket `tests` to the keys in the environment."""
    directory.mkdir(parents=True, exist_ok=True)
    keys = {"accessKey": os.environ["AWS_ACCESS_KEY_ID"], "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{component}.port{grpc}" for component in ("master", "volume", "filer") for grpc in ("", ".grpc")] + [
        "s3.port.grpc"
    ]
    ports = [f"-{name}={port_number}" for name, port_number in zip(names, find_free_ports(len(names)), strict=True)]
    command = [find_seaweed(), "server", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *ports]
    command += ["-s3", f"-s3.ip.bind={s3_host}", f"-s3.port={port}", "-s3.port.iceberg=0", "-s3.config=s3.json"]
    command += ["-master.telemetry=false", "-master.electionTimeout=1s", "-master.volumeSizeLimitMB=1024"]
    command += ["-volume.max=200", "-volume.minFreeSpace=100MiB", *options]
    environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # growing by seven volumes stalls a new server
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            _create_bucket(server, (s3_host, port), directory / "log")
            yield server
        finally:
            server.kill()


def _create_bucket(server, address, log):
    from mmr_dist.core.storage import get_s3_filesystem

    deadline = time.monotonic() + 120
    while time.monotonic() < deadline and server.poll() is None:
        try:
            socket.create_connection(address).close()
            if not get_s3_filesystem().exists(BUCKET):
                get_s3_filesystem().mkdir(BUCKET)
            get_s3_filesystem().pipe_file(f"{BUCKET}/ready", b"ready" * 1000)
            return
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
