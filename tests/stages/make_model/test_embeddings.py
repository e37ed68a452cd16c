"""The embedding classifier and `features=auto`, with a tiny backbone of random weights."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from mmr_dist.cli.progress import show_progress
from mmr_dist.core.crops import get_image_rect
from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.storage import Directory
from mmr_dist.data.demo.datasets import write_fronts
from mmr_dist.data.reading import read_dataset
from mmr_dist.embedding import download
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.make_model.model import MakeModelRecogniser
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.stages.make_model import feature_selection
from mmr_dist.stages.make_model.fit import create_extractors, fit
from tests.embedding.factories import write_checkpoint
from tests.embedding.hub_server import TINY_MODEL, serve_hub
from tests.make_model.synthetic import draw_rgb_front

# Equal in grey, so keypoints cannot tell these classes apart and even a random backbone can.
COLOURS = {"blue": (60, 110, 240), "green": (40, 160, 40), "red": (220, 60, 60)}


def draw_coloured_image(label, seed):
    blocks = np.random.default_rng([seed, *COLOURS[label]]).integers(-35, 35, (10, 14, 1))
    return np.clip(np.kron(blocks, np.ones((12, 12, 1))) + COLOURS[label], 0, 255).astype(np.uint8)


def write_coloured_images(directory, count=6, labels=COLOURS):
    for label in labels:
        (directory / label).mkdir(parents=True)
        for seed in range(count):
            Image.fromarray(draw_coloured_image(label, seed)).save(directory / label / f"{label}{seed}.png")
    return directory


def train(run, directory, recipe="default", **overrides):
    settings = MakeModelSettings.resolve(recipe, {"folds": 2, "pooled_images": 2, "rounds": 4, **overrides})
    run.progress_tasks.clear()
    (data,) = ingest_training_sets(run, read_dataset(directory), None, create_extractors(settings))
    result = fit(run, settings, data)
    return replace(result, model=MakeModelRecogniser.from_state(*result.model.to_state()))


def list_embedding_titles(run):
    return [task.title for task in run.progress_tasks if task.title.startswith("Embedding")]


@pytest.fixture
def embedding_settings(tmp_path):
    return {"features": "embeddings", "embedding.weights": str(write_checkpoint(tmp_path / "checkpoint"))}


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(download, "DEFAULT_MODEL", TINY_MODEL)
    with serve_hub(monkeypatch) as state:
        yield state


@pytest.mark.slow
def test_each_crop_is_embedded_once_and_history_does_not_change_the_model(run, tmp_path, embedding_settings):
    directory = write_coloured_images(tmp_path / "data")
    model = train(run, directory, **embedding_settings).model
    assert list_embedding_titles(run) == ["Embedding 54 crops"]  # each with two augmented copies
    assert [model.predict(draw_coloured_image(label, 99))[0].label for label in COLOURS] == list(COLOURS)
    assert model.predict(np.full((90, 120, 3), COLOURS["red"], np.uint8))[0].label is None

    (directory / "red").rename(directory / "crimson")
    Image.fromarray(draw_coloured_image("blue", 50)).save(directory / "blue" / "new.png")
    incremental = train(run, directory, **embedding_settings).model
    assert list_embedding_titles(run) == ["Embedding 3 crops"]

    shutil.rmtree(run.store.directory.url)
    fresh = train(run, directory, **embedding_settings).model
    assert compute_digest(fresh.to_state()) == compute_digest(incremental.to_state())


@pytest.mark.slow
def test_other_weights_do_not_reuse_stored_embeddings(run, tmp_path, embedding_settings):
    directory = write_coloured_images(tmp_path / "data", 3)
    train(run, directory, **embedding_settings)
    write_checkpoint(tmp_path / "checkpoint", seed=1)
    train(run, directory, **embedding_settings)
    assert list_embedding_titles(run) == ["Embedding 27 crops"]


@pytest.mark.slow
def test_one_image_per_class_trains(run, tmp_path, embedding_settings):
    result = train(run, write_coloured_images(tmp_path / "data", 1, ["blue", "red"]), **embedding_settings)
    assert result.model.predict(draw_coloured_image("red", 9))[0].ranking[0].label == "red"
    assert not result.held_out


def test_repainted_plate_does_not_change_scores(run, tmp_path, embedding_settings):
    model = train(run, write_fronts(tmp_path / "fronts", 2, 4), **embedding_settings).model
    front = draw_rgb_front(0, 50)
    height, width, _ = front.shape
    repainted = front.copy()
    repainted[round(0.55 * height) : round(0.72 * height), round(0.33 * width) : round(0.67 * width)] = (250, 200, 0)

    original, changed = (model.classifier.score_regions(rgb, [get_image_rect(rgb)]) for rgb in (front, repainted))

    np.testing.assert_array_equal(changed.class_scores, original.class_scores)

    arrays, parameters = model.to_state()
    with pytest.raises(InputError, match="exceeds the backbone's"):
        MakeModelRecogniser.from_state(arrays, parameters | {"frame": {"size": [448, 160]}})


@pytest.mark.parametrize("recipe", ["default", pytest.param("paper", marks=pytest.mark.slow)])
def test_straight_fronts_keep_keypoints_without_a_request(run, tmp_path, hub, recipe):
    result = train(run, write_fronts(tmp_path / "fronts", 2, 6), recipe, folds=3, pooled_images=4, rounds=30)
    assert result.facts["features"] == "keypoints"
    assert not hub.requests and not result.is_provisional


@pytest.mark.slow
def test_auto_falls_back_without_weights_then_downloads_them_once(run, tmp_path, hub, capsys):
    run.home = Directory.from_location(tmp_path / "home")
    directory = write_coloured_images(tmp_path / "data")
    hub.error_status = 503
    fallback = train(run, directory)
    assert fallback.facts["features"] == "keypoints" and fallback.is_provisional
    assert fallback.notes[0].startswith("WARNING") and "503" in fallback.notes[0]
    with pytest.raises(download.WeightsUnavailableError, match=r"embedding\.weights=DIRECTORY"):
        train(run, directory, features="embeddings")

    hub.error_status = None
    with show_progress():
        result = train(run, directory)
    assert result.facts["features"] == "embeddings" and not result.is_provisional
    assert result.notes[0].startswith("Chose embeddings: held-out top-1 is")
    assert "Downloading pretrained weights once (tests/tiny, 1 MB, 127.0.0.1)..." in capsys.readouterr().err

    hub.requests.clear()
    train(run, directory)
    assert not hub.requests

    (cached,) = (tmp_path / "home" / "weights").iterdir()
    cached.write_bytes(cached.read_bytes()[:-4] + b"\x01\x02\x03\x04")
    assert compute_digest(train(run, directory).model.to_state()) == compute_digest(result.model.to_state())
    assert hub.requests


@pytest.mark.slow
def test_poor_pilot_skips_the_full_keypoint_fit(run, tmp_path, embedding_settings, monkeypatch):
    monkeypatch.setattr(feature_selection, "_MIN_IMAGES_FOR_PILOT", 40)
    result = train(run, write_coloured_images(tmp_path / "data", 14), **embedding_settings | {"features": "auto"})
    assert result.facts["features"] == "embeddings" and "on a sample" in result.notes[0]
    assert [task.title for task in run.progress_tasks].count("Selecting keypoints") == 1
