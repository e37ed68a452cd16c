import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mmr_dist.bundle.format import ARRAYS
from mmr_dist.bundle.registry import Registry
from mmr_dist.serve import reloader as reloader_module
from mmr_dist.serve.reloader import ModelReloader
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)
from tests.serve.helpers import encode_png, run_server, wait_for_workers, wait_until


@pytest.fixture
def registry(tmp_path):
    """Each version of gate predicts a label with its version number."""
    registry = Registry(tmp_path)
    for version in (1, 2):
        registry.publish("gate", Brightness([f"from gate:{version}"], [0]))
    registry.promote("gate", 1)
    return registry


def test_promotion_and_rollback_under_load_fail_no_request(registry):
    stop, served_versions = threading.Event(), []

    def send_requests(client):
        while not stop.is_set():
            response = client.post("/predict", content=encode_png(0)).raise_for_status().json()
            assert response["objects"][0]["label"] == f"from {response['bundle']}"
            served_versions.append(response["bundle"])

    with run_server("gate@production", registry.home, workers=2) as client, ThreadPoolExecutor(4) as pool:
        wait_for_workers(client, 1)
        callers = [pool.submit(send_requests, client) for _ in range(4)]
        try:
            wait_until(lambda: served_versions[-1:] == ["gate:1"], 30)
            registry.promote("gate", 2)
            wait_until(lambda: served_versions[-8:] == ["gate:2"] * 8, 30)
            registry.rollback("gate")
            wait_until(lambda: served_versions[-8:] == ["gate:1"] * 8, 30)
        finally:
            stop.set()
        assert [caller.exception() for caller in callers] == [None] * 4


def test_corrupt_version_keeps_current_version_until_repaired(registry, monkeypatch, caplog):
    follower = ModelReloader("gate", registry.home)
    follower.refresh()
    registry.promote("gate", 2)
    arrays = Path(registry.get_uri("gate", 2), ARRAYS)
    valid_content = arrays.read_bytes()
    arrays.write_bytes(valid_content[:-1])
    monkeypatch.setattr(reloader_module, "RETRY_SECONDS", 0)

    for _ in range(3):
        follower.refresh()
    assert (follower.bundle.reference, follower.ready, caplog.text.count("checksum")) == ("gate:1", True, 1)

    arrays.write_bytes(valid_content)
    follower.refresh()
    assert (follower.bundle.reference, follower.error_message) == ("gate:2", None)


def test_version_that_fails_warm_up_is_not_activated(registry, monkeypatch):
    reloader = ModelReloader("gate@production", registry.home)
    reloader.refresh()
    registry.promote("gate", 2)
    monkeypatch.setattr(Brightness, "predict", lambda *_, **__: 1 / 0)

    reloader.refresh()

    assert (reloader.bundle.reference, reloader.error_message) == ("gate:1", "division by zero")


def test_serving_continues_while_storage_is_unavailable(registry, tmp_path):
    reloader = ModelReloader("gate@production", registry.home)
    reloader.refresh()
    (tmp_path / "bundles").rename(tmp_path / "away")
    reloader.refresh()
    assert (reloader.ready, "no bundle 'gate'" in reloader.error_message) == (True, True)

    (tmp_path / "away").rename(tmp_path / "bundles")
    reloader.refresh()
    assert reloader.error_message is None
