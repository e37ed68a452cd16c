import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from pydantic import ValidationError

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.make_model.calibration import ScoreCalibration
from mmr_dist.make_model.model import MakeModelRecogniser
from mmr_dist.make_model.settings import Proportions
from tests.make_model.synthetic import draw_rgb_front, get_classifier


@cache
def get_recogniser():
    classifier = replace(get_classifier(), align=True)
    calibration = ScoreCalibration(sharpness=20, slope=20, midpoint=0.2, threshold=0.2)
    return MakeModelRecogniser(("a", "b", "c"), classifier, calibration, Proportions(), takes_plates=False)


def test_one_object_covers_the_image_and_ranks_every_model():
    rgb = draw_rgb_front(3, 1)
    (prediction,) = get_recogniser().predict(rgb)
    assert (prediction.box, prediction.label) == (Rect(0, 0, *rgb.shape[1::-1]), "b")
    scores = [entry.score for entry in prediction.ranking]
    assert (
        len(scores) == 3
        and scores == sorted(scores, reverse=True)
        and prediction.score == scores[0] <= sum(scores) <= 1
    )


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (90, 224)])
def test_a_blank_image_is_unknown_unless_the_minimum_score_is_lifted(shape):
    blank = np.full((*shape, 3), 90, np.uint8)
    (prediction,) = get_recogniser().predict(blank)
    assert prediction.label is None and len(prediction.ranking) == 3 and prediction.score < 0.05
    assert get_recogniser().predict(blank, min_score=0)[0].label is not None


def test_plate_defines_the_region():
    rgb = np.pad(draw_rgb_front(6, 0), [(100, 30), (50, 200), (0, 0)])
    (prediction,) = get_recogniser().predict(rgb, plate=Rect(122, 148, 80, 16))
    assert prediction.label == "c" and prediction.box == pytest.approx((50, 100, 224, 88))


@pytest.mark.parametrize("plate", [(500, 0, 50, 10), (0, 0, 0, 10), (0, 0, 1e300, 10), (np.nan, 0, 50, 10)])
def test_invalid_plate_is_rejected(plate):
    with pytest.raises(InputError, match="plate"):
        get_recogniser().predict(draw_rgb_front(0, 1), plate=Rect(*plate))


def test_state_round_trip_preserves_predictions():
    arrays, parameters = get_recogniser().to_state()
    restored = MakeModelRecogniser.from_state(arrays, json.loads(json.dumps(parameters)))
    assert restored.predict(draw_rgb_front(0, 1)) == get_recogniser().predict(draw_rgb_front(0, 1))


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("places", lambda places: places + 1000),
        ("places", lambda places: places[:, ::-1]),
        ("places", lambda places: places * np.nan),
        ("starts", lambda starts: starts + 1),
        ("starts", lambda starts: starts[[0, 2, 1, 3]]),
        ("descriptors", lambda descriptors: descriptors[:, :5]),
        ("projection", lambda projection: projection[:-1]),
        ("offsets", lambda offsets: offsets[:2]),
        ("frame", lambda _: [100_000, 124]),
        ("frame", lambda _: [32, 32]),
        ("reach", lambda _: 1e6),
        ("labels", lambda _: ["a", "a", "c"]),
        ("matcher", lambda _: "nearest"),
        ("features", lambda _: ["other"]),
    ],
)
def test_corrupt_state_is_rejected(name, corrupt):
    arrays, parameters = get_recogniser().to_state()
    parts = arrays if name in arrays else parameters
    parts[name] = corrupt(parts[name])
    with pytest.raises((InputError, ValidationError)):
        MakeModelRecogniser.from_state(arrays, parameters)


def test_a_variant_template_scores_for_its_class_and_is_validated_on_load():
    classifier = replace(get_classifier(), variant_classes=np.array([0]))
    arrays, parameters = replace(get_recogniser(), labels=("a", "b"), classifier=classifier).to_state()
    restored = MakeModelRecogniser.from_state(arrays, parameters)
    assert [restored.predict(draw_rgb_front(model, 1))[0].label for model in (0, 3, 6)] == ["a", "b", "a"]
    with pytest.raises(InputError, match="variant_classes"):
        MakeModelRecogniser.from_state(arrays | {"variant_classes": np.array([2])}, parameters)
