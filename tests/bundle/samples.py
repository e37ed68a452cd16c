"""Tiny bundles of each kind, with photos and the answers that their release gave, in released/VERSION/.

`python -m tests.bundle.samples [KIND...]` trains those of the present version from generated data. Run it for a release
that changes what a model stores. Never change the files of a release that is out: they stand for users' bundles.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from PIL import Image

import mmr_dist

RELEASED = Path(__file__).with_name("released")
KINDS = ("detector", "make-model", "logo", "vehicle")

_DETECTOR = {"negatives": 1500, "positives": 400, "filters": 400, "rounds": 48, "mining_passes": 1, "window_cells": 64}
_LOGO = {"copies": 1, "decoys": 0, "members": 3, "components": 6, "row_components": 8}
_MAKE_MODEL = {"keypoints_per_model": 32}
_SETTINGS = {
    "detector": _DETECTOR,
    "make-model": _MAKE_MODEL,
    "logo": _LOGO,
    "vehicle": {"detector": _DETECTOR, "make_model": _MAKE_MODEL, "logo": _LOGO},
}


def get_latest_sample(kind):
    """The directory with bundle.zip, answers.json and the photos."""
    return max(
        RELEASED.glob(f"*/{kind}"), key=lambda directory: [int(part) for part in directory.parent.name.split(".")]
    )


def read_expected_objects(directory):
    """The objects for each photo's path."""
    return {directory / name: objects for name, objects in json.loads((directory / "answers.json").read_text()).items()}


def assert_same_objects(actual, expected):
    """To within what another CPU's rounding may change."""
    assert len(actual) == len(expected)
    for actual_object, expected_object in zip(actual, expected, strict=True):
        assert (actual_object["label"], actual_object.get("make"), set(actual_object)) == (
            expected_object["label"],
            expected_object.get("make"),
            set(expected_object),
        )
        assert actual_object["box"] == pytest.approx(expected_object["box"], abs=1)
        assert _get_scores(actual_object) == pytest.approx(_get_scores(expected_object), abs=0.02)


def _get_scores(prediction):
    return {None: prediction["score"], **{entry["label"]: entry["score"] for entry in prediction.get("ranking", [])}}


def _write_data(kind, directory, images_per_class, seed):
    from mmr_dist.data.demo import datasets

    if kind == "logo":
        return datasets.write_logos(directory, 3, images_per_class, seed=seed)
    if kind == "make-model":
        return datasets.write_fronts(directory, 3, images_per_class // 2 or 1, seed=seed, width=140)
    return datasets.write_scenes(directory, range(2, 5), images_per_class, seed=seed, size=(320, 240))


def _create_sample(kind, run, scratch):
    from mmr_dist.bundle.export import export_zip
    from mmr_dist.bundle.manifest import Provenance
    from mmr_dist.bundle.registry import Registry
    from mmr_dist.core.kinds import get_settings_class, get_trainer
    from mmr_dist.data.files import find_images
    from mmr_dist.data.reading import read_dataset
    from mmr_dist.ingest.ingestion import ingest_training_sets

    settings, stages = get_settings_class(kind).resolve(overrides=_SETTINGS[kind]), get_trainer(kind)
    dataset = read_dataset(_write_data(kind, scratch / kind / "train", images_per_class=8, seed=0))
    model = stages.fit(
        run, settings, *ingest_training_sets(run, dataset, None, stages.create_extractors(settings))
    ).model
    stored = Registry(scratch).publish(kind, model, Provenance(settings=settings.model_dump(mode="json")))

    directory = RELEASED / mmr_dist.__version__ / kind
    shutil.rmtree(directory, ignore_errors=True)
    export_zip(stored, str(directory / "bundle.zip"))
    bundle, predictions = mmr_dist.load(directory / "bundle.zip"), {}
    for number, path in enumerate(find_images(_write_data(kind, scratch / kind / "test", images_per_class=1, seed=1))):
        Image.open(path).save(directory / f"{number}.jpg", quality=80)
        predictions[f"{number}.jpg"] = [
            prediction.to_json() for prediction in bundle.predict(directory / f"{number}.jpg")
        ]
    (directory / "answers.json").write_text(json.dumps(predictions, indent=1) + "\n")
    labels = [[prediction["label"] for prediction in objects] for objects in predictions.values()]
    print(f"{kind}: {(directory / 'bundle.zip').stat().st_size:,} bytes, answers {labels}")


if __name__ == "__main__":
    from mmr_dist.cluster.runner import open_local_runner

    with tempfile.TemporaryDirectory() as home, open_local_runner(home, workers=1) as local:
        for requested_kind in sys.argv[1:] or KINDS:
            _create_sample(requested_kind, local, Path(home))
