import numpy as np
import pytest
from scipy.ndimage import convolve, gaussian_filter

from mmr_dist.logo.orientations import POOLING, compute_multiscale_matrices, compute_orientation_matrices

Y, X = np.mgrid[:48, :48].astype(np.float32)
CROPS = np.random.default_rng(0).uniform(0, 255, (20, 48, 48)).astype(np.float32)


def draw_stripes(degrees):
    angle = np.radians(degrees)
    return (128 + 100 * np.sin(0.6 * (X * np.cos(angle) + Y * np.sin(angle)))).astype(np.float32)


def compute_reference_matrix(crop, balance=0):
    """The same maps by SciPy's filters and explicit angles."""

    def blur_image(image, outer):
        taps = [outer, 1 - 2 * outer, outer]
        return convolve(image, np.outer(taps, taps))

    def pool_responses(x, y, count):
        angles = np.arctan2(y, x) - 2 * np.pi * np.arange(count)[:, None, None] / count
        responses = np.hypot(x, y) * np.maximum(0, np.cos(angles) - np.cos(2 * np.pi / count))
        return POOLING @ responses[:, 4:-4, 4:-4] @ POOLING.T

    def normalize_maps(maps, length):
        along = np.exp(-1.3 * np.linspace(-1, 1, 8) ** 2)
        roots = np.sqrt(maps) / (np.sqrt(maps).mean(axis=(1, 2), keepdims=True) + 1e-3) ** balance
        maps = (roots - roots.mean()) * np.outer(along, along)
        return length * maps / (np.linalg.norm(maps) + 0.01)

    fine = blur_image(np.pad(crop.astype(float), 4, "edge"), 0.11)
    (yy, xy), (_, xx) = (np.gradient(slope) for slope in np.gradient(blur_image(fine, 0.28)))
    directions = pool_responses(*np.gradient(fine)[::-1], 12)
    ridges = pool_responses(np.sign(xx + yy) * (xx - yy), np.sign(xx + yy) * 2 * xy, 6)
    maps = [
        normalize_maps(directions[:6] + directions[6:], 1),
        normalize_maps(directions, 0.7),
        normalize_maps(ridges, 0.8),
    ]
    return np.concatenate(maps).reshape(24, 64).T


def test_kernels_match_reference_implementation():
    np.testing.assert_allclose(
        compute_orientation_matrices(CROPS[:3]), [compute_reference_matrix(crop) for crop in CROPS[:3]], atol=1e-4
    )


def test_multiscale_matrix_matches_reference_implementation():
    def blur_image(image):
        return gaussian_filter(image, 1.5, mode="constant", radius=4)

    blurred = blur_image(CROPS[0]) / blur_image(np.ones((48, 48)))
    expected = np.hstack([compute_reference_matrix(CROPS[0], 0.6), 0.7 * compute_reference_matrix(blurred)])
    np.testing.assert_allclose(compute_multiscale_matrices(CROPS[:1])[0], expected, atol=1e-4)


def test_a_crop_of_another_size_never_reaches_the_kernels():
    with pytest.raises(ValueError, match="48 x 48"):
        compute_orientation_matrices(CROPS[:, :32, :32])


@pytest.mark.parametrize("step", range(6))
def test_stripes_fill_the_edge_and_ridge_maps_of_their_angle(step):
    maps = compute_orientation_matrices(draw_stripes(30 * step)[None])[0].sum(axis=0)
    assert (maps[:6].argmax(), maps[18:].argmax()) == (step, step)


def test_brightness_and_contrast_change_nothing():
    np.testing.assert_allclose(
        compute_orientation_matrices(CROPS * 0.3 + 90), compute_orientation_matrices(CROPS), atol=5e-3
    )


def test_a_negative_has_the_same_edges_and_ridges_and_opposite_directions():
    positive, negative = compute_orientation_matrices(np.stack([CROPS[0], 255 - CROPS[0]]))
    swapped = np.r_[0:6, 12:18, 6:12, 18:24]
    np.testing.assert_allclose(negative, positive[:, swapped], atol=2e-3)


def test_features_do_not_depend_on_batch():
    np.testing.assert_allclose(
        compute_orientation_matrices(CROPS)[18], compute_orientation_matrices(CROPS[18:19])[0], atol=1e-5
    )


def test_the_maps_are_those_that_stored_bundles_were_trained_on():
    rings = 128 + 100 * np.sin(np.hypot(X - 20, 1.3 * (Y - 27)) / 2)
    np.testing.assert_allclose(
        compute_orientation_matrices(rings[None])[0, 28, ::4],
        [-0.0416, 0.1827, -0.04, -0.0137, 0.1118, -0.0546],
        atol=5e-4,
    )
