import json

import numpy as np
import pytest
from pydantic import ValidationError

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.detector.model import MAX_DETECTIONS, Detector, DetectorParameters
from mmr_dist.detector.pyramid import build_pyramid
from tests.detector.reference import extract_all_windows, make_random_cascade, make_texture, make_window

IMAGE = make_texture(200, 120)


def make_detector(rejection_threshold=-1.0, **parameters):
    window = make_window()
    cascade = make_random_cascade(
        window,
        extract_all_windows(next(build_pyramid(IMAGE, window, 32)), window)[2],
        rejection_threshold=rejection_threshold,
    )
    weights = np.random.default_rng(0).normal(0, 1e-4, (8 * 6 * 10 + 1, 4)).astype(np.float32)
    return Detector(DetectorParameters(window=window, min_size=32, **parameters), cascade, weights)


def test_serialization_round_trip():
    detector = make_detector()
    arrays, parameters = detector.to_state()
    detections = Detector.from_state(arrays, json.loads(json.dumps(parameters))).predict(IMAGE)
    assert detections
    assert detections == detector.predict(IMAGE)


def test_min_score_only_filters_and_min_size_drops_the_small():
    detector = make_detector(threshold=0.8)
    everything = detector.predict(IMAGE, min_score=0)
    scores = [detections.score for detections in everything]
    assert scores == sorted(scores, reverse=True)
    assert detector.predict(IMAGE) == [detections for detections in everything if detections.score >= 0.8] != everything
    assert min(detections.box.width for detections in detector.predict(IMAGE, min_score=0, min_size=80)) > 55


def test_clipped_boxes_stay_in_the_image():
    boxes = np.array([detections.box for detections in make_detector(-1000, clip=True).predict(IMAGE, min_score=0)])
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, :2] + boxes[:, 2:] <= (200.001, 120.001)).all()


def test_detection_count_is_bounded():
    assert 0 < len(make_detector(-1000).predict(make_texture(800, 600), min_score=0)) <= MAX_DETECTIONS


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 1), (15, 31)])
def test_images_too_small_for_the_object(shape):
    assert make_detector(1000).predict(np.zeros((*shape, 3), np.uint8), min_score=0) == []


def test_invalid_options_are_rejected():
    with pytest.raises(InputError, match="--min-size of 8 or more"):
        make_detector().predict(IMAGE, min_size=2)
    with pytest.raises(InputError, match="--plate"):
        make_detector().predict(IMAGE, plate=Rect(0, 0, 5, 5))


def replace_value(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("filter_boxes", lambda boxes: replace_value(boxes, (0, 1, 0), 8)),
        ("filter_boxes", lambda boxes: replace_value(boxes, (3, 0, 1), -1)),
        ("filter_boxes", lambda boxes: replace_value(boxes, (3, 0, 4), 7)),
        ("filter_boxes", lambda boxes: boxes[1:]),
        ("filter_variance", np.ones_like),
        ("thresholds", lambda thresholds: thresholds[:, :2]),
        ("thresholds", lambda thresholds: thresholds[:0]),
        ("leaves", lambda leaves: replace_value(leaves, 0, np.nan)),
        ("floors", lambda floors: floors[1:]),
        ("box_weights", lambda weights: weights[1:]),
    ],
)
def test_out_of_bounds_arrays_are_rejected(name, damage):
    arrays, parameters = make_detector().to_state()
    with pytest.raises(InputError):
        Detector.from_state(arrays | {name: damage(arrays[name])}, parameters)


@pytest.mark.parametrize("change", [{"rows": 3}, {"cell": 1}, {"scales_per_octave": 10**6}, {"exact_every": 16}])
def test_invalid_windows_are_rejected(change):
    arrays, parameters = make_detector().to_state()
    with pytest.raises((InputError, ValidationError)):
        Detector.from_state(arrays, parameters | {"window": parameters["window"] | change})


def test_search_range_bounds_the_scanned_widths():
    detector, size = make_detector(rejection_threshold=-1e6), IMAGE.shape[1::-1]
    low, high = detector.get_search_range(size)
    window = detector.parameters.window
    widths = [level.step[0] * window.box_columns for level in build_pyramid(IMAGE, window, low)]
    assert low == detector.parameters.min_size
    assert high / window.scale_step**2 < max(widths) <= 1.05 * high
    assert detector.get_search_range(size, min_size=20) == (20, high)


def test_size_penalty_lowers_only_windows_below_the_median_width():
    def find_best_score(**parameters):
        return make_detector(**parameters).find_candidates(IMAGE, 64)[1][0]

    assert find_best_score(size_penalty=2, median_width=60) == find_best_score()
    penalized, doubled = (find_best_score(size_penalty=2, median_width=width) for width in (400, 800))
    assert penalized < find_best_score()
    assert penalized - doubled == pytest.approx(2 * np.log(2), abs=1e-4)
