import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from PIL import Image

from mmr_dist.bundle.onnx_export.builder import GraphBuilder
from mmr_dist.bundle.onnx_export.logo import classify_logo
from mmr_dist.core.crops import get_image_rect
from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.core.storage import Directory
from mmr_dist.data.dataset import Box, Dataset, Sample
from mmr_dist.data.demo.datasets import write_backgrounds, write_logos
from mmr_dist.data.images import convert_to_grey, read_image
from mmr_dist.data.reading import read_dataset, read_images
from mmr_dist.evaluation.metrics import compute_metrics
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.logo.model import LogoClassifier
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.logo.transforms import crop_square
from mmr_dist.stages.logo.fit import check_dataset, create_extractors, fit
from mmr_dist.store.cache import FeatureStore
from tests.logo.synthetic import draw_logos

FAST_OVERRIDES = {"folds": 2, "grid_folds": 2, "members": 2}
FAST_SETTINGS = LogoSettings(**FAST_OVERRIDES)


def fit_dataset(run, data, settings=FAST_SETTINGS):
    dataset = data if isinstance(data, Dataset) else read_dataset(data)
    check_dataset(dataset, settings)
    return fit(run, settings, *ingest_training_sets(run, dataset, None, create_extractors(settings)))


def compute_top_1(model, images, labels):
    return np.mean([prediction.ranking[0].label for prediction in model.predict_batch(images)] == labels)


def test_default_classifies_known_makes_and_rejects_others(run, tmp_path):
    result = fit_dataset(run, write_logos(tmp_path / "data", 4, 10), LogoSettings(grid_folds=3))
    model = LogoClassifier.from_state(*result.model.to_state())
    images, labels = draw_logos(range(4), 10, seed=1)
    open_set_images, _ = draw_logos(range(4, 10), 5, seed=1)
    assert np.mean([prediction.label for prediction in model.predict_batch(images)] == labels) >= 0.9
    assert np.mean([prediction.label is None for prediction in model.predict_batch(open_set_images)]) >= 0.7
    assert np.mean([prediction.ranking[0].label == sample.label for sample, (prediction,) in result.held_out]) >= 0.95
    assert result.diagnostics["grid_accuracy"].shape == (2, 3, 4)
    assert json.loads(json.dumps(result.facts))["rows"] == 400


def test_large_set_is_subsampled(run, tmp_path):
    result = fit_dataset(
        run, write_logos(tmp_path / "data", 2, 15), LogoSettings(max_images=20, copies=0, **FAST_OVERRIDES)
    )
    assert result.facts["logos"] == len(result.held_out) == 20
    assert "20 of the 30 logos" in result.notes[-1]


def test_onnx_graph_of_default_model_matches_scores(run, tmp_path):
    model = fit_dataset(run, write_logos(tmp_path / "data", 2, 3), LogoSettings(**FAST_OVERRIDES)).model
    (upright,), _ = draw_logos([1], 1, seed=1)
    rgb = np.array(Image.fromarray(upright).rotate(35))  # a penalized view scores highest
    graph = GraphBuilder()
    graph.add_output(
        "scores", classify_logo(model, graph.add_input("image", np.uint8, rgb.shape)).scores, np.float32, [2]
    )
    (scores,) = ReferenceEvaluator(graph.serialize("logo", "0", 1, {})).run(None, {"image": rgb})
    np.testing.assert_allclose(scores, model.scores([rgb])[0], atol=0.005)


def test_the_paper_recipe_learns(run, tmp_path):
    result = fit_dataset(run, write_logos(tmp_path / "data", 3, 20), LogoSettings.resolve("paper", FAST_OVERRIDES))
    assert compute_top_1(result.model, *draw_logos(range(3), 10, seed=1)) >= 0.6


def test_file_names_and_the_store_change_no_array(run, tmp_path):
    settings = LogoSettings(**FAST_OVERRIDES, ensemble="k-means")
    first = write_logos(tmp_path / "first", 2, 4)
    second = shutil.copytree(first, tmp_path / "second")
    for number, path in enumerate(sorted(second.glob("*/*"))):
        path.rename(path.with_stem(f"renamed {99 - number}"))
    elsewhere = replace(run, store=FeatureStore(Directory.from_location(tmp_path / "other store")))
    parts = (
        fit_dataset(run, first, settings).model.to_state(),
        fit_dataset(elsewhere, second, settings).model.to_state(),
    )
    np.testing.assert_equal(*parts)


