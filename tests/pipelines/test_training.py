import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import mmr_dist
from mmr_dist.bundle.registry import Registry
from mmr_dist.core.errors import InputError
from mmr_dist.core.storage import Directory
from mmr_dist.core.storage_errors import StorageError
from mmr_dist.ingest.batches import decode_file_records
from mmr_dist.pipelines import training
from mmr_dist.store import leases
from mmr_dist.store.cache import FeatureStore
from mmr_dist.store.cleanup import remove_unused_entries
from tests.embedding.factories import write_checkpoint
from tests.helpers import LOGO, assert_same_arrays, write_data
from tests.pipelines.helpers import prepare_logo_run, train_logo


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data("logo", tmp_path_factory.mktemp("data"))


def count_computed_tasks(result):
    return sum(stage["steps"] - stage["reused"] for stage in result.stages)


def test_only_a_change_publishes_a_version(run, data, tmp_path):
    first = train_logo(run, data, tmp_path)
    same = train_logo(run, data, tmp_path)
    moved = train_logo(run, shutil.copytree(data, tmp_path / "moved"), tmp_path)
    reseeded = train_logo(run, data, tmp_path, seed=1)
    assert [result.bundle for result in (first, same, moved, reseeded)] == ["model:1"] * 3 + ["model:2"]
    assert (same.published, count_computed_tasks(same), reseeded.images_read) == (False, 0, 0)


def test_run_key_depends_on_the_content_of_the_checkpoint(run, data, tmp_path):
    def compute_run_key(weights_seed):
        settings = {"embedding.weights": str(write_checkpoint(tmp_path / "checkpoint", weights_seed))}
        _, inputs = prepare_logo_run(run, data, tmp_path, kind="make-model", settings=settings)
        return training._compute_run_key(inputs, SimpleNamespace(fingerprint=""))

    assert compute_run_key(0) == compute_run_key(0) != compute_run_key(1)


def test_training_and_evaluation_apply_the_same_label_map(run, data, tmp_path):
    test_data = shutil.copytree(data, tmp_path / "test")
    rows = [
        f"{path.relative_to(test_data)},some {path.parent.name},{path.parent.name}" for path in test_data.glob("*/*")
    ]
    (test_data / "labels.csv").write_text("\n".join(["image,label,make", *rows]))
    (label_map := tmp_path / "map.csv").write_text(f"name,label\n{min(data.iterdir()).name},renamed\n")
    run, inputs = prepare_logo_run(run, data, tmp_path, test=test_data, settings=LOGO | {"label_map": label_map})
    ingested = training.ingest_images.fn(run, inputs)
    fit_result, _ = training.fit_model.fn(run, inputs, ingested)
    test_result = training.evaluate_model.fn(run, inputs, ingested, fit_result.model)
    bundle = training.publish_bundle.fn(run, inputs, ingested, fit_result, test_result).load()

    assert "renamed" in bundle.manifest.labels
    assert {image.sample.label for image in test_result.predictions.images} == set(bundle.manifest.labels)
    assert bundle.evaluate(test_data)["accuracy"] == test_result.predictions.compute_metrics().to_json()["accuracy"]


def test_corrupt_chunks_are_rebuilt_and_valid_entries_reused(run, data, tmp_path):
    first = train_logo(run, data, tmp_path / "home")
    shutil.move(tmp_path / "home/bundles", tmp_path / "bundles")
    for task_directory in [*(tmp_path / "home/stores/model").glob("logo.*"), tmp_path / "home/stores/model/images"]:
        for chunk in sorted(min(task_directory.glob("*/")).rglob("c.*")):
            chunk.write_bytes(chunk.read_bytes()[:-1])
    again = train_logo(run, data, tmp_path / "home")
    assert again.images_read == first.images
    assert_same_arrays(tmp_path / "bundles/model/1", again.path)


def test_corrupt_latest_version_is_replaced(run, data, tmp_path):
    train_logo(run, data, tmp_path)
    (tmp_path / "bundles/model/1/arrays.safetensors").write_bytes(b"")
    assert train_logo(run, data, tmp_path).bundle == "model:2"


def fit_logo(run, data, home):
    """Return the arguments of `publish_bundle`."""
    run, inputs = prepare_logo_run(run, data, home)
    fit_result, ingested = training.fit_model.fn(run, inputs, training.ingest_images.fn(run, inputs))
    return run, inputs, ingested, fit_result, None


@pytest.mark.parametrize("home_fixture", ["tmp_path", "s3"])
@pytest.mark.slow
def test_concurrent_runs_publish_distinct_valid_versions(run, data, home_fixture, request):
    home = str(request.getfixturevalue(home_fixture))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: training.publish_bundle.fn(*fit_logo(run, data, home)), range(2))
    assert {first.reference, second.reference} == {"model:1", "model:2"}
    assert_same_arrays(first.uri, second.uri)


def test_failed_publish_preserves_versions_and_retry_publishes_once(run, data, tmp_path, monkeypatch):
    train_logo(run, data, tmp_path, seed=1)
    arguments = fit_logo(run, data, tmp_path)

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(Directory, "write", raise_disk_full)
        with pytest.raises(StorageError, match="No space"):
            training.publish_bundle.fn(*arguments)
    assert mmr_dist.load("model@latest", home=tmp_path).reference == "model:1"
    monkeypatch.setattr(training, "task_run", SimpleNamespace(run_count=2))
    for _ in range(2):
        training.publish_bundle.fn(*arguments)
    assert len(Registry(tmp_path).list_versions("model")) == 2


def test_model_name_cannot_change_kind(run, data, tmp_path):
    train_logo(run, data, tmp_path)
    with pytest.raises(InputError, match="'model' names a logo model"):
        prepare_logo_run(run, data, tmp_path, kind="make-model", settings={})


@pytest.mark.parametrize("home_fixture", ["tmp_path", pytest.param("s3", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_cleanup_leaves_what_a_run_from_an_empty_store_would(run, data, tmp_path, home_fixture, request):
    data, root = (
        shutil.copytree(data, tmp_path / "data"),
        Directory.from_location(request.getfixturevalue(home_fixture)),
    )

    def list_stage_entries(home):
        store = root / home / "stores/model"
        # SeaweedFS lists an emptied directory for a while.
        return {
            (name, entry)
            for name in set(store.list_names()) - {"images", "leases"}
            for entry in (store / name).list_names()
            if entry.endswith(".json") or (store / name / entry).compute_size()
        }

    train_logo(run, data, (root / "used").url, clean=True)
    (deleted := min(data.glob("*/*"))).unlink()
    second, fresh = (train_logo(run, data, (root / home).url, clean=True) for home in ("used", "fresh"))
    assert not train_logo(run, data, (root / "used").url, clean=True).published

    assert second.images_read == 0
    assert_same_arrays(second.path, fresh.path)
    assert list_stage_entries("used") == list_stage_entries("fresh")
    assert Registry(root / "used").list_versions("model") == [1, 2]
    (name,) = (images := root / "used/stores/model/images").list_names()
    batches = FeatureStore(images / name).list_entries("ingest.batches.ingest_batch")
    stored_uris = [file.uri for batch in batches for file in decode_file_records(batch.read("files"))]
    assert len(stored_uris) == second.images
    assert str(deleted) not in stored_uris


def test_cleanup_is_skipped_while_another_run_holds_a_lease(run):
    with leases.hold_run_lease(run.store.directory):
        (entry := FeatureStore(run.store.directory).get_entry("other")).write({})
        remove_unused_entries(run.store)
        assert entry.exists()
    remove_unused_entries(run.store)
    assert not entry.exists()
