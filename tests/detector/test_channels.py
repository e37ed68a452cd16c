import cv2
import numpy as np
import pytest

from mmr_dist.detector.channels import (
    channel_names,
    compute_channels,
    compute_integral_image,
    convert_colour_space,
    resample_feature_map,
)
from tests.detector.reference import make_texture, make_window


def compute_test_channels(pixels, window):
    return compute_channels(convert_colour_space(pixels, window), window)


@pytest.mark.parametrize("cell", [2, 3, 4])
def test_gradient_channels_match_trigonometry(cell):
    grey = make_texture(12 * cell, 9 * cell)[..., 0].copy()
    padded = np.pad(grey.astype(float), 1, mode="edge")
    dx, dy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    strength, degrees = np.hypot(dx, dy), np.degrees(np.arctan2(dy, dx))
    away = [np.abs((degrees - 30 * turn + 90) % 180 - 90) for turn in range(6)]
    fractions = [np.sin(np.radians(np.maximum(30 - angle, 0))) / np.cos(np.pi / 6) for angle in away]
    planes = np.array([grey, strength, *(strength * fraction for fraction in fractions)])
    means = planes.reshape(8, 9, cell, 12, cell).mean(axis=(2, 4))
    contrast = cv2.blur(means[1], (5, 5), borderType=cv2.BORDER_REPLICATE) + 6
    expected = np.minimum([means[0], 64 * means[1] / contrast, *(160 * means[2:] / contrast)], 255)

    np.testing.assert_allclose(compute_test_channels(grey, make_window(cell=cell)), expected, atol=0.501)


@pytest.mark.parametrize("kind", ["gradients", "derivatives"])
@pytest.mark.parametrize("colour", [False, True])
def test_grey_pixels_give_the_same_channels_as_one_plane_or_three(kind, colour):
    window, grey = make_window(kind, colour=colour), make_texture(40, 24)[..., 0].copy()
    feature_map = compute_test_channels(grey, window)
    assert len(feature_map) == len(channel_names(window))
    np.testing.assert_array_equal(feature_map, compute_test_channels(np.dstack([grey] * 3), window))


def test_opponent_colours_separate_red_from_green_and_centre_grey():
    def colours(rgb):
        return compute_test_channels(np.full((8, 8, 3), rgb, np.uint8), make_window(colour=True))[-2:, 0, 0].tolist()

    assert colours((90, 90, 90)) == [128, 128]
    assert colours((255, 0, 0))[0] > 200
    assert colours((0, 255, 0))[0] < 50
    assert colours((0, 0, 255))[1] < 50


def test_derivatives_are_opencvs_sobel_of_the_value_plane():
    rgb = make_texture(30, 20)
    value = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV)[..., 2]
    dx, dy = (cv2.Sobel(value, cv2.CV_32F, *order, borderType=cv2.BORDER_REPLICATE) for order in ((1, 0), (0, 1)))
    np.testing.assert_array_equal(compute_test_channels(rgb, make_window("derivatives")), [value, dx, dx**2, dy, dy**2])


def test_hue_has_no_edge_where_it_wraps_around():
    rgb = np.full((4, 8, 3), (255, 0, 12), np.uint8)
    rgb[:, 4:] = (255, 12, 0)
    window = make_window("derivatives", colour=True)
    planes = dict(zip(channel_names(window), compute_test_channels(rgb, window), strict=True))
    assert 0 < planes["hue x derivative"].max() <= 20
    assert np.ptp(planes["hue"]) < 16
    assert np.ptp(planes["hue cosine"]) < 2


def test_resampling_keeps_the_planes_apart():
    feature_map = np.broadcast_to(np.array([0, 255, 7], np.uint8)[:, None, None], (3, 17, 23)).copy()
    np.testing.assert_array_equal(resample_feature_map(feature_map, 15, 19), feature_map[:, :15, :19])


def sum_last_box(integral, side):
    far, near = -1, -1 - side
    corners = integral[[far, near, far, near], [far, near, near, far]]
    return corners[:2].sum(dtype=integral.dtype) - corners[2:].sum(dtype=integral.dtype)


def test_a_wrapped_integral_image_of_twelve_megapixels_still_gives_exact_sums():
    feature_map = np.full((1, 3000, 4000), 255, np.uint8)
    feature_map[0, -30:, -30:] = make_texture(30, 30)[..., 0]
    integral = compute_integral_image(feature_map)
    assert feature_map.sum(dtype=np.int64) > 2**31
    assert sum_last_box(integral, 36) == feature_map[0, -36:, -36:].sum()


def test_squared_derivatives_of_twelve_megapixels_lose_no_precision():
    stripes = np.tile(np.array([0, 0, 255, 255], np.uint8), (3000, 1000))
    stripes[-30:, -30:] = make_texture(30, 30)[..., 0]
    squares = compute_test_channels(stripes, make_window("derivatives"))[2:3]
    assert squares.max() == 1020**2
    assert sum_last_box(compute_integral_image(squares), 36) == squares[0, -36:, -36:].astype(np.int64).sum()
