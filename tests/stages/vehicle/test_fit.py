import json
from dataclasses import replace

import numpy as np
import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box, Dataset, Sample
from mmr_dist.data.demo.datasets import get_plate_csv_path, write_scenes
from mmr_dist.evaluation.metrics import compute_metrics
from mmr_dist.stages.vehicle.fit import check_dataset
from mmr_dist.stages.vehicle.makes import infer_model_makes
from mmr_dist.vehicle.settings import VehicleSettings
from tests.vehicle.factories import (
    ALDORA,
    BREVIK,
    DUNE,
    SIZE,
    WREN,
    draw_test_scene,
    fit_vehicle,
    fitted,  # noqa: F401
)


def create_samples(*rows, rect=(0, 0, 280, 110)):
    return tuple(Sample(f"/{n}.jpg", f"{n}.jpg", "", 1, boxes=(Box(Rect(*rect), *row),)) for n, row in enumerate(rows))


def write_plate_dataset(tmp_path, each=4):
    return get_plate_csv_path(write_scenes(tmp_path / "scenes", (0, 3), each, size=SIZE))


def test_training_reports_validation_and_each_component(fitted):  # noqa: F811
    facts = json.loads(json.dumps(fitted.facts))

    assert compute_metrics("vehicle", fitted.held_out).value > 0.9
    assert facts["makes"] == [ALDORA, BREVIK] and {"detector", "make_model", "logo", "min_size"} < facts.keys()
    assert facts["verification"]["true_model"]["mismatch"] == facts["verification"]["sibling"]["match"] == 0
    assert fitted.model.logo_area.bottom <= fitted.model.make_model.masked_plate_region.y


def test_plate_boxes_train_without_detector(run, tmp_path):
    titles = []
    model = fit_vehicle(
        replace(run, run_subtask=lambda title, work: titles.append(title) or work()),
        write_plate_dataset(tmp_path),
        boxes="plates",
    ).model
    scene = draw_test_scene(0, 3)

    assert titles == ["fit make-model", "fit logo"] and model.takes_plates
    assert [model.predict(scene.rgb, plate=drawn.plate)[0].ranking[0].label for drawn in scene.cars] == [WREN, DUNE]
    with pytest.raises(InputError, match="--plate"):
        model.predict(scene.rgb)


def test_without_makes_the_logo_is_left_out_and_the_notes_say_so(run, tmp_path):
    boxes, scene = write_plate_dataset(tmp_path), draw_test_scene(0)
    boxes.write_text("".join(line.rpartition(",")[0] + "\n" for line in boxes.read_text().splitlines()))

    result = fit_vehicle(run, boxes, boxes="plates")

    assert result.model.logo is None and any("logo is left out" in note for note in result.notes)
    assert result.model.predict(scene.rgb, plate=scene.cars[0].plate)[0].make is None
    assert result.model.verify(scene.rgb, ALDORA, plate=scene.cars[0].plate).verdict == "unsure"


def test_one_image_per_model_trains_but_never_mismatches(run, tmp_path):
    result, scene = fit_vehicle(run, write_plate_dataset(tmp_path, each=1), boxes="plates"), draw_test_scene(0)

    assert any("never says mismatch" in note for note in result.notes)
    assert result.model.verify(scene.rgb, DUNE, plate=scene.cars[0].plate).verdict == "unsure"


@pytest.mark.slow
def test_the_order_of_the_rows_changes_nothing(run, tmp_path):
    boxes = write_plate_dataset(tmp_path)
    first = fit_vehicle(run, boxes, boxes="plates").model.to_state()
    header, *rows = boxes.read_text().splitlines(keepends=True)
    boxes.write_text("".join([header, *reversed(rows)]))

    second = fit_vehicle(replace(run, store=type(run.store)(run.store.directory / "new")), boxes, boxes="plates")

    np.testing.assert_equal(second.model.to_state(), first)


def test_task_size_does_not_affect_model(run, tmp_path, monkeypatch):
    boxes = write_plate_dataset(tmp_path)
    single_task = fit_vehicle(run, boxes, boxes="plates").model.to_state()
    monkeypatch.setattr("mmr_dist.stages.vehicle.logos._STRIPS_PER_TASK", 3)
    monkeypatch.setattr("mmr_dist.stages.make_model.keypoint_trainer._CROPS_PER_SCORING_TASK", 2)

    np.testing.assert_equal(fit_vehicle(run, boxes, boxes="plates").model.to_state(), single_task)
    assert [stage.total for stage in run.progress_tasks if stage.title == "Finding logos"] == [1, 3]


def test_a_model_has_the_make_that_most_of_its_boxes_give():
    rows = [("polo", "vw"), ("polo", None), ("polo", "vw"), ("polo", "ford"), ("ka", None), ("up", "seat", True)]

    assert infer_model_makes(create_samples(*rows)) == {"ka": None, "polo": "vw"}


@pytest.mark.parametrize(
    ("layout", "rows", "message"),
    [
        ("classes", (), "has no boxes"),
        ("boxes", create_samples(("polo", "vw"), ("polo", "vw")), "at least two models"),
        ("boxes", create_samples(("3", "bmw"), ("3", "mazda"), ("ka", "ford")), "the makes bmw and mazda"),
        ("boxes", create_samples(("polo", "vw"), ("ka", "ford"), rect=(0, 0, 140, 30)), "boxes=plates"),
    ],
)
def test_invalid_dataset_is_rejected_before_ingest(layout, rows, message):
    with pytest.raises(InputError, match=message):
        check_dataset(Dataset("photos", layout, rows), VehicleSettings())
