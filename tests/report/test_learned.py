from dataclasses import replace

import numpy as np

import mmr_dist
from mmr_dist.bundle.registry import Registry
from mmr_dist.report.learned.filters import build_filter_sections, compute_node_importance
from mmr_dist.report.learned.grid import build_grid_sections
from mmr_dist.report.learned.keypoints import build_keypoint_sections
from mmr_dist.report.learned.sections import SECTIONS_FILE, encode_sections, read_sections
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)
from tests.bundle.samples import get_latest_sample

KEYPOINTS = {
    "car": np.zeros((20, 40), np.uint8),
    "car_label": np.array(1),
    "keypoints": np.array([[1, 2], [3, 4], [5, 6]]),
    "kept": np.array([False, True, False]),
    "model_keypoints": np.array([[3, 4], [7, 8]]),
    "query": np.zeros((20, 40), np.uint8),
    "matches": np.array([[3, 4, 4, 5], [7, 8, 9, 9]]),
    "match_similarity": np.array([0.1, 0.9]),
}


def test_node_importance_is_the_difference_between_its_branches():
    np.testing.assert_array_equal(compute_node_importance(np.array([[-2.0, -2, 0, 4]])), [[4, 0, 2]])


def test_filter_overlay_matches_its_coordinates():
    detector = mmr_dist.load(get_latest_sample("detector") / "bundle.zip").model
    window, filters = detector.parameters.window, detector.cascade.filters
    boxes, weights = filters.boxes.copy(), filters.weights.copy()
    boxes[0], weights[0] = [[0, 1, 0, 2, 1], [0, 1, 1, 2, 1]], 1
    cascade = replace(detector.cascade, filters=replace(filters, boxes=boxes, weights=weights))
    mean = np.zeros((10 * window.rows, 10 * window.columns, 3), np.uint8)
    first = build_filter_sections(replace(detector, cascade=cascade), {"mean_window": mean})[0].drawings[0]

    assert first.caption == "1. brightness"
    assert [marks.path for marks in first.marks] == ["M10 0h20v10H10z", "M10 10h20v10H10z"]


def test_keypoints_are_partitioned_and_matches_end_on_the_query():
    selection, matches = build_keypoint_sections(["polo", "golf"], KEYPOINTS)

    assert selection.title == "Keypoints of golf"
    paths = [drawing.marks[0].path for drawing in selection.drawings[:3]]
    assert paths == ["M1 2h0M3 4h0M5 6h0", "M3 4h0", "M1 2h0M5 6h0"]
    query_top = matches.drawings[0].height - 20
    assert matches.drawings[0].marks[0].path == f"M7 8L9 {query_top + 9}M3 4L4 {query_top + 5}"


def test_grid_marks_the_selected_hyperparameters():
    accuracy = np.array([[[0.5, 0.7], [0.7, 0.7]], [[0.8, 0.8], [0.9, 1.0]]])
    arrays = {"grid_gammas": np.array([0.5, 2]), "grid_costs": np.array([1, 8]), "grid_accuracy": accuracy}
    (section,) = build_grid_sections({"gamma": 2, "costs": {"vw": 8, "fiat": 8}}, arrays)

    texts = {gamma: [cell.text for cell in cells] for gamma, cells in section.grid.rows}
    assert texts == {"0.5": ["60.00%", "70.00%"], "2": ["80.00%", "95.00% (2)"]}


def test_stored_sections_round_trip_unless_an_image_uri_is_external(tmp_path):
    sections = build_keypoint_sections(["polo", "golf"], KEYPOINTS)
    valid = encode_sections(sections)
    external = valid.replace(sections[0].drawings[0].picture.encode(), b"a.png")

    def round_trip(content):
        return read_sections(Registry(tmp_path).publish("gate", Brightness(), None, lambda _: {SECTIONS_FILE: content}))

    assert round_trip(valid) == sections
    assert round_trip(external) == []
