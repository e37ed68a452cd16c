from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.errors import InputError
from mmr_dist.core.geometry import compute_iou
from mmr_dist.core.results import Prediction, Rect
from mmr_dist.core.storage import Directory
from mmr_dist.data.dataset import Box
from mmr_dist.data.demo.datasets import write_backgrounds, write_crops, write_scenes
from mmr_dist.data.images import read_image
from mmr_dist.data.reading import read_dataset, read_images
from mmr_dist.detector.camera_augmentation import transform_boxes
from mmr_dist.detector.model import Detector
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.stages.detector.fit import check_dataset, create_extractors, fit
from mmr_dist.stages.detector.summary import format_untrainable_note
from mmr_dist.store.cache import FeatureStore
from tests.detector.reference import make_config, make_window

SMALL = {"negatives": 600, "positives": 300, "filters": 300, "rounds": 32, "mining_passes": 1, "window_cells": 80}
SIZE = (200, 150)


def train_detector(run, dataset, backgrounds=None, recipe="default", vary=None, **changes):
    settings = DetectorSettings.resolve(recipe, SMALL | changes)
    check_dataset(dataset, settings)
    return fit(run, settings, ingest_training_sets(run, dataset, backgrounds, create_extractors(settings))[0], vary)


def compute_recall(predictions):
    best = [(detections[0].box, sample.boxes[0].rect) for sample, detections in predictions if detections]
    return sum(compute_iou(np.array([box]), np.array([truth]))[0, 0] > 0.5 for box, truth in best) / len(predictions)


def compute_recall_on(dataset, model):
    return compute_recall([(sample, model.predict(read_image(sample.uri))) for sample in dataset.samples])


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """With one box that stands upright, far from the others' shape."""
    dataset = read_dataset(write_scenes(tmp_path_factory.mktemp("scenes"), 6, 4, size=SIZE))
    first, *rest = dataset.samples
    return replace(dataset, samples=(replace(first, boxes=(*first.boxes, Box(Rect(1, 1, 20, 60), "odd"))), *rest))


@pytest.fixture(scope="module")
def unseen_scenes(tmp_path_factory):
    return read_dataset(write_scenes(tmp_path_factory.mktemp("unseen_scenes"), 6, 2, seed=1, size=SIZE))


@pytest.fixture(scope="module")
def module_run(client, tmp_path_factory):
    return TaskRunner(client, FeatureStore(Directory.from_location(tmp_path_factory.mktemp("store"))))


@pytest.fixture(scope="module")
def fitted(module_run, scenes):
    return train_detector(module_run, scenes)


def test_detects_cars_in_test_images_and_none_in_backgrounds(fitted, unseen_scenes, tmp_path):
    model = Detector.from_state(*fitted.model.to_state())
    assert compute_recall_on(unseen_scenes, model) > 0.9
    streets = read_images(write_backgrounds(tmp_path, 10, size=SIZE))
    assert sum(bool(model.predict(read_image(sample.uri))) for sample in streets.samples) <= 1


def test_the_settings_are_the_last_stages_totals(fitted):
    assert [fitted.facts[name] for name in ("negatives", "filters", "rounds")] == [600, 300, 32]
    assert fitted.facts["mined_negatives"][0] > 0
    assert fitted.diagnostics["mean_window"].std() > 10


@pytest.mark.slow
def test_camera_augmentation_finds_rolled_dark_and_distant_cars(run, scenes, unseen_scenes, fitted):
    ranges = {"max_roll": 18, "max_perspective": 0.3, "degraded_fraction": 0.3, "min_search_size": 40}
    augmented = train_detector(run, scenes, positives=1200, negatives=1500, rounds=96, colour=False, **ranges)

    def compute_perturbed_recall(model):
        predictions = []
        for index, sample in enumerate(unseen_scenes.samples):
            rotation = cv2.getRotationMatrix2D(np.divide(SIZE, 2), 14 if index % 2 else -14, 0.6)
            rgb = cv2.warpAffine(read_image(sample.uri), rotation, SIZE, borderMode=cv2.BORDER_REPLICATE) // 2
            box = transform_boxes(np.array([sample.boxes[0].rect], float), np.vstack([rotation, [0, 0, 1]]))[0]
            predictions.append((replace(sample, boxes=(Box(Rect(*box), "car"),)), model.predict(rgb)))
        return compute_recall(predictions)

    assert compute_perturbed_recall(fitted.model) < 0.5
    assert compute_perturbed_recall(augmented.model) > 0.8


