from collections.abc import Iterator
from pathlib import Path

import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.storage import Directory
from mmr_dist.embedding.checkpoint import load_checkpoint
from mmr_dist.embedding.download import WeightsUnavailableError, download_backbone
from mmr_dist.embedding.weights import load_backbone
from tests.embedding.factories import create_tensors, encode_checkpoint, write_checkpoint
from tests.embedding.hub_server import TINY_MODEL, HubState, serve_hub


@pytest.fixture
def hub(monkeypatch: pytest.MonkeyPatch) -> Iterator[HubState]:
    with serve_hub(monkeypatch) as state:
        yield state


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_download_equals_local_checkpoint(hub: HubState, tmp_path: Path, supports_ranges: bool) -> None:
    hub.supports_ranges = supports_ranges
    expected = load_checkpoint(write_checkpoint(tmp_path))
    assert compute_digest(download_backbone(TINY_MODEL).to_arrays()) == compute_digest(expected.to_arrays())


def test_download_requests_only_the_pinned_vision_tower(hub: HubState, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HF_TOKEN", "secret")

    download_backbone(TINY_MODEL)

    assert {path for path, _ in hub.requests} == {f"/tests/tiny/resolve/{'0' * 40}/model.safetensors"}
    assert {name for _, headers in hub.requests for name in headers} == {
        *("Accept-Encoding", "Connection", "Host", "Range", "User-Agent")
    }
    assert hub.sent_byte_count == len(hub.content) - 1000 * 64 * 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"error_status": 403}, "403"),
        ({"content": encode_checkpoint(create_tensors(seed=1))}, "checksum"),
        ({"content": encode_checkpoint(create_tensors())[:-100]}, "truncated"),
        ({"content": b"<html>Sign in to this network</html>"}, "not a safetensors file"),
    ],
    ids=["forbidden", "other-weights", "truncated", "captive-portal"],
)
def test_failed_download_names_the_cause(hub: HubState, change: dict[str, object], message: str) -> None:
    vars(hub).update(change)
    with pytest.raises(WeightsUnavailableError, match=message):
        download_backbone(TINY_MODEL)


def test_offline_mode_sends_no_request(hub: HubState, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(WeightsUnavailableError, match="HF_HUB_OFFLINE"):
        load_backbone(None, Directory.from_location(tmp_path))
    assert not hub.requests


def test_unusable_checkpoint_directory_names_the_cause(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="No such file"):
        load_checkpoint(tmp_path)
    tensors = create_tensors()
    del tensors["head.probe"]
    (tmp_path / "model.safetensors").write_bytes(encode_checkpoint(tensors))
    with pytest.raises(InputError, match=r"'head\.probe' is missing"):
        load_checkpoint(tmp_path)
