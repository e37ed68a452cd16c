import cv2
import numpy as np
import pytest

from mmr_dist.make_model import matching
from mmr_dist.make_model.matching import KeypointSets, SearchConfig, match_areas, pool_similarities
from mmr_dist.make_model.nearest import match_nearest


def draw_unit_vectors(*shape, seed=0):
    values = np.random.default_rng(seed).normal(size=shape).astype(np.float32)
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


@pytest.mark.parametrize("slack", [0, 1, 4, 50])
def test_area_matching_equals_exhaustive_search(slack):
    dense, descriptors = draw_unit_vectors(9, 14, 10), draw_unit_vectors(40, 10, seed=1)
    positions = np.random.default_rng(0).integers(0, (14, 9), (40, 2))
    similarity, matched_positions = match_areas(
        dense, KeypointSets.concatenate([descriptors], [positions]), SearchConfig(0, 0, 0, slack)
    )
    y, x = np.indices((9, 14))
    for descriptor, place, best, matched in zip(descriptors, positions, similarity, matched_positions, strict=True):
        expected = np.where(np.maximum(abs(x - place[0]), abs(y - place[1])) <= slack, dense @ descriptor, -np.inf)
        assert best == pytest.approx(expected.max(), abs=1e-6)
        assert expected[matched[1], matched[0]] == expected.max()


@pytest.mark.parametrize("place", [(0, 0), (6, 4), (13, 8)])
@pytest.mark.parametrize("reach", [(1, 1), (5, 3), (20, 12)])
def test_anchor_responses_equal_reference_dot_products(place, reach):
    dense, descriptor, row_stride = draw_unit_vectors(9, 14, 10), draw_unit_vectors(10, seed=1), 2 * reach[0] + 4
    out = np.ones((2 * reach[1] + 1) * row_stride, np.float32)
    matching._compute_responses(dense, descriptor, *place, *reach, row_stride, out)
    padded = np.pad(dense @ descriptor, [(reach[1],) * 2, (reach[0],) * 2])
    expected = padded[place[1] :, place[0] :][: 2 * reach[1] + 1, : 2 * reach[0] + 1]
    np.testing.assert_allclose(out.reshape(-1, row_stride), np.pad(expected, [(0, 0), (0, 3)]), atol=1e-6)


@pytest.mark.parametrize(("scale", "degrees", "shift"), [(1, 0, (8, -4)), (1.13, 0, (-2, 1)), (0.92, 5, (5, 0))])
def test_the_pose_is_found_and_keypoints_that_disagree_with_it_do_not_match(scale, degrees, shift):
    dense = draw_unit_vectors(31, 79, 64)
    positions = np.random.default_rng(0).integers((10, 8), (69, 23), (60, 2))
    matrix = cv2.getRotationMatrix2D((39, 15), degrees, scale)
    moved = np.rint(positions @ matrix[:, :2].T + matrix[:, 2] + shift).astype(int)
    moved[-5:, 1] = (moved[-5:, 1] + 5) % 31
    descriptors = dense[moved[:, 1], moved[:, 0]]
    keypoints = KeypointSets.concatenate([descriptors[:0], descriptors], [positions[:0], positions])
    similarity, matched_positions = match_areas(dense, keypoints, SearchConfig.with_pose((79, 31), 0.12))
    assert np.array_equal(matched_positions[:-5], moved[:-5])
    assert similarity[-5:].max() < 0.6


@pytest.mark.parametrize("grid", [(8, 8), (128, 8), (8, 128), (79, 31)])
def test_no_pose_moves_a_corner_beyond_the_padding(grid):
    half = (np.array(grid) - 1) / 2
    padding = int(matching.MAX_DISPLACEMENT * max(grid) / 2) + 2
    for scale in matching.SCALES:
        for angle in matching.ANGLES:
            moved = cv2.getRotationMatrix2D((0, 0), np.degrees(angle), scale)[:, :2] @ half
            assert np.abs(moved - half).max() + 1 <= padding


def test_nearest_matches_equal_opencv_and_ratio_test_uses_other_classes():
    rng = np.random.default_rng(0)
    selected, class_indices = rng.integers(0, 200, (60, 128)).astype(np.float32), np.arange(3).repeat(20)
    selected[1], selected[22] = selected[0], selected[2]
    query = (selected[[0, 2, 30, 59]] + rng.integers(0, 9, (4, 128))).astype(np.uint8)
    paired, nearest = match_nearest(query, selected, class_indices)
    expected = [match.trainIdx for match in cv2.BFMatcher(cv2.NORM_L2).match(query.astype(np.float32), selected)]
    assert paired.tolist() == [0, 2, 3]
    assert nearest.tolist() == [expected[index] for index in paired]


def test_pooling_ranks_partial_strong_match_above_uniform_weak_match():
    scores = pool_similarities(np.array([0.8, -0.1, 0.4, 0.4]), np.array([0, 0, 1, 1]), 3)
    np.testing.assert_allclose(scores, [0.8 / np.sqrt(2), 0.4, 0])
