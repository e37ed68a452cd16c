import numpy as np
import pytest

from mmr_dist.core.crops import get_image_rect
from mmr_dist.logo.settings import MAX_VIEWS
from mmr_dist.logo.transforms import (
    apply_transforms,
    compute_view_penalties,
    create_test_time_transforms,
    create_transform,
    crop_square,
)

CROP = np.arange(16, dtype=np.uint8).reshape(4, 4)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        (create_transform(), CROP),
        (create_transform(angle=np.pi / 2), np.rot90(CROP)),
        (create_transform(dx=0.25), CROP[:, [1, 2, 3, 3]]),
        (create_transform(zoom=np.log(2)), np.add.outer([3, 5, 7, 9], [0.75, 1.25, 1.75, 2.25])),
    ],
)
def test_transforms_match_known_values(chosen, expected):
    np.testing.assert_allclose(apply_transforms(CROP, chosen[None])[0], expected, atol=1e-4)


def test_test_time_transforms_are_distinct_and_start_with_identity():
    assert len(np.unique(create_test_time_transforms(MAX_VIEWS), axis=0)) == MAX_VIEWS
    np.testing.assert_array_equal(create_test_time_transforms(1)[0], create_transform())


def test_only_large_rotations_are_penalized():
    assert np.flatnonzero(compute_view_penalties(create_test_time_transforms(MAX_VIEWS))).tolist() == [11, 12]


def test_a_wide_low_crop_is_averaged_and_does_not_alias():
    lines = np.tile(np.array([0, 0, 255], np.uint8), (10, 144))
    np.testing.assert_allclose(crop_square(lines, get_image_rect(lines), 48).pixels, 85, atol=1)