def test_backgrounds_are_negatives_for_every_make(run, tmp_path):
    dataset = read_dataset(write_logos(tmp_path / "data", 2, 5))
    backgrounds = read_images(write_backgrounds(tmp_path / "streets", 12, size=(160, 120)))
    streets = [read_image(sample.uri) for sample in backgrounds.samples]
    with_backgrounds = fit(
        run, FAST_SETTINGS, *ingest_training_sets(run, dataset, backgrounds, create_extractors(FAST_SETTINGS))
    )
    assert (
        len(with_backgrounds.held_out) == 10
        and compute_top_1(with_backgrounds.model, *draw_logos(range(2), 10, seed=1)) >= 0.9
    )
    crops = np.array([crop_square(convert_to_grey(rgb), get_image_rect(rgb), 48).pixels for rgb in streets])
    results = with_backgrounds, fit_dataset(run, dataset)
    after, before = (result.model.predictor.score_crops(crops).mean() for result in results)
    assert after < before - 0.1


def test_one_image_per_make_trains_without_reporting_accuracy(run, tmp_path):
    result = fit_dataset(run, write_logos(tmp_path / "data", 2, 1))
    assert not result.held_out and "No accuracy can be measured" in result.notes[-1]
    assert compute_top_1(result.model, *draw_logos(range(2), 10, seed=1)) >= 0.8


def test_data_that_is_all_one_group_trains_without_folds(run, tmp_path):
    dataset = read_dataset(write_logos(tmp_path / "data", 2, 3))
    samples = tuple(replace(sample, group="one camera") for sample in dataset.samples)
    result = fit_dataset(run, replace(dataset, samples=samples))
    assert not result.held_out and not result.diagnostics
    assert compute_top_1(result.model, *draw_logos(range(2), 10, seed=1)) >= 0.9


def test_singleton_make_and_blank_image_do_not_degrade_other_makes(run, tmp_path):
    directory = write_logos(tmp_path / "data", 2, 6)
    Image.new("RGB", (1, 1), "white").save(min(directory.iterdir()) / "blank.png")
    write_logos(directory, [2], 1)
    result = fit_dataset(run, directory)
    images, labels = draw_logos(range(3), 10, seed=1)
    open_set_images, _ = draw_logos(range(4, 10), 5, seed=1)
    assert labels[-1] in result.notes[-1] and labels[0] not in result.notes[-1]
    assert compute_top_1(result.model, images, labels) >= 0.8
    assert np.mean([prediction.label is None for prediction in result.model.predict_batch(open_set_images)]) >= 0.3


def test_annotated_images_train_on_every_non_ignored_box(run, tmp_path):
    images, labels = draw_logos(range(3), 5, seed=0)
    for photo in range(5):
        Image.fromarray(np.hstack(images[photo::5])).save(tmp_path / f"{photo}.png")
    rows = [f"{photo}.png,{64 * column},0,64,64,{labels[5 * column]}" for photo in range(5) for column in range(3)]
    (tmp_path / "boxes.csv").write_text("\n".join(["image,x,y,width,height,label", *rows]))
    dataset = read_dataset(tmp_path / "boxes.csv")
    ignored = Box(Rect(30, 10, 50, 50), "crowd", ignore=True)
    samples = tuple(replace(sample, boxes=(ignored, *sample.boxes)) for sample in dataset.samples)
    result = fit_dataset(run, replace(dataset, samples=samples))
    assert result.model.labels == tuple(sorted(set(labels)))
    assert [prediction.box for _, (prediction,) in result.held_out] == [
        sample.boxes[0].rect for sample, _ in result.held_out
    ]
    assert len(result.held_out) == 15 and compute_metrics("logo", result.held_out, None).value >= 0.8


@pytest.mark.parametrize(
    ("layout", "make_count", "message"),
    [("classes", 1, "at least 2 makes"), ("classes", 300, "at most 256 makes"), ("crops", 2, "names no makes")],
)
def test_invalid_dataset_is_rejected_before_ingest(layout, make_count, message):
    samples = tuple(Sample("a.png", "a.png", "", 1, label=str(make)) for make in range(make_count))
    with pytest.raises(InputError, match=message):
        check_dataset(Dataset("data", layout, samples), FAST_SETTINGS)
