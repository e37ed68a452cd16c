import numpy as np
from pycocotools import mask

from mmr_dist.core.geometry import compute_iou
from mmr_dist.detector.boxes import apply_box_deltas, encode_box_deltas, suppress_non_maxima


def test_iou_matches_pycocotools():
    first, second = np.random.default_rng(0).uniform(1, 30, (2, 20, 4))
    np.testing.assert_allclose(compute_iou(first, second), mask.iou(first, second, [0] * 20))


def test_box_deltas_round_trip():
    boxes, expected = np.array([[10.0, 10, 20, 40]]), np.array([[12.0, 5, 25, 36]])
    np.testing.assert_allclose(apply_box_deltas(boxes, encode_box_deltas(boxes, expected)), expected)


def test_suppression_merges_one_object_and_keeps_its_neighbour():
    boxes = np.array([[0.0, 0, 100, 40], [4, 0, 100, 40], [30, 10, 30, 12], [85, 0, 100, 40]])
    merged, scores = suppress_non_maxima(boxes, np.array([5.0, 5, 4, 6]), temperature=1, max_count=10)
    np.testing.assert_allclose(merged, [[85, 0, 100, 40], [2, 0, 100, 40]])
    assert scores.tolist() == [6, 5]


def test_suppression_respects_max_count_and_accepts_empty_input():
    apart = np.array([[20.0 * place, 0, 10, 10] for place in range(5)])
    assert suppress_non_maxima(apart, np.arange(5.0), temperature=1, max_count=2)[1].tolist() == [4, 3]
    assert suppress_non_maxima(apart[:0], np.empty(0), temperature=1, max_count=2)[0].shape == (0, 4)
