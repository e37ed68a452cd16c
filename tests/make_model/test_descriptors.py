import cv2
import numpy as np
import pytest

from mmr_dist.make_model.descriptors import DescriptorExtractor, _compute_histograms, _gather_descriptors
from mmr_dist.make_model.keypoints import detect_keypoints
from tests.make_model.synthetic import FRAME_SIZE, draw_grey_front, get_extractor


def test_histograms_share_each_gradient_between_two_unsigned_orientations():
    rng = np.random.default_rng(0)
    magnitude, angle = rng.random((8, 12), np.float32), rng.random((8, 12), np.float32) * np.float32(2 * np.pi)
    angle[0, 0] = 2 * np.pi
    distance = np.abs((angle[..., None] * 6 / np.pi - np.arange(6) + 3) % 6 - 3)
    expected = (magnitude[..., None] * np.maximum(1 - distance, 0)).reshape(2, 4, 3, 4, 6).sum(axis=(1, 3))
    np.testing.assert_allclose(_compute_histograms(magnitude, angle), expected, atol=1e-4)


def test_gathering_equals_slicing():
    cells = np.random.default_rng(0).random((9, 11, 6), np.float32)
    expected = np.array([cells[y : y + 7 : 2, x : x + 7 : 2].ravel() for y in range(3) for x in range(5)])
    np.testing.assert_allclose(
        _gather_descriptors(cells), expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-6
    )


def test_banded_projection_matches_reference():
    expected = (
        _gather_descriptors(get_extractor()._compute_cells(draw_grey_front(0, 0))) - get_extractor().mean
    ) @ get_extractor().projection
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(
        get_extractor().compute_dense_descriptors(draw_grey_front(0, 0)).reshape(expected.shape), expected, atol=1e-4
    )


def test_nothing_on_the_plate_changes_a_descriptor_or_a_keypoint():
    left, top, right, bottom = get_extractor().masked_area
    repainted = draw_grey_front(0, 0).copy()
    repainted[top:bottom, left:right] = np.random.default_rng(0).integers(0, 256, (bottom - top, right - left))
    before = repainted.copy()
    assert np.array_equal(
        get_extractor().compute_dense_descriptors(repainted),
        get_extractor().compute_dense_descriptors(draw_grey_front(0, 0)),
    )
    first, second = (
        detect_keypoints(pixels, get_extractor(), with_sift=True) for pixels in (repainted, draw_grey_front(0, 0))
    )
    assert len(first.positions) > 50
    assert np.array_equal(first.positions, second.positions) and np.array_equal(first.sift, second.sift)
    assert np.array_equal(repainted, before)


@pytest.mark.parametrize("change", [lambda pixels: pixels // 5, lambda pixels: 255 - pixels], ids=["dark", "inverted"])
def test_descriptors_are_robust_to_exposure_and_contrast_inversion(change):
    def compute_similarity(other):
        return (
            (
                get_extractor().compute_dense_descriptors(draw_grey_front(0, 0))
                * get_extractor().compute_dense_descriptors(other)
            )
            .sum(axis=2)
            .mean()
        )

    assert compute_similarity(change(draw_grey_front(0, 0))) > 2 * compute_similarity(draw_grey_front(4, 0))


def test_a_blank_front_has_no_descriptors_or_keypoints():
    blank = np.full((3, 5), 40, np.uint8)
    assert not get_extractor().compute_dense_descriptors(blank).any()
    assert not len(detect_keypoints(blank, DescriptorExtractor.from_frame(FRAME_SIZE, (0, 0, 0, 0))).positions)


def test_whitening_decorrelates():
    fronts = [draw_grey_front(model, 0) for model in range(8)]
    raw = np.concatenate([_gather_descriptors(get_extractor()._compute_cells(pixels)) for pixels in fronts])
    assert np.abs(np.cov((raw @ get_extractor().projection).T) - np.eye(64)).max() < 0.2


def test_keypoints_match_opencv_sift():
    detected = cv2.SIFT.create(contrastThreshold=0.02, edgeThreshold=15).detect(
        cv2.createCLAHE(3, (4, 2)).apply(get_extractor().resize_and_mask(draw_grey_front(1, 0)))
    )
    actual = detect_keypoints(draw_grey_front(1, 0), get_extractor()).positions.tolist()
    assert len(set(map(tuple, actual))) == len(actual) > 50
    assert set(map(tuple, actual)) <= {(point.pt[0] // 4, point.pt[1] // 4) for point in detected}
