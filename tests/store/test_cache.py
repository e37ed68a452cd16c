from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr

from mmr_dist.core import sources, versions
from mmr_dist.core.storage import Directory
from mmr_dist.ingest.batches import get_ingest_version
from mmr_dist.ingest.image_refs import ImageRef
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.stages.logo.fit import create_extractors
from mmr_dist.store.cache import CorruptEntryError, FeatureStore, RowChunkedArray, retry_on_corruption

ARRAYS = {
    "many chunks": np.random.default_rng(0).integers(0, 256, (3000, 400), np.uint8),
    "shard": np.random.default_rng(1).integers(0, 256, (40, 100), np.uint8).view(RowChunkedArray),
    "zeros": np.zeros(5, np.float32),
    "empty": np.zeros((0, 3), bool),
    "scalar": np.float64(2.5),
}


@pytest.fixture
def entry(tmp_path):
    entry = FeatureStore(Directory.from_location(tmp_path)).get_entry("task", 1)
    entry.write(ARRAYS)
    return entry


@pytest.mark.parametrize("home_fixture", ["tmp_path", "s3"])
def test_arrays_round_trip(home_fixture, request):
    store = FeatureStore(Directory.from_location(request.getfixturevalue(home_fixture)) / "store")
    entry = store.get_entry("task", 1)
    assert not entry.exists()
    entry.write(ARRAYS)
    assert store.list_entries("task") == [entry]
    for name, array in entry.read_all().items():
        np.testing.assert_array_equal(array, np.asarray(ARRAYS[name]), strict=True)
    rows = np.array([2999, 0, 1500])
    np.testing.assert_array_equal(entry.read_rows("many chunks", rows), ARRAYS["many chunks"][rows])
    assert entry.get_shape("empty") == (0, 3)
    read_rows = entry.open_rows("shard")
    for rows in np.array([[3, 4], [39, 7]]):
        np.testing.assert_array_equal(read_rows(rows), ARRAYS["shard"][rows])


def test_zarr_library_opens_stored_array(entry, tmp_path):
    (directory,) = tmp_path.rglob("many chunks")
    np.testing.assert_array_equal(zarr.open_array(directory)[:], ARRAYS["many chunks"])


def test_key_depends_on_inputs_but_not_directory(tmp_path):
    here, there = (
        FeatureStore(Directory.from_location(tmp_path / "here")),
        FeatureStore(Directory.from_location(tmp_path / "there")),
    )
    entry = here.get_entry("task", 1)
    assert entry == there.get_entry("task", 1)
    assert entry != here.get_entry("task", 2)


@pytest.mark.parametrize(
    ("edited_module", "is_ingest_affected", "is_task_affected"),
    [
        ("mmr_dist.cli.train", False, False),
        ("mmr_dist.report.pages", False, False),
        ("mmr_dist.detector.model", False, False),
        ("mmr_dist.boosting.adaboost", False, True),  # the task's module
        ("mmr_dist.boosting.trees", False, True),  # imported by the task's module
        ("mmr_dist.data.images", True, True),
        (type(create_extractors(LogoSettings())[0]).__module__, True, True),  # reaches the task through an ImageRef
    ],
)
def test_key_covers_only_the_code_that_a_task_runs(edited_module, is_ingest_affected, is_task_affected, monkeypatch):
    def compute_keys():
        versions.get_code_version.cache_clear()
        sources.hash_module_sources.cache_clear()
        ingest_version = get_ingest_version(create_extractors(LogoSettings()))
        image = ImageRef("key", "", None, 1, 1, None, (), ingest_version)
        return ingest_version, FeatureStore(Directory("unused")).get_entry("boosting.adaboost.boost", [image]).key

    def scan_edited_module(name, scan_module=sources._scan_module):
        return ("edited", scan_module(name)[1]) if name == edited_module else scan_module(name)

    with monkeypatch.context() as patched:
        patched.setattr(sources, "_scan_module", scan_edited_module)
        edited_keys = compute_keys()
    changed = [edited != original for edited, original in zip(edited_keys, compute_keys(), strict=True)]
    assert changed == [is_ingest_affected, is_task_affected]


def test_concurrent_writers_leave_one_valid_copy(tmp_path):
    entry = FeatureStore(Directory.from_location(tmp_path)).get_entry("task")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(entry.write, [ARRAYS] * 4))
    np.testing.assert_array_equal(entry.read("many chunks"), ARRAYS["many chunks"])
    assert len(list(tmp_path.rglob("many chunks"))) == 1


def flip_bit(path: Path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


CORRUPTIONS = {
    "missing": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "cut to three bytes": lambda path: path.write_bytes(path.read_bytes()[:3]),
    "zeroed": lambda path: path.write_bytes(bytes(4)),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-10]),
    "flipped": flip_bit,
}


@pytest.fixture(params=["BatchedCodecPipeline", "FusedCodecPipeline"])
def codec_pipeline(request):
    with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{request.param}"}):
        yield


@pytest.mark.usefixtures("codec_pipeline")
@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize(
    "file", ["task/*/*/many chunks/c.1.0", "task/*/*/zeros/c.0", "task/*/*/shard/c.0.0", "task/*.json"]
)
def test_corruption_is_detected_and_invalidates_entry(entry, tmp_path, file, corruption):
    (path,) = tmp_path.glob(file)
    CORRUPTIONS[corruption](path)
    with pytest.raises(CorruptEntryError):
        entry.read_rows("shard", np.arange(1, 39)) if "shard" in file else entry.read_all()
    assert not entry.exists()
    entry.write(ARRAYS)
    np.testing.assert_array_equal(entry.read("zeros"), ARRAYS["zeros"])


def test_retries_stop_on_persistent_corruption():
    calls = []

    def raise_corruption():
        calls.append(1)
        raise CorruptEntryError("the same one")

    with pytest.raises(CorruptEntryError):
        retry_on_corruption(raise_corruption)
    assert len(calls) == 4
