import threading

import pytest

from mmr_dist.bundle.registry import Registry
from mmr_dist.core.errors import InputError
from mmr_dist.core.storage import Directory
from mmr_dist.stages.pruning import get_store_directory, list_prunable_names, prune_model
from mmr_dist.store import leases
from tests.helpers import assert_same_arrays, upload_directory, write_data
from tests.pipelines.helpers import train_logo


@pytest.fixture
def data(tmp_path):
    return write_data("logo", tmp_path / "data")


def publish_copies(registry, count):
    model = registry.open("model", 1).load().model
    for _ in range(count):
        registry.publish("model", model)


def test_pruning_keeps_aliased_versions_rollback_target_and_leased_store(run, data, tmp_path):
    registry = Registry(tmp_path / "home")
    train_logo(run, data, registry.home.url)
    publish_copies(registry, 5)
    for version in (1, 2, 3):
        registry.promote("model", version)
    reports = registry.home / "reports/model"
    for version in (1, 2):
        reports.write(f"model-{version}-0.html", b"photos")
    size = registry.home.compute_size()
    with leases.hold_run_lease(get_store_directory(registry.home, "model")):
        assert prune_model(registry, "model", keep=1).store_in_use
    planned = prune_model(registry, "model", keep=1, dry_run=True)
    assert (planned.versions, registry.home.compute_size()) == ([1, 4, 5], size)
    assert prune_model(registry, "model", keep=1) == planned
    assert registry.list_versions("model") == [2, 3, 6]
    assert reports.list_names() == ["model-2-0.html"]
    assert registry.home.compute_size() < size - 0.9 * planned.freed_bytes


@pytest.mark.parametrize("on_s3", [False, True])
def test_pruning_removes_cached_data_of_deleted_image(run, data, tmp_path, on_s3, request):
    root = Directory.from_location(request.getfixturevalue("s3") if on_s3 else tmp_path / "root")
    photos, registry = root / "photos", Registry(root / "home")
    store = get_store_directory(registry.home, "model")
    upload_directory(data, photos.url)
    train_logo(run, photos.url, registry.home.url)
    prune_model(registry, "model", keep=1)
    assert store.compute_size() == (store / "images").compute_size() > 0
    assert train_logo(run, photos.url, registry.home.url).images_read == 0

    photos.remove(next(data.glob("*/*")).relative_to(data).as_posix())
    prune_model(registry, "model", keep=1)
    assert store.compute_size() == 0


def test_concurrent_pruning_does_not_affect_run(run, data, tmp_path):
    baseline = train_logo(run, data, tmp_path / "calm")
    registry, done, outcomes = Registry(tmp_path / "raced"), threading.Event(), []

    def prune_repeatedly():
        while not done.wait(0.02):
            outcomes.append(prune_model(registry, "model", keep=1).store_in_use)

    pruner = threading.Thread(target=prune_repeatedly)
    pruner.start()
    try:
        raced = train_logo(run, data, registry.home.url)
    finally:
        done.set()
        pruner.join()
    assert True in outcomes
    assert [stage["steps"] for stage in raced.stages] == [stage["steps"] for stage in baseline.stages]
    assert_same_arrays(baseline.path, raced.path)


def test_directory_without_store_marker_is_not_pruned_or_used(run, data, tmp_path):
    registry = Registry(tmp_path / "project")
    registry.home.write("stores/model/train/a.jpg", b"a shop's photo")
    assert list_prunable_names(registry) == []
    prune_model(registry, "model", keep=1)
    with pytest.raises(InputError, match="holds other files"):
        train_logo(run, data, registry.home.url)
    assert registry.home.read("stores/model/train/a.jpg") == b"a shop's photo"
