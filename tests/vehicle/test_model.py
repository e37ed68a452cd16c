import json
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Prediction, Rect
from mmr_dist.data.images import convert_to_grey
from mmr_dist.evaluation.matching import compute_rect_ious
from mmr_dist.make_model.settings import Proportions
from mmr_dist.vehicle.local_detection import find_box_containing
from mmr_dist.vehicle.model import VehicleRecogniser
from tests.vehicle.factories import (
    ALDORA,
    BREVIK,
    DUNE,
    HERON,
    WREN,
    draw_test_scene,
    fitted,  # noqa: F401
)


@pytest.fixture
def model(fitted):  # noqa: F811
    return fitted.model


def get_top_labels(cars):
    return [
        (prediction.ranking[0].label, prediction.make)
        for prediction in sorted(cars, key=lambda prediction: prediction.box.x)
    ]


def test_every_vehicle_is_detected_and_classified(model):
    scene = draw_test_scene(0, 3)

    cars = model.predict(scene.rgb)

    assert get_top_labels(cars) == [(WREN, ALDORA), (DUNE, BREVIK)]
    assert all(
        max(compute_rect_ious([prediction.box], [drawn.box]).item() for prediction in cars) > 0.7
        for drawn in scene.cars
    )
    assert cars[0].score >= cars[1].score


def test_an_empty_street_and_a_tiny_image_have_no_car(model):
    assert model.predict(draw_test_scene().rgb) == model.predict(np.zeros((1, 1, 3), np.uint8)) == []
    assert "px wide" in model.verify(draw_test_scene().rgb, WREN).reason


@pytest.mark.parametrize(("detection_score", "false_count"), [(0.5, 0), (0.9, 1)])
def test_uncertain_detection_needs_the_recogniser_to_confirm_it(model, monkeypatch, detection_score, false_count):
    scene = draw_test_scene(0)
    rgb = np.hstack([scene.rgb, np.full_like(scene.rgb, 90)])
    box = scene.cars[0].box
    detections = [Prediction(each, detection_score, "car") for each in (box, box._replace(x=box.x + rgb.shape[1] / 2))]
    monkeypatch.setattr(type(model.detector), "predict", lambda *_, **__: detections)

    cars = model.predict(rgb)

    assert [car.label for car in cars] == [WREN] + [None] * false_count


def test_greyscale_image_gives_same_prediction(model):
    rgb = draw_test_scene(1).rgb

    assert model.predict(np.dstack([convert_to_grey(rgb)] * 3)) == model.predict(rgb) != []


def test_plate_pixels_do_not_affect_prediction(model):
    scene = draw_test_scene(0)
    plate, repainted = scene.cars[0].plate, scene.rgb.copy()
    repainted[int(plate.y) : int(plate.y + plate.height), int(plate.x) : int(plate.x + plate.width)] = 0

    assert model.predict(repainted, plate=plate) == model.predict(scene.rgb, plate=plate)
    assert get_top_labels(model.predict(repainted)) == [(WREN, ALDORA)]


def test_unknown_model_gets_make_from_logo(model):
    (prediction,) = model.predict(draw_test_scene(5).rgb)

    assert (prediction.label, prediction.make) == (None, BREVIK)


def test_rescaling_recovers_box_with_size_error(model):
    scene = draw_test_scene(0)
    x, y, width, height = scene.cars[0].plate
    plate = Rect(x - 0.06 * width, y, 1.12 * width, height)
    without_detector = replace(model, detector=None, retry_scales=(0.95, 1.05))
    initial_scores = without_detector.score_crops(
        convert_to_grey(scene.rgb), [model.make_model.compute_front_region(plate, scene.rgb.shape)]
    )
    thresholds = model.decision_rule.thresholds.model_copy(
        update={"known": initial_scores.known_probability.item() + 1e-6, "model": 0}
    )

    (prediction,) = replace(
        without_detector, decision_rule=replace(model.decision_rule, thresholds=thresholds)
    ).predict(scene.rgb, plate=plate)

    assert prediction.label == WREN


