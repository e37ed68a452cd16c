import cv2
import numpy as np

from mmr_dist.core.crops import crop_and_limit_size, crop_and_resize, resize_image
from mmr_dist.core.results import Rect

PIXELS = np.arange(12, dtype=np.uint8).reshape(3, 4)


def test_the_border_repeats_outside_the_image():
    assert crop_and_resize(PIXELS, Rect(-1, 2, 3, 2), (3, 2)).pixels.tolist() == [[8, 8, 9], [8, 8, 9]]


def test_oversized_region_is_cropped_in_bounded_memory():
    assert crop_and_resize(PIXELS, Rect(-1e6, -1e6, 2e6, 2e6), (2, 2)).pixels.tolist() == [[0, 3], [8, 11]]


def test_crop_coordinates_round_trip():
    crop = crop_and_limit_size(np.zeros((100, 200), np.uint8), Rect(20, 10, 80, 40), 40)
    assert crop.pixels.shape == (20, 40)
    assert crop.to_crop_coordinates(Rect(30, 20, 10, 8)) == (5, 5, 5, 4)
    assert crop.to_image_coordinates(Rect(5, 5, 5, 4)) == (30, 20, 10, 8)


def test_large_image_resize_matches_area_interpolation():
    rng = np.random.default_rng(0)
    smooth = cv2.resize(rng.integers(0, 200, (15, 20), np.uint8), (2001, 1503), interpolation=cv2.INTER_LINEAR)
    noisy = smooth + rng.integers(0, 56, smooth.shape, np.uint8)
    plain = cv2.resize(noisy, (70, 50), interpolation=cv2.INTER_AREA)
    assert np.abs(resize_image(noisy, (70, 50)) - plain.astype(int)).mean() < 1
