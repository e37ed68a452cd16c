"""A small vehicle model that is trained once for all tests, and factories for tests that need no training."""

import functools
import tempfile
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.results import RankedLabel, Rect
from mmr_dist.core.storage import Directory
from mmr_dist.data.demo.classes import CarModel
from mmr_dist.data.demo.datasets import write_scenes
from mmr_dist.data.demo.scenes import draw_scene
from mmr_dist.data.reading import read_dataset
from mmr_dist.ingest.ingestion import ingest_training_sets
from mmr_dist.stages.vehicle.fit import check_dataset, create_extractors, fit
from mmr_dist.store.cache import FeatureStore
from mmr_dist.vehicle.results import ClassifiedVehicle
from mmr_dist.vehicle.settings import VehicleSettings
from mmr_dist.vehicle.taxonomy import LabelTaxonomy

MODELS = (0, 1, 3, 4)
WREN, HERON, DUNE, FJORD = (CarModel(index).label for index in MODELS)
ALDORA, BREVIK = CarModel(0).make.name, CarModel(3).make.name
SIZE = (400, 300)
# 48 trees and 400 positives are too few to learn camera augmentation, which tests/stages/detector covers.
_ONE_CAMERA = {
    "max_roll": 0,
    "max_perspective": 0,
    "degraded_fraction": 0,
    "window_cells": 160,
}
FAST_SETTINGS = {
    "false_mismatch": 0.1,
    "detector": {"negatives": 1000, "positives": 400, "filters": 400, "rounds": 48, "mining_passes": 1} | _ONE_CAMERA,
    "make_model": {"features": "keypoints", "folds": 4, "pooled_images": 3, "rounds": 10},
    "logo": {"gammas": "2", "costs": "4", "copies": 2, "members": 2, "folds": 4, "grid_folds": 2, "views": 1},
}
TAXONOMY = LabelTaxonomy(
    {"fiat_punto": "fiat", "fiat_punto_new": "fiat", "ford_ka": "ford", "vw_golf": "vw", "vw_polo": "vw"},
    (("Punto", "fiat_punto; fiat_punto_new"), ("Volkswagen", "VW"), ("Golf", "vw_golf"), ("Golf", "vw_golf_8")),
)


def fit_vehicle(run, data, **overrides):
    settings, dataset = VehicleSettings.resolve("default", FAST_SETTINGS | overrides), read_dataset(data)
    check_dataset(dataset, settings)
    return fit(run, settings, *ingest_training_sets(run, dataset, None, create_extractors(settings)))


@functools.cache
def _fit_shared_model(client):
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        scenes = write_scenes(Path(scratch, "scenes"), MODELS, 8, size=SIZE)
        table = Path(scratch, "table.csv")
        table.write_text(f"registration,label\nAldora Bird,{WREN}\nAldora Bird,{HERON}\n")
        return fit_vehicle(
            TaskRunner(client, FeatureStore(Directory.from_location(Path(scratch, "store")))),
            scenes,
            registrations=table,
        )


@pytest.fixture
def fitted(client):
    return _fit_shared_model(client)


def draw_test_scene(*model_indices, seed=0):
    """New cars of these models, side by side."""
    size = (SIZE[0] * max(1, len(model_indices)), SIZE[1])
    return draw_scene([CarModel(index) for index in model_indices], create_rng(seed, "test photo", model_indices), size)


def create_vehicle(label, scores=None, *, make=None, makes=None, width=100):
    """Create a prediction over TAXONOMY. Models that are not in `scores` score almost 0."""
    scores = dict.fromkeys(TAXONOMY.models, 1e-6) | (scores or ({label: 0.99} if label else {}))
    by_make = {
        make_name: sum(s for model, s in scores.items() if TAXONOMY.make_by_model[model] == make_name)
        for make_name in TAXONOMY.makes
    }
    models, makes = (
        tuple(RankedLabel(*item) for item in sorted(table.items(), key=lambda item: -item[1]))
        for table in (scores, by_make | (makes or {}))
    )
    make = make or TAXONOMY.make_by_model.get(label)
    return ClassifiedVehicle(Rect(0, 0, width, 40), models[0].score, label, models, make, makes)
