import numpy as np
import pytest

from mmr_dist.embedding.augmentation import AUGMENTATIONS, paint_plate, select_augmentations


@pytest.mark.parametrize("shape", [(160, 224, 3), (16, 16, 3)])
def test_plate_is_painted_on_a_copy_in_the_lower_half(shape):
    rgb, rng = np.full(shape, 128, np.uint8), np.random.default_rng(0)

    first, second = paint_plate(rgb, rng), paint_plate(rgb, rng)

    assert (rgb == 128).all() and (first != second).any()
    assert (first[: round(0.45 * shape[0])] == 128).all() and 0 < (first != 128).mean() < 0.15


def test_two_consecutive_crops_get_every_augmentation():
    assert {*select_augmentations(6), *select_augmentations(7)} == set(AUGMENTATIONS)
