import numpy as np
import pytest

from mmr_dist.detector.pyramid import build_pyramid
from tests.detector.reference import (
    compute_cumulative_scores,
    extract_all_windows,
    make_random_cascade,
    make_texture,
    make_window,
)


@pytest.mark.parametrize("kind", ["gradients", "derivatives"])
@pytest.mark.parametrize(("depth", "floor"), [(1, -1000), (2, -0.6), (3, -1)])
def test_scan_scores_equal_training_scores(kind, depth, floor):
    window = make_window(kind, colour=True)
    level = next(build_pyramid(make_texture(70 * window.cell, 60 * window.cell), window, 8 * window.cell))
    rows, columns, windows = extract_all_windows(level, window)
    cascade = make_random_cascade(window, windows, trees=24, depth=depth, rejection_threshold=floor)
    decision_scores = compute_cumulative_scores(cascade, windows)
    passes = (decision_scores >= cascade.rejection_thresholds[:, None]).all(axis=0)
    assert passes.all() if floor == -1000 else 0 < passes.mean() < 0.2

    found = cascade.scan(level.feature_map, window)

    for got, expected in zip(found, (rows, columns, decision_scores[-1]), strict=True):
        np.testing.assert_array_equal(got, expected[passes])


@pytest.mark.parametrize(("shape", "count"), [((6, 10), 1), ((5, 30), 0), ((30, 9), 0), ((1, 1), 0)])
def test_scan_handles_level_no_larger_than_window(shape, count):
    window = make_window()
    cascade = make_random_cascade(window, np.zeros((1, 8, 6, 10), np.uint8), rejection_threshold=-1000)
    assert len(cascade.scan(np.zeros((8, *shape), np.uint8), window)[0]) == count
