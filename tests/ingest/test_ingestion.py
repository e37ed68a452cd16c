import os
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from mmr_dist.core.crops import Crop, get_image_rect
from mmr_dist.core.errors import InputError
from mmr_dist.data.deduplication.thumbnails import create_thumbnails
from mmr_dist.data.demo.datasets import write_backgrounds, write_logos
from mmr_dist.data.images import read_image
from mmr_dist.data.reading import read_dataset, read_images
from mmr_dist.data.splits import find_groups
from mmr_dist.ingest.crop_cache import CropCache
from mmr_dist.ingest.image_refs import group_by_storage_order, load_stored_crops
from mmr_dist.ingest.ingestion import ingest_dataset
from mmr_dist.store.cache import CorruptEntryError
from tests.helpers import upload_directory


@dataclass(frozen=True)
class SubsamplingExtractor:
    step: int = 1

    def __call__(self, rgb, boxes):
        return [Crop(rgb[:: self.step, :: self.step], get_image_rect(rgb)), Crop(rgb[:3, :5, 0], get_image_rect(rgb))]


@pytest.fixture
def data(tmp_path):
    return write_logos(tmp_path / "data", 2, 20)


def list_images(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def ingest_directory(run, data, extractors=(SubsamplingExtractor(),)):
    return ingest_dataset(run, read_dataset(data), None, extractors)


def test_crops_round_trip_for_each_extractor(run, data):
    for step, result in zip(
        (1, 2),
        ingest_directory(run, data, (SubsamplingExtractor(1), SubsamplingExtractor(2))).create_training_sets(),
        strict=True,
    ):
        assert len(result.images) == 40
        for image, (first, second) in zip(result.images, load_stored_crops(result.images), strict=True):
            rgb = read_image(image.sample.uri)
            np.testing.assert_array_equal(first.pixels, rgb[::step, ::step])
            np.testing.assert_array_equal(second.pixels, rgb[:3, :5, 0])


def test_storage_order_groups_span_few_batches(run, data, monkeypatch):
    monkeypatch.setattr("mmr_dist.ingest.stored_images._MAX_BATCH_FILES", 10)
    image_refs = ingest_directory(run, data).create_training_sets()[0].images

    blocks = group_by_storage_order(image_refs, 10)

    assert sorted(np.concatenate(blocks)) == list(range(40))
    assert [len({image_refs[index].batch for index in block}) for block in blocks] == [1, 1, 1, 1]


@pytest.mark.parametrize("on_s3", [False, True])
def test_only_new_images_are_read(run, data, tmp_path, on_s3, request):
    uri = upload_directory(data, request.getfixturevalue("s3")) if on_s3 else data
    first, again = ingest_directory(run, uri), ingest_directory(run, uri)
    more = write_logos(tmp_path / "more", 2, 1, seed=1)
    for path in list_images(more):
        path.rename(path.with_stem("new"))
    upload_directory(more, uri)
    grown = ingest_directory(run, uri)
    assert (first.read_count, again.read_count, grown.read_count) == (40, 0, 2)
    assert first.fingerprint == again.fingerprint != grown.fingerprint


def test_change_with_same_size_and_mtime_is_detected(run, data):
    path = list_images(data)[0].with_name("plain.bmp")
    Image.new("RGB", (32, 32), "red").save(path)
    before, times = ingest_directory(run, data), path.stat()
    Image.new("RGB", (32, 32), "blue").save(path)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = ingest_directory(run, data)
    assert after.read_count == 1
    assert after.fingerprint != before.fingerprint


def test_extractor_settings_invalidate_cache(run, data):
    ingest_directory(run, data)
    assert ingest_directory(run, data, (SubsamplingExtractor(2),)).read_count == 40


def test_result_is_invariant_to_file_names_and_order(run, data):
    before = ingest_directory(run, data)
    for index, path in enumerate(reversed(list_images(data))):
        path.rename(path.with_stem(f"renamed {index:03}"))
    after = ingest_directory(run, data)
    assert after.fingerprint == before.fingerprint
    assert after.create_training_sets()[0].images == before.create_training_sets()[0].images


def test_the_file_list_is_frozen(run, data):
    dataset = read_dataset(data)
    deleted, source = list_images(data)[:2]
    deleted.unlink()
    shutil.copy(source, source.with_stem("late"))
    result = ingest_dataset(run, dataset, None, (SubsamplingExtractor(),))
    assert len(result.create_training_sets()[0].images) == 39
    assert [item.reason for item in result.skipped] == ["is missing or cannot be opened"]


def test_bad_and_contradictory_files_are_skipped_and_listed(run, data):
    paths = list_images(data)
    paths[0].write_bytes(paths[0].read_bytes()[:200])
    shutil.copy(paths[1], paths[-1].with_stem("copy"))
    result = ingest_directory(run, data)
    assert len(result.create_training_sets()[0].images) == 38
    assert sum("is labelled both" in item.reason for item in result.skipped) == 2
    assert any(item.name.endswith(paths[0].name) for item in result.skipped)


def test_too_many_unreadable_files_raise(run, data):
    for path in list_images(data)[::4]:
        path.write_bytes(b"not an image")
    with pytest.raises(InputError, match="10 of the 40 images"):
        ingest_directory(run, data)


def test_only_corrupt_batch_is_reingested(run, data, tmp_path):
    image_refs = ingest_directory(run, data).create_training_sets()[0].images
    batch = image_refs[0].batch
    next(tmp_path.rglob(f"{batch.key}/*/small_crops/c.*")).unlink()
    with pytest.raises(CorruptEntryError):
        load_stored_crops(image_refs)
    again = ingest_directory(run, data)
    assert again.read_count == sum(image.batch == batch for image in image_refs) < 40
    assert len(load_stored_crops(again.create_training_sets()[0].images)) == 40


def test_crop_cache_keeps_the_most_recently_used_crops(run, data):
    images = ingest_directory(run, data).create_training_sets()[0].images
    batch, cache = images[0].batch, CropCache(max_bytes=30_000)  # two of the 64 x 64 RGB crops
    first, second, third = [image.crop_locations[0] for image in images if image.batch == batch][:3]
    for location in (first, second, first, third):
        cache.read_crops(batch, [location])[location].pixels[:] = 0
    batch.remove()
    assert all(crop.pixels.any() for crop in cache.read_crops(batch, [first, third]).values())
    with pytest.raises(CorruptEntryError):
        cache.read_crops(batch, [second])


def test_group_names_change_fingerprint(run, data):
    rows = [f"{path.relative_to(data)},{path.parent.name}" for path in list_images(data)]
    (data / "labels.csv").write_text("\n".join(["image,label", *rows]))
    ungrouped = ingest_directory(run, data / "labels.csv")
    (data / "labels.csv").write_text(
        "\n".join(["image,label,group", *(f"{row},{index}" for index, row in enumerate(rows))])
    )
    assert ingest_directory(run, data / "labels.csv").fingerprint != ungrouped.fingerprint


def test_duplicate_backgrounds_share_a_group(run, data, tmp_path):
    first = min(list_images(backgrounds := write_backgrounds(tmp_path / "backgrounds", 4)))
    Image.open(first).save(backgrounds / "copy.jpg", quality=60)
    (result,) = ingest_dataset(
        run, read_dataset(data), read_images(backgrounds), (SubsamplingExtractor(),)
    ).create_training_sets()
    groups = dict(zip((image.sample.name for image in result.backgrounds), result.background_groups, strict=True))
    assert groups["copy.jpg"] == groups[first.name]
    assert len(set(groups.values())) == 4


def test_unchanged_run_reads_only_the_consolidated_index(run, data, monkeypatch):
    first = ingest_directory(run, data)
    monkeypatch.delattr("mmr_dist.ingest.batch_index.read_batch_index")
    again = ingest_directory(run, data)
    locations = [
        [(image.batch, image.crop_locations) for image in each.create_training_sets()[0].images]
        for each in (first, again)
    ]
    assert locations[0] == locations[1]


def test_file_that_becomes_readable_replaces_its_error(run, data):
    dataset, path = read_dataset(data), list_images(data)[0]
    moved = path.rename(data.with_name("moved"))
    for _ in range(2):
        assert len(ingest_dataset(run, dataset, None, (SubsamplingExtractor(),)).skipped) == 1
    moved.rename(path)
    result = ingest_dataset(run, dataset, None, (SubsamplingExtractor(),))
    assert (result.read_count, result.skipped) == (1, [])


def test_thumbnails_are_in_the_order_of_the_images(run, data):
    result = ingest_directory(run, data)
    expected = [create_thumbnails(read_image(image.sample.uri)) for image in result.create_training_sets()[0].images]
    np.testing.assert_array_equal(result.leakage_index.thumbnails[:], expected)


@pytest.mark.parametrize("has_boxes", [False, True])
def test_distributed_grouping_equals_local_grouping(run, data, monkeypatch, has_boxes):
    for path in list_images(data)[::4]:
        Image.open(path).convert("RGB").save(path.with_name(f"copy {path.stem}.jpg"), quality=90)
    if has_boxes:  # the first shard has none
        rows = [
            f"{path.relative_to(data)},{'8,8,20,20' if index > 20 else ',,,'}"
            for index, path in enumerate(list_images(data))
        ]
        (data / "boxes.csv").write_text("\n".join(["image,x,y,width,height", *rows]))
    monkeypatch.setattr("mmr_dist.ingest.ingestion._MIN_DISTRIBUTED_GROUPING", 0)
    monkeypatch.setattr("mmr_dist.ingest.distributed_search._MAX_IMAGES_PER_SHARD", 18)
    monkeypatch.setattr("mmr_dist.ingest.distributed_search._PAIRS_PER_TASK", (150, 150))
    result = ingest_directory(run, data)
    expected = find_groups(result.images.samples, result.images.content_hashes, result.leakage_index.thumbnails)
    np.testing.assert_array_equal(result.groups, expected)
    assert len(expected) == 50 > len(set(expected))


def test_large_and_small_crops_round_trip_after_compaction(run, data):
    pixels = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    Image.fromarray(pixels).save(list_images(data)[0].with_name("0 large.png"))
    before = ingest_directory(run, data).create_training_sets()[0].images
    for path in list_images(data)[1::7]:
        path.unlink()
    after = ingest_directory(run, data)
    images = after.create_training_sets()[0].images
    assert after.read_count == 0
    assert not {image.batch for image in before} & {image.batch for image in images}
    assert any(image.width == 400 for image in images)
    for image, (crop, _) in zip(images, load_stored_crops(images), strict=True):
        np.testing.assert_array_equal(crop.pixels, read_image(image.sample.uri))
