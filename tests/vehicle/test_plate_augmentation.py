import numpy as np
import pytest

from mmr_dist.core.results import Rect
from mmr_dist.vehicle.plate_augmentation import PlateAugmenter

AUGMENTER = PlateAugmenter(Rect(0.3, 0.5, 0.4, 0.25))
FRONT = Rect(10, 10, 100, 40)
PLATE = np.s_[30:40, 40:80]


@pytest.mark.parametrize("shape", [(60, 120), (60, 120, 3)])
def test_only_plate_changes_and_spans_intensity_range(shape):
    patch, rng = np.full(shape, 90, np.uint8), np.random.default_rng(0)
    patch[PLATE] = 140

    augmented = np.array([AUGMENTER(patch, FRONT, rng) for _ in range(100)])

    intensities = augmented[:, 34:36, 55:65].reshape(100, -1).mean(axis=1)
    assert intensities.min() < 60 and intensities.max() > 180 and {90, 140} <= set(intensities)
    augmented[:, *PLATE] = 140
    assert (augmented == patch).all()


def test_output_is_independent_of_original_plate():
    light, dark = np.full((2, 60, 120), 90, np.uint8)
    light[PLATE], dark[PLATE] = 255, 0

    same = [
        np.array_equal(*(AUGMENTER(p, FRONT, np.random.default_rng(seed)) for p in (light, dark))) for seed in range(50)
    ]

    assert np.mean(same) > 0.7


@pytest.mark.parametrize("front", [Rect(-60, 30, 100, 40), Rect(500, 500, 100, 40), Rect(3, 3, 4, 4)])
def test_truncated_or_tiny_box_preserves_shape(front):
    rng = np.random.default_rng(0)

    assert all(AUGMENTER(np.zeros((60, 120), np.uint8), front, rng).shape == (60, 120) for _ in range(10))
