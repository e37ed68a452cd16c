import numpy as np
import pytest
from skimage.feature import haar_like_feature, haar_like_feature_coord
from skimage.transform import integral_image

from mmr_dist.detector.channels import compute_channels, convert_colour_space
from mmr_dist.detector.filter_pool import sample_filters
from mmr_dist.detector.filters import Filters, compute_window_responses
from tests.detector.reference import compute_reference_responses, make_texture, make_window


@pytest.mark.parametrize("kind", ["gradients", "derivatives"])
@pytest.mark.parametrize("shapes", ["free", "fixed"])
def test_responses_equal_direct_sums_and_variances(kind, shapes):
    window = make_window(kind, colour=True)
    images = [make_texture(window.columns * window.cell, window.rows * window.cell, seed) for seed in range(3)]
    windows = np.stack([compute_channels(convert_colour_space(image, window), window) for image in images])
    filters = sample_filters(window, shapes, 200, np.random.default_rng(0))
    expected = np.column_stack([compute_reference_responses(cells, filters) for cells in windows])
    np.testing.assert_allclose(compute_window_responses(windows, filters), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("pattern", ["type-2-x", "type-2-y"])
def test_two_box_filters_equal_scikit_images(pattern):
    plane = make_texture(6, 5)[..., 0]
    coordinates, _ = haar_like_feature_coord(6, 5, pattern)
    boxes = [
        [(0, left, top, right - left + 1, bottom - top + 1) for (top, left), (bottom, right) in parts[::-1]]
        for parts in coordinates
    ]
    filters = Filters(np.array(boxes, np.int32), np.ones(len(boxes), np.int32), np.zeros(len(boxes), bool))
    expected = haar_like_feature(integral_image(plane.astype(np.int64)), 0, 0, 6, 5, pattern)
    np.testing.assert_array_equal(compute_window_responses(plane[None, None], filters)[:, 0], expected)


def test_the_fixed_pool_has_the_three_sizes_and_the_seven_computations():
    window = make_window("derivatives", columns=22, rows=36)
    filters = sample_filters(window, "fixed", 2000, np.random.default_rng(0))
    whole_boxes = filters.boxes[filters.weights == 0, 0]
    assert {tuple(size) for size in whole_boxes[:, 3:].tolist()} == {(22, 36), (22, 8), (16, 16)}
    computations = set(zip(filters.boxes[:, 0, 0].tolist(), filters.variance.tolist(), strict=True))
    assert computations == {(channel, False) for channel in range(5)} | {(1, True), (3, True)}


@pytest.mark.parametrize("shapes", ["free", "fixed"])
def test_small_window_yields_fewer_unique_filters(shapes):
    filters = sample_filters(make_window(columns=3, rows=2), shapes, 1000, np.random.default_rng(0))
    rows = np.column_stack([filters.boxes.reshape(-1, 10), filters.weights])
    assert 8 <= len(np.unique(rows, axis=0)) == len(filters) < 1000
    assert (filters.boxes[..., 1:3] + filters.boxes[..., 3:] <= (3, 2)).all()


def test_filters_of_two_boxes_ignore_a_constant():
    filters = sample_filters(make_window(), "free", 300, np.random.default_rng(0))
    responses = compute_window_responses(np.full((1, 8, 6, 10), 200, np.uint8), filters)[:, 0]
    np.testing.assert_array_equal(responses == 0, filters.weights > 0)
