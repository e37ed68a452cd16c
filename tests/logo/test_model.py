import numpy as np
import pytest
from pydantic import ValidationError

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.logo.model import LogoClassifier
from mmr_dist.logo.transforms import create_transform

LEFT = np.zeros((32, 32, 3), np.uint8)
LEFT[:, :16] = 255
TOP = LEFT.transpose(1, 0, 2).copy()
PARAMETERS = {"labels": ["left", "top"], "input": "pixels", "gamma": 0.02, "winner_odds": 1, "min_score": 0.6}
# Each label has one support vector, its own image, where the decision value is 1. Far from both it is -1.
ARRAYS = {
    "row_axes": np.eye(32, dtype=np.float32),
    "column_axes": np.eye(32, dtype=np.float32),
    "origin": np.zeros(1024, np.float32),
    "scale": np.ones(1024, np.float32),
    "views": np.array([create_transform()], np.float32),
    "support": np.array([LEFT[..., 0] > 0, TOP[..., 0] > 0], np.float32).reshape(2, -1),
    "coefficients": 2 * np.eye(2, dtype=np.float32)[:, None],
    "biases": np.full((1, 2), -1, np.float32),
    "sigmoids": np.array([[np.log(4), -0.1]] * 2),
}
MODEL = LogoClassifier.from_state(ARRAYS, PARAMETERS)


def test_one_object_covers_the_image_and_ranks_every_label():
    (prediction,) = MODEL.predict(TOP.repeat(3, axis=1))
    assert (prediction.box, prediction.label) == (Rect(0, 0, 96, 32), "top")
    assert [entry.label for entry in prediction.ranking] == ["top", "left"]
    assert prediction.score == pytest.approx(1 / (1 + np.exp(0.1) / 4), abs=1e-3)


def test_unknown_keeps_ranking_and_min_score_overrides_threshold():
    (prediction,) = MODEL.predict(255 - LEFT)
    assert prediction.label is None and len(prediction.ranking) == 2
    assert MODEL.predict(255 - LEFT, min_score=0)[0].label == prediction.ranking[0].label
    assert MODEL.predict(LEFT, min_score=0.99)[0].label is None


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (64, 64)])
def test_a_blank_image_scores_zero_and_is_never_named(shape):
    (prediction,) = MODEL.predict(np.full((*shape, 3), 200, np.uint8), min_score=0)
    assert (prediction.label, prediction.score) == (None, 0)


def test_decision_is_maximum_over_views():
    views = np.array([create_transform(), create_transform(angle=np.pi)], np.float32)
    assert LogoClassifier.from_state(ARRAYS | {"views": views}, PARAMETERS).predict(255 - LEFT)[0].label == "left"


def test_view_penalty_is_subtracted_before_the_maximum():
    views = np.array([create_transform(), create_transform(angle=np.pi)], np.float32)
    state = ARRAYS | {"views": views, "view_penalties": np.array([0, 0.5], np.float32)}
    model = LogoClassifier.from_state(*LogoClassifier.from_state(state, PARAMETERS).to_state())
    decisions = model.predictor.score_crops(np.array([LEFT, 255 - LEFT])[..., 0])
    np.testing.assert_allclose(decisions[:, 0, 0], [1, 0.5], atol=1e-3)


def test_batch_prediction_matches_single_predictions():
    images = [LEFT, TOP[::2], 255 - TOP] * 100
    np.testing.assert_allclose(MODEL.scores(images)[-3:], [MODEL.scores([one])[0] for one in images[:3]], atol=1e-4)
    assert [prediction.label for prediction in MODEL.predict_batch(images)] == ["left", "top", None] * 100
    assert MODEL.predict_batch([]) == []


@pytest.mark.parametrize("option", [{"min_size": 10}, {"plate": Rect(0, 0, 5, 5)}])
def test_detector_options_are_rejected(option):
    with pytest.raises(InputError, match="whole image"):
        MODEL.predict(LEFT, **option)


def test_serialization_round_trip():
    arrays, parameters = MODEL.to_state()
    assert parameters == PARAMETERS
    np.testing.assert_equal(arrays, ARRAYS)


@pytest.mark.parametrize("name", ARRAYS)
def test_every_array_is_checked(name):
    array = ARRAYS[name]
    for corrupt in (array[:0], array[..., None], array * np.nan, array.astype(np.int32), np.full_like(array, 1e30)):
        with pytest.raises(InputError):
            LogoClassifier.from_state(ARRAYS | {name: corrupt}, PARAMETERS)


@pytest.mark.parametrize(
    "change", [{"labels": ["a", "a"]}, {"labels": ["a", "b", "c"]}, {"input": "orientations"}, {"gamma": -1}]
)
def test_parameters_inconsistent_with_arrays_are_rejected(change):
    with pytest.raises((InputError, ValidationError)):
        LogoClassifier.from_state(ARRAYS, PARAMETERS | change)
