import numpy as np

from mmr_dist.logo.photometric import equalize_histogram, sample_photometric_jitter

CROP = np.tile(np.repeat(np.array([10, 30], np.uint8), 24), (48, 1))


def test_equalization_keeps_dim_edges_strong_beside_a_highlight():
    crop = CROP.copy()
    crop[:2, :2] = 255

    equalized = equalize_histogram(crop)

    assert equalized[10, 47] - equalized[10, 0] > equalized[0, 0] - equalized[10, 47] > 0


def test_jitter_stays_in_range_and_takes_both_polarities():
    rng = np.random.default_rng(0)

    copies = np.array([sample_photometric_jitter(CROP, rng) for _ in range(50)])

    assert copies.dtype == np.float32 and copies.min() >= -1e-3 and copies.max() <= 255.001
    assert set(np.sign(copies[:, 0, 47] - copies[:, 0, 0])) == {-1, 1}
