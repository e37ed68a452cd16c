import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data.demo.classes import CarModel
from mmr_dist.data.demo.datasets import get_plate_csv_path, write_backgrounds, write_fronts, write_scenes
from mmr_dist.data.demo.scenes import draw_background, draw_scene
from mmr_dist.data.reading import read_dataset, read_images
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.make_model.model import MakeModelRecogniser
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.stages.make_model.fit import check_dataset, create_extractors, fit
from tests.make_model.synthetic import draw_rgb_front


def train_from_directory(run, directory, recipe="default", backgrounds=None, **settings):
    settings = MakeModelSettings.resolve(recipe, {"features": "keypoints", "folds": 3, **settings})
    dataset = read_dataset(directory)
    check_dataset(dataset, settings)
    (data,) = ingest_training_sets(run, dataset, backgrounds and read_images(backgrounds), create_extractors(settings))
    result = fit(run, settings, data)
    return replace(result, model=MakeModelRecogniser.from_state(*result.model.to_state()))


def predict_samples(model, number, image_count=4):
    return [model.predict(draw_rgb_front(number, 50 + index))[0] for index in range(image_count)]


def ranks_all_first(model, numbers):
    return all(
        prediction.ranking[0].label == CarModel(n).label for n in numbers for prediction in predict_samples(model, n)
    )


def test_classifies_known_rejects_open_set_and_lists_label_error(run, tmp_path):
    directory = write_fronts(tmp_path / "fronts", 4, 6)
    shutil.move(directory / CarModel(3).label / "0-00000.jpg", directory / CarModel(0).label / "wrong.jpg")
    result = train_from_directory(run, directory)
    for number in range(4):
        assert {prediction.label for prediction in predict_samples(result.model, number)} == {CarModel(number).label}
    open_set_labels = [
        prediction.label for number in range(6, 16) for prediction in predict_samples(result.model, number, 2)
    ]
    assert open_set_labels.count(None) >= 0.8 * len(open_set_labels)
    assert result.model.predict(draw_background(np.random.default_rng(0), (320, 240)))[0].label is None
    assert result.facts["label_errors_left_out"] == 1 and result.label_errors[0].predicted == CarModel(3).label
    (label_error,) = result.listings["Suspect labels"]
    assert "wrong.jpg" in label_error and label_error.endswith(CarModel(3).label)
    assert sum(prediction.ranking[0].label == sample.label for sample, (prediction,) in result.held_out) == 23
    assert 0 < result.diagnostics["kept"].sum() < len(result.diagnostics["keypoints"])


@pytest.mark.slow
def test_large_set_is_validated_on_a_sample_that_includes_the_learned_crops(run, tmp_path):
    directory = write_fronts(tmp_path / "fronts", 3, 8)
    # The whitening and the plate area would be fitted on more than `images_per_model` crops.
    settings = {"images_per_model": 4, "pooled_images": 2, "rounds": 4, "whiten": False, "hide_plate": "never"}
    sampled = train_from_directory(run, directory, held_out_images=10, **settings)
    complete = train_from_directory(run, directory, **settings)
    assert (len(sampled.held_out), len(complete.held_out)) == (12, 24)
    assert any("12 of the 24 fronts" in note for note in sampled.notes)
    np.testing.assert_array_equal(*(result.model.classifier.keypoints.descriptors for result in (sampled, complete)))


@pytest.mark.slow
def test_cross_validation_accuracy_is_low_on_random_labels(run, tmp_path):
    for number in range(16):
        (tmp_path / "fronts" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw_rgb_front(3 * number, 0)).save(tmp_path / "fronts" / "ab"[number % 2] / f"{number}.png")
    result = train_from_directory(run, tmp_path / "fronts")
    assert np.mean([prediction.ranking[0].label == sample.label for sample, (prediction,) in result.held_out]) < 0.8
    assert not result.label_errors and "too weak to judge labels" in " ".join(result.notes)
    assert all(prediction.label in (None, sample.label) for sample, (prediction,) in result.held_out)


def test_one_image_per_class_trains_and_warns_of_no_validation(run, tmp_path):
    result = train_from_directory(run, write_fronts(tmp_path / "fronts", [0, 3], 1))
    assert ranks_all_first(result.model, [0, 3])
    assert not result.held_out and "No accuracy can be measured" in " ".join(result.notes)
    open_set_labels = [
        prediction.label for number in range(6, 16) for prediction in predict_samples(result.model, number, 2)
    ]
    assert open_set_labels.count(None) >= 0.8 * len(open_set_labels)


