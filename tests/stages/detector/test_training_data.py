from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmr_dist.core.errors import DataChangedError, InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box, Dataset, Sample
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.stages.detector.crop_extractor import DetectorCropExtractor, select_crop_location
from mmr_dist.stages.detector.negatives import NegativeCollector
from mmr_dist.stages.detector.sources import load_scan_inputs
from mmr_dist.stages.detector.training_data import DetectorTrainingData
from mmr_dist.stages.detector.windows import (
    WindowSelection,
    count_windows,
    read_windows,
    select_windows,
    split_into_blocks,
    take_windows,
)
from tests.detector.reference import make_texture

CAR = Box(Rect(20, 20, 50, 20), "car")


@pytest.fixture
def prepare_training_data(run, tmp_path):
    def write_dataset(name, images, boxes):
        samples = []
        for number, pixels in enumerate(images):
            path = tmp_path / f"{name}{number}.bmp"
            cv2.imwrite(str(path), pixels)
            samples.append(Sample(str(path), path.name, compute_digest(pixels), 1, boxes=boxes))
        return Dataset(name, name, tuple(samples))

    def prepare(images, backgrounds=(), boxes=(CAR,), **settings):
        settings, extra = (
            DetectorSettings(**settings),
            write_dataset("images", backgrounds, ()) if backgrounds else None,
        )
        (data,) = ingest_training_sets(
            run, write_dataset("boxes", images, boxes), extra, (DetectorCropExtractor(settings.label),)
        )
        return DetectorTrainingData.from_training_set(data, settings, 0)

    return prepare


def make_photos(count, grey=False):
    return [make_texture(120, 90, seed)[..., 0] if grey else make_texture(120, 90, seed) for seed in range(count)]


def test_colour_brings_grey_copies_and_grey_objects_turn_colour_off(prepare_training_data):
    config = prepare_training_data(make_photos(2), make_photos(2, grey=True)).config
    assert config.window.colour
    assert config.grey_fraction > 0
    assert not prepare_training_data(make_photos(2, grey=True), make_photos(2)).config.window.colour


def test_boxes_are_partitioned_into_objects_ignored_and_other_classes(prepare_training_data):
    odd, sign = Box(Rect(80, 10, 15, 60), "car"), Box(Rect(0, 50, 30, 30), "sign")
    training_data = prepare_training_data(
        make_photos(1), boxes=(CAR, odd, sign, replace(sign, ignore=True)), label="car", shape_tolerance=1.8
    )
    (loaded,) = load_scan_inputs(training_data.sample_sources("any", 1e6), training_data.config, 0)
    usual, unusual = (CAR, odd) if training_data.config.window.aspect > 1 else (odd, CAR)
    np.testing.assert_array_equal(loaded.image.objects, [usual.rect])
    np.testing.assert_array_equal(loaded.image.ignored, [unusual.rect, sign.rect])
    np.testing.assert_array_equal(loaded.image.other_class_boxes, [sign.rect])


def test_a_large_photo_is_stored_small_and_read_again_for_small_objects(prepare_training_data):
    training_data = prepare_training_data([make_texture(1600, 900)])
    (image,), sources = training_data.data.images, training_data.sample_sources("any", 1)
    assert sum(np.prod(location.shape) for location in image.crop_locations) < 650_000
    object_crop = select_crop_location(image, np.array(CAR.rect, float))
    assert object_crop.shape[1] == object_crop.region.width < 200
    assert next(load_scan_inputs(sources, training_data.config, 0)).image.pixels.shape == (900, 1600, 3)

    Path(image.sample.uri).write_bytes(b"another")
    with pytest.raises(DataChangedError, match="changed during training"):
        next(load_scan_inputs(sources, training_data.config, 0))


def test_a_large_object_gets_a_small_crop_and_an_unscannable_overview_is_a_thumbnail():
    rgb, boxes = make_texture(1600, 900), (Box(Rect(400, 300, 600, 240), "car"),)
    overview, object_crop = DetectorCropExtractor(None)(rgb, boxes)
    assert object_crop.pixels.size < overview.pixels.size / 5
    thumbnail, same_crop = DetectorCropExtractor(None, min_search_size=96)(rgb, boxes)
    assert thumbnail.pixels.size < overview.pixels.size / 50
    np.testing.assert_array_equal(same_crop.pixels, object_crop.pixels)
    (unlabelled,) = DetectorCropExtractor(None, min_search_size=96)(rgb, ())
    np.testing.assert_array_equal(unlabelled.pixels, overview.pixels)


def test_no_negative_is_used_twice(prepare_training_data, run):
    flat = make_texture(120, 90)
    flat[45:] = 99
    training_data = prepare_training_data([flat])
    collector, sources = NegativeCollector(run, training_data.config), training_data.sample_sources("any", 1e6)
    selections = collector.collect_windows("first", "first", sources, 3000) + collector.collect_windows(
        "second", "second", sources, 3000
    )
    windows = read_windows(selections).reshape(count_windows(selections), -1)
    assert 2000 < len({window.tobytes() for window in windows}) == len(windows)


def test_budget_bounds_scan_and_splits_are_disjoint(prepare_training_data):
    training_data = prepare_training_data(make_photos(10))
    cost = training_data.sample_sources("any", 1)[0].estimate_scanned_windows(training_data.config)
    training, held_out = (training_data.sample_sources("any", 1e9, (split,)) for split in (False, True))
    assert (len(training), len(held_out)) == (8, 2)
    assert not {source.images for source in training} & {source.images for source in held_out}
    assert len(training_data.sample_sources("any", 0.9 * max(cost, 4e4), (False,))) == 4


def test_boxes_outside_their_images_are_rejected(prepare_training_data):
    with pytest.raises(InputError, match="outside its image"):
        prepare_training_data(make_photos(1), boxes=(Box(Rect(500, 500, 50, 20), "car"),))


def test_windows_are_partitioned_evenly_in_order():
    selections = [WindowSelection(name, np.arange(size), False) for name, size in (("a", 10), ("b", 1), ("c", 29))]
    assert [len(selection) for selection in take_windows(selections, 20)] == [5, 15]
    selected = select_windows(selections, np.array([0, 9, 11, 39]))
    assert [(selection.record, selection.rows.tolist()) for selection in selected] == [("a", [0, 9]), ("c", [0, 28])]
    blocks = split_into_blocks(selections, 16)
    assert [count_windows(block) for block in blocks] == [14, 14, 12]
    listed = [
        [(selection.record, row) for selection in some for row in selection.rows] for some in (selections, *blocks)
    ]
    assert listed[0] == [row for block in listed[1:] for row in block]
