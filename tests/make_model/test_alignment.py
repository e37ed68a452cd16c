from dataclasses import replace

import cv2
import numpy as np
import pytest

from mmr_dist.core.results import Rect
from mmr_dist.make_model.alignment import (
    RegionContext,
    create_rotation,
    estimate_roll,
    fit_homography,
    warp_about_center,
)
from mmr_dist.make_model.augmentation import simulate_camera
from mmr_dist.make_model.image_quality import compute_match_weights
from mmr_dist.make_model.matching import SearchConfig
from mmr_dist.make_model.variants import assign_variants, compute_pairwise_similarity
from tests.make_model.synthetic import FRAME_SIZE, draw_grey_front, get_classifier, get_extractor

WIDTH, HEIGHT = FRAME_SIZE
REGION = Rect(64, 64, WIDTH, HEIGHT)


def warp_front(homography):
    return warp_about_center(draw_grey_front(3, 1), homography, (WIDTH + 128, HEIGHT + 128), WIDTH / 2)


def compute_open_set_score(image, align):
    scores = replace(get_classifier(), align=align).score_regions(image, [REGION])
    return scores.open_set_scores[0] * (scores.class_scores.argmax() == 1)


@pytest.mark.parametrize("degrees", [-18, 9])
def test_roll_is_estimated(degrees):
    upright = estimate_roll(draw_grey_front(3, 1))
    rolled = estimate_roll(warp_front(create_rotation(np.radians(-degrees)))[64:-64, 64:-64])
    assert np.degrees(rolled - upright) == pytest.approx(degrees, abs=2.5)


def test_homography_fit_ignores_outliers():
    rng = np.random.default_rng(0)
    expected = np.array([[1.04, 0.02, 0.03], [-0.04, 0.97, -0.02], [0.05, 0, 1]])
    points = rng.uniform((-1, -0.4), (1, 0.4), (1, 100, 2))
    positions, matched = (
        (normalized[0] * WIDTH + FRAME_SIZE) / 8 - 0.5
        for normalized in (points, cv2.perspectiveTransform(points, expected))
    )
    matched[:20] += rng.uniform(-6, 6, (20, 2))
    np.testing.assert_allclose(fit_homography(positions, matched, np.ones(100), FRAME_SIZE), expected, atol=0.012)


@pytest.mark.parametrize(
    "homography", [create_rotation(0.28), np.array([[1, 0, 0], [0.1, 1.25, 0], [0.2, 0, 1]])], ids=["roll", "keystone"]
)
def test_view_search_recovers_the_score_of_a_warped_front(homography):
    upright, warped = compute_open_set_score(warp_front(np.eye(3)), align=False), warp_front(homography)
    assert compute_open_set_score(warped, align=True) > 0.75 * upright > compute_open_set_score(warped, align=False)


def test_view_search_raises_the_score_of_a_dark_noisy_front():
    image = warp_front(np.eye(3))
    dark = np.clip(image / 6 + np.random.default_rng(0).normal(0, 4, image.shape), 0, 255).astype(np.uint8)
    assert compute_open_set_score(dark, align=True) > max(compute_open_set_score(dark, align=False), 0) + 0.05


def test_blur_gain_restores_the_score_of_a_blurred_front():
    image = warp_front(np.eye(3))
    blurred = cv2.blur(image, (15, 1))
    gains = [RegionContext.from_region(pixels, REGION, FRAME_SIZE).score_gain for pixels in (image, blurred)]
    assert gains[0] == 1 and gains[1] > 1.2
    assert compute_open_set_score(blurred, align=True) > 0.75 * compute_open_set_score(image, align=True)


def test_match_weights_are_low_where_only_noise_remains():
    frame = draw_grey_front(3, 1).astype(np.float32)
    frame[HEIGHT // 2 :] = np.random.default_rng(0).normal(20, 4, (HEIGHT // 2, WIDTH))
    weights = compute_match_weights(frame)
    assert weights[-4:].max() < 0.1 and np.median(weights[: HEIGHT // 8]) > 0.5


def test_a_removed_class_does_not_guide_the_search():
    classifier, image = replace(get_classifier(), align=True), warp_front(create_rotation(0.2))
    keypoints = classifier.keypoints.select_sets(np.array([0, 2]))
    (expected,) = replace(classifier, keypoints=keypoints, offsets=classifier.offsets[:2]).score_classes(image, REGION)
    (actual,) = classifier.score_classes(image, REGION, [1])
    assert actual[1] == -np.inf and np.array_equal(actual[[0, 2]], expected)


def test_simulated_cameras_keep_the_front_recognizable():
    classifier, rng = replace(get_classifier(), align=True), np.random.default_rng(0)
    for _ in range(8):
        image, region = simulate_camera(draw_grey_front(3, 1), rng)
        assert image.dtype == np.uint8 and classifier.score_classes(image, region)[0].argmax() == 1


@pytest.mark.parametrize(("counts", "variant_count"), [((8, 0), 1), ((6, 2), 1), ((5, 3), 2)])
def test_a_class_is_split_only_into_distinct_variants_of_three_groups(counts, variant_count):
    fronts = [
        draw_grey_front(model, index) for model, count in zip((0, 3), counts, strict=True) for index in range(count)
    ]
    dense_maps = [get_extractor().compute_dense_descriptors(front) for front in fronts]
    similarity = compute_pairwise_similarity(dense_maps, SearchConfig.with_pose(get_extractor().grid, 0.12))
    variants = assign_variants(similarity, np.arange(8))
    assert len(set(variants)) == variant_count and len(set(variants[: counts[0]])) == 1