@pytest.mark.slow
def test_a_model_with_one_image_competes_with_common_ones(run, tmp_path):
    write_fronts(tmp_path / "fronts", [0, 2], 6)
    result = train_from_directory(run, write_fronts(tmp_path / "fronts", [1], 1))
    assert ranks_all_first(result.model, range(3))
    assert result.listings["Models too small to validate"] == [CarModel(1).label]
    assert len(result.held_out) == 12 and CarModel(1).label in " ".join(result.notes)


@pytest.mark.parametrize("matcher", ["area", "nearest"])
def test_the_paper_recipe_keeps_a_quarter_with_either_matcher(run, tmp_path, matcher):
    directory, backgrounds = write_fronts(tmp_path / "fronts", [0, 3], 4), write_backgrounds(tmp_path / "streets", 2)
    result = train_from_directory(run, directory, "paper", backgrounds, matcher=matcher, folds=2)
    assert ranks_all_first(result.model, [0, 3])
    assert result.facts["kept_keypoints"] == pytest.approx(result.facts["pooled_keypoints"] / 4, abs=1)


def test_plate_boxes_need_their_setting_and_the_bundle_keeps_the_proportions(run, tmp_path):
    scenes = write_scenes(tmp_path / "scenes", [0, 3], 4)
    with pytest.raises(InputError, match="boxes=plates"):
        train_from_directory(run, get_plate_csv_path(scenes))
    result = train_from_directory(run, get_plate_csv_path(scenes), boxes="plates", **{"plate.above": 0.8})
    scene = draw_scene([CarModel(3)], np.random.default_rng(1), (640, 480))
    (prediction,) = result.model.predict(scene.rgb, plate=scene.cars[0].plate)
    assert result.model.takes_plates and prediction.label == CarModel(3).label
    assert prediction.box.height == pytest.approx(1.2 * scene.cars[0].plate.width)
    assert all(prediction.box == sample.boxes[0].rect for sample, (prediction,) in result.held_out)


def test_proportions_are_estimated_from_loose_training_crops(run, tmp_path):
    directory = write_fronts(tmp_path / "fronts", [0, 3], 3)
    for path in directory.glob("*/*"):
        Image.fromarray(np.pad(Image.open(path), [(70, 0), (20, 20), (0, 0)])).save(path)
    rgb = np.pad(draw_rgb_front(3, 9), [(100, 30), (50, 50), (0, 0)])
    (prediction,) = train_from_directory(run, directory, folds=2).model.predict(rgb, plate=Rect(122, 148, 80, 16))
    assert prediction.label == CarModel(3).label and prediction.box == pytest.approx(
        (30, 30, 264, 158), rel=0.1, abs=16
    )


def test_front_boxes_declared_as_plates_are_rejected(run, tmp_path):
    with pytest.raises(InputError, match="leave out the setting"):
        train_from_directory(run, write_scenes(tmp_path / "scenes", 2, 2), boxes="plates")


def test_error_names_the_class_with_blank_images(run, tmp_path):
    directory = write_fronts(tmp_path / "fronts", 2, 1)
    (directory / "nothing").mkdir()
    Image.new("L", (3, 2), 20).save(directory / "nothing" / "blank.png")
    with pytest.raises(InputError, match="'nothing'"):
        train_from_directory(run, directory)


def test_single_class_is_rejected_before_ingest(tmp_path):
    with pytest.raises(InputError, match="at least two models"):
        check_dataset(read_dataset(write_fronts(tmp_path / "fronts", 1, 2)), MakeModelSettings())


@pytest.mark.slow
def test_file_names_change_no_array(run, tmp_path):
    directory = write_fronts(tmp_path / "fronts", 3, 4)
    first = train_from_directory(run, directory).model.to_state()
    for number, path in enumerate(sorted(directory.glob("*/*"), reverse=True)):
        path.rename(path.with_name(f"{'zyxwvutsrqpo'[number] * 3}.jpg"))
    elsewhere = replace(run, store=replace(run.store, directory=run.store.directory / "elsewhere"))
    second = train_from_directory(elsewhere, directory).model.to_state()
    assert first[1] == second[1] and all(np.array_equal(first[0][name], second[0][name]) for name in first[0])


@pytest.mark.slow
def test_two_generations_under_one_label_are_both_named(run, tmp_path):
    directory = write_fronts(tmp_path / "fronts", [0, 3], 9)
    for path in write_fronts(tmp_path / "facelift", [6], 3).glob("*/*"):
        path.rename(directory / CarModel(0).label / f"facelift-{path.name}")
    result = train_from_directory(run, directory)
    assert result.facts["models_with_variants"] == [CarModel(0).label] and not result.label_errors
    assert {prediction.label for n in (0, 6) for prediction in predict_samples(result.model, n)} == {CarModel(0).label}
