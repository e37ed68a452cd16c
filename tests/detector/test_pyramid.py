import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mmr_dist.core.geometry import compute_iou
from mmr_dist.detector.pyramid import build_pyramid
from tests.detector.reference import extract_all_windows, make_texture, make_window

WINDOW = make_window(box_columns=16, box_rows=8, columns=18, rows=10, scales_per_octave=6, exact_every=3)
BOXES = np.vstack(
    [
        level.compute_boxes(*extract_all_windows(level, WINDOW)[:2], WINDOW)
        for level in build_pyramid(make_texture(300, 200), WINDOW, 60)
    ]
)


@given(st.floats(60, 300), st.floats(0, 1), st.floats(0, 1))
@settings(derandomize=True, max_examples=60, deadline=None)
def test_some_window_fits_any_object_even_one_across_the_border(width, across, down):
    size = np.array([width, width / 2])
    corner = -0.2 * size + np.array([across, down]) * ((300, 200) - 0.6 * size)
    assert compute_iou(np.hstack([corner, size])[None], BOXES).max() > 0.72


def test_resampled_levels_are_close_to_exact_ones():
    ramp = np.tile(np.linspace(0, 255, 400).astype(np.uint8), (300, 1))
    for level in build_pyramid(ramp, WINDOW, 64):
        middles = level.origin[0] + (np.arange(level.feature_map.shape[2]) + 0.5) * level.step[0]
        inside = (middles > 2 * level.step[0]) & (middles < 400 - 2 * level.step[0])
        np.testing.assert_allclose(level.feature_map[0, 3, inside], middles[inside] * 255 / 400, atol=2)


def test_an_image_smaller_than_the_object_has_no_level():
    assert not list(build_pyramid(make_texture(40, 200), WINDOW, 60))
    assert not list(build_pyramid(np.zeros((1, 1, 3), np.uint8), WINDOW, 60))
