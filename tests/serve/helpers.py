"""The real server on a loopback port, in a thread of the test's process."""

import io
import threading
import time
from contextlib import contextmanager

import httpx
from PIL import Image

from mmr_dist.serve.app import create_app
from mmr_dist.serve.limits import ServerLimits
from mmr_dist.serve.origins import OriginPolicy
from mmr_dist.serve.reloader import ModelReloader
from mmr_dist.serve.server import create_listener, create_server, get_url


@contextmanager
def run_server(bundle, home=None, *, token=None, allowed_hosts=(), wait=True, **limit_overrides):
    """Yield an HTTP client for the server."""
    limits = ServerLimits(**{"workers": 1, **limit_overrides})
    app = create_app(ModelReloader(bundle, home), limits, OriginPolicy("127.0.0.1", allowed_hosts), token, 0.02)
    server = create_server(app, limits)
    with create_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=get_url(listener), timeout=120, trust_env=False, verify=False) as client:
                wait_until(lambda: not wait or client.get("/ready").is_success)
                yield client
        finally:
            server.should_exit = True
            thread.join()


def wait_for_workers(client, count):
    wait_until(lambda: f"mmr_idle_processes {count}.0" in client.get("/metrics").text)


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition was not met before the timeout"
        time.sleep(0.01)


def encode_png(level, size=(8, 6)):
    encoded = io.BytesIO()
    Image.new("L", size, level).save(encoded, "PNG")
    return encoded.getvalue()