def test_background_vehicle_is_no_mismatch_unless_its_plate_is_given(model):
    scene = draw_test_scene(0)
    wide = np.pad(scene.rgb, ((0, 0), (0, 3 * scene.rgb.shape[1]), (0, 0)), "edge")

    assert model.verify(scene.rgb, DUNE).verdict == "mismatch"
    assert "in the background" in model.verify(wide, DUNE).reason
    assert model.verify(wide, DUNE, plate=scene.cars[0].plate).verdict == "mismatch"


def test_off_centre_plate_selects_the_detection_that_contains_it(model):
    scene = draw_test_scene(0, 3)
    box = scene.cars[1].box

    selected = find_box_containing(
        model.detector, scene.rgb, Rect(box.x + 0.1 * box.width, box.y + box.height / 2, 9, 3)
    )

    assert selected.x == pytest.approx(box.x, abs=0.1 * box.width)
    assert find_box_containing(model.detector, scene.rgb, Rect(0, 0, 9, 3)) is None


def test_a_plate_picks_the_car_to_verify(model):
    scene = draw_test_scene(0, 3)

    verdicts = [model.verify(scene.rgb, WREN, plate=drawn.plate).verdict for drawn in scene.cars]

    assert verdicts == ["match", "mismatch"]


@pytest.mark.parametrize("side", [1, -1])
def test_truncated_vehicle_prevents_mismatch(model, side):
    scene = draw_test_scene(0, 3)
    near = max(scene.cars, key=lambda drawn: drawn.box.width)
    middle = round(near.box.x + near.box.width / 2)
    halved = scene.rgb[:, middle:] if near is scene.cars[0] else scene.rgb[:, :middle]

    verification = model.verify(np.ascontiguousarray(halved[:, ::side]), near.model.label)

    assert verification.verdict == "unsure" and "cuts off another car" in verification.reason


def test_detector_refines_box_derived_from_plate(model):
    looser = replace(model, make_model=replace(model.make_model, proportions=Proportions(side=1.7, above=1.6)))
    scene = draw_test_scene(0, 3)

    for drawn in scene.cars:
        (prediction,) = looser.predict(scene.rgb, plate=drawn.plate)
        assert compute_rect_ious([prediction.box], [drawn.box]).item() > 0.7 and prediction.label == drawn.model.label


@pytest.mark.parametrize("plate", [Rect(0, 0, 0.01, 0.01), Rect(-9e4, -9e4, 1e5, 1e5), Rect(5, -900, 2, 905)])
def test_degenerate_plate_box_predicts_unknown(model, plate):
    assert model.predict(draw_test_scene(0).rgb, plate=plate)[0].label is None


def test_a_plate_where_there_is_no_car_is_unsure(model):
    assert model.verify(draw_test_scene().rgb, WREN, plate=Rect(170, 200, 60, 13)).verdict == "unsure"


def test_min_score_replaces_the_threshold_for_unknown(model):
    assert model.predict(draw_test_scene(0).rgb, min_score=1)[0].label is None
    assert model.predict(draw_test_scene(5).rgb, min_score=0)[0].label is not None


def test_serialization_preserves_predictions_and_registrations(model):
    arrays, parameters = model.to_state()
    rgb = draw_test_scene(1).rgb

    reopened = VehicleRecogniser.from_state(arrays, json.loads(json.dumps(parameters)))

    assert reopened.predict(rgb) == model.predict(rgb)
    assert reopened.taxonomy.resolve_claim("aldora bird").models == {WREN, HERON}


@pytest.mark.parametrize(
    "damage",
    [
        {"makes": ["one"]},
        {"makes": ["a", "b", "c", "d"]},
        {"labels": ["a", "b", "c", "d"]},
        {"badge_area": None},
        {"badge_area": {"top": 0.5, "bottom": 0.1, "size": 0.1}},
        {"badge_area": {"top": 0, "bottom": 0.5, "size": 50}},
        {"fusion": {"resemblance": float("nan")}},
        {"method": "chain-2"},
    ],
)
def test_inconsistent_parameters_are_rejected(model, damage):
    arrays, parameters = model.to_state()

    with pytest.raises((InputError, ValidationError)):
        VehicleRecogniser.from_state(arrays, parameters | damage)