def test_note_gives_held_out_ap_without_untrainable_objects(scenes):
    car, upright = Box(Rect(0, 0, 64, 32), "car"), Box(Rect(100, 0, 32, 64), "car")
    config, detections = make_config(make_window()), [Prediction(car.rect, 0.9, "car")]
    (note,) = format_untrainable_note([(replace(scenes.samples[0], boxes=(car, upright)), detections)], config)
    assert "includes 1 objects" in note
    assert "100.0%" in note
    assert not format_untrainable_note([(replace(scenes.samples[0], boxes=(car,)), detections)], config)


def test_a_fifth_is_held_out_and_predicted(fitted):
    assert 4 <= len(fitted.held_out) <= 6
    assert compute_recall(fitted.held_out) > 0.7


def test_outlier_box_is_listed_and_ignored(fitted, scenes):
    assert [f"{scenes.samples[0].name}: 1,1,20,60"] in fitted.listings.values()
    assert fitted.facts["objects"] == 24


def test_a_second_run_computes_nothing(fitted, module_run, scenes):
    again = TaskRunner(module_run.client, module_run.store)
    assert train_detector(again, scenes).facts == fitted.facts
    assert all(stage.reused == stage.total for stage in again.progress_tasks)


@pytest.mark.slow
def test_file_order_and_sharding_change_nothing(fitted, run, scenes):
    other = train_detector(run, replace(scenes, samples=scenes.samples[::-1]), shards=2)
    np.testing.assert_equal(other.model.to_state(), fitted.model.to_state())


@pytest.mark.slow
def test_working_sets_train_a_detector_that_is_independent_of_sharding(run, module_run, scenes, unseen_scenes):
    settings = {"negatives": 3000, "working_set": 500, "rounds": 256}
    sampled = train_detector(run, scenes, **settings)
    assert any(stage.title == "Boosting, trees 129 to 256" for stage in run.progress_tasks)
    assert [sampled.facts[name] for name in ("negatives", "rounds")] == [3000, 256]
    assert compute_recall_on(unseen_scenes, sampled.model) > 0.9
    sharded = train_detector(module_run, scenes, shards=2, **settings)
    np.testing.assert_equal(sharded.model.to_state(), sampled.model.to_state())


def test_crops_alone_train_a_detector_for_whole_photos(run, unseen_scenes, tmp_path):
    fitted = train_detector(run, read_dataset(write_crops(tmp_path, 30, 30)), fit_boxes=False)
    assert fitted.model.labels == ("object",)
    assert (
        compute_recall([(s, fitted.model.predict(read_image(s.uri), min_score=0)) for s in unseen_scenes.samples]) > 0.8
    )
    assert {sample.crop for sample, _ in fitted.held_out} == {"positive", "negative"}


@pytest.mark.slow
@pytest.mark.parametrize("colour", [False, True])
def test_the_published_recipe_trains(run, scenes, unseen_scenes, colour):
    fitted = train_detector(run, scenes, recipe="paper", rounds=20, mining_passes=0, window_cells=792, colour=colour)
    assert fitted.model.cascade.leaves.shape == (20, 2)
    assert len(np.unique(np.abs(fitted.model.cascade.leaves[0]))) == 1
    assert compute_recall_on(unseen_scenes, fitted.model) > 0.3


@dataclass(frozen=True)
class BlackoutAugmentation:
    def __call__(self, pixels, box, rng):
        return np.zeros_like(pixels)


@pytest.mark.slow
def test_one_photo_trains_with_nothing_held_out_and_vary_reaches_the_workers(run, scenes):
    fitted = train_detector(
        run, replace(scenes, samples=scenes.samples[1:2]), vary=BlackoutAugmentation(), jitter=False, fit_boxes=False
    )
    assert fitted.held_out == []
    assert any("Too few" in note for note in fitted.notes)
    assert not fitted.diagnostics["mean_window"].any()


def test_insufficient_memory_is_rejected_before_window_extraction(run, scenes):
    with pytest.raises(InputError, match=r"needs .* GB .* limit .* `negatives` or `filters`"):
        train_detector(run, scenes, negatives=10_000_000, filters=1_000_000, working_set=0)
    assert all(stage.title.startswith("Reading") for stage in run.progress_tasks)


def test_untrainable_data_error_names_the_cause(scenes):
    with pytest.raises(InputError, match="Did you mean 'odd'"):
        check_dataset(scenes, DetectorSettings(label="od"))
    with pytest.raises(InputError, match="has no boxes"):
        check_dataset(replace(scenes, layout="classes"), DetectorSettings())
    fractions = replace(scenes.samples[0], boxes=(Box(Rect(0.1, 0.1, 0.5, 0.2), "car"),))
    with pytest.raises(InputError, match="given in pixels"):
        check_dataset(replace(scenes, samples=(fractions,)), DetectorSettings())
