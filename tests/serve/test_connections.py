import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from mmr_dist.bundle.registry import Registry
from tests.bundle.brightness import Brightness, brightness_kind  # noqa: F401
from tests.bundle.samples import get_latest_sample
from tests.s3_server import find_free_port
from tests.serve.environments import run_server_command
from tests.serve.helpers import encode_png, run_server

HEALTH_REQUEST = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def bundle(tmp_path):
    return Registry(tmp_path).publish("gate", Brightness()).uri


def open_connection(client, data=b""):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)
    connection.sendall(data)
    return connection


def read_until_closed(connection):
    chunks = []
    with suppress(ConnectionResetError):
        chunks += iter(lambda: connection.recv(4096), b"")
    return b"".join(chunks)


def test_incomplete_headers_time_out_but_slow_bodies_do_not(bundle):
    image = encode_png(0)
    headers = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(image)
    with (
        run_server(bundle, header_seconds=0.3) as client,
        open_connection(client, headers) as uploading,
        open_connection(client) as silent,
        open_connection(client, HEALTH_REQUEST[:20]) as incomplete,
        open_connection(client, HEALTH_REQUEST) as reused,
    ):
        assert reused.recv(12) == b"HTTP/1.1 200"
        reused.sendall(HEALTH_REQUEST[:20])
        assert read_until_closed(silent) == read_until_closed(incomplete) == b""
        assert b"HTTP/1.1" not in read_until_closed(reused)
        uploading.sendall(image)
        assert uploading.recv(12) == b"HTTP/1.1 200"


def test_longest_idle_connection_is_evicted_at_limit(bundle):
    with run_server(bundle, max_connections=4, header_seconds=600) as client, ExitStack() as stack:
        connections = [stack.enter_context(open_connection(client)) for _ in range(8)]
        assert [read_until_closed(connection) for connection in connections[:4]] == [b""] * 4
        connections[-1].sendall(HEALTH_REQUEST)
        assert connections[-1].recv(12) == b"HTTP/1.1 200"


@pytest.mark.slow
def test_server_responds_with_more_idle_connections_than_file_descriptors():
    directory = get_latest_sample("logo")
    command = ["prlimit", "--nofile=256", Path(sys.executable).with_name("mmr"), "serve", directory / "bundle.zip"]
    with run_server_command(command, find_free_port(), "/ready") as client, ExitStack() as stack:
        for _ in range(400):
            stack.enter_context(open_connection(client))
        assert stack.enter_context(open_connection(client, HEALTH_REQUEST)).recv(12) == b"HTTP/1.1 200"
        assert client.post("/predict", content=(directory / "0.jpg").read_bytes()).is_success
        assert "mmr_bundle_stale 0.0" in client.get("/metrics").text
