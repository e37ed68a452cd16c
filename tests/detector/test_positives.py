import numpy as np
import pytest

from mmr_dist.core.geometry import compute_iou
from mmr_dist.detector.boxes import apply_box_deltas
from mmr_dist.detector.positives import extract_positive
from mmr_dist.detector.pyramid import build_pyramid
from mmr_dist.detector.regression import fit_box_weights
from tests.detector.reference import make_config, make_texture, make_window


@pytest.mark.parametrize("kind", ["gradients", "derivatives"])
@pytest.mark.parametrize("halvings", [0, 1])
@pytest.mark.parametrize("position", [(7, 9), (0, 0)], ids=["inside", "across the border"])
def test_a_training_window_equals_the_scanned_one_on_an_exact_level(kind, halvings, position):
    window, rgb = make_window(kind, colour=True), make_texture(320, 240)
    level = list(build_pyramid(rgb, window, 8 * window.cell))[halvings * window.scales_per_octave]
    row, column = np.array([position]).T
    box = level.compute_boxes(row, column, window)[0]

    positive = extract_positive(rgb, box, make_config(window), np.random.default_rng(0), jitter=0)

    np.testing.assert_array_equal(positive.feature_map, level.extract_windows(row, column, window)[0])
    np.testing.assert_allclose(positive.box_delta, 0, atol=1e-9)


def make_bright_box(box):
    pixels = np.full((200, 200), 30, np.uint8)
    pixels[box[1] : box[1] + box[3], box[0] : box[0] + box[2]] = 220
    return pixels, np.array(box, float)


def test_augmentation_receives_object_box_and_is_applied():
    def vary(patch, box, rng):
        rows, columns = np.nonzero(patch > 125)
        actual = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
        assert compute_iou(np.array([box]), np.array([actual]))[0, 0] > 0.8
        return np.zeros_like(patch)

    rng, config = np.random.default_rng(0), make_config(make_window())
    for mirrored in (False, True):
        positive = extract_positive(
            *make_bright_box((50, 70, 80, 50)), config, rng, jitter=1, mirrored=mirrored, vary=vary
        )
        assert np.median(positive.feature_map[0, 1:-1, 1:-1]) == np.median(positive.feature_map[0, 0])


def test_a_mirrored_copy_is_the_mirror_image():
    config, rng, box = make_config(make_window()), np.random.default_rng(0), np.array([40.0, 40, 32, 16])
    original, mirrored = (
        extract_positive(make_texture(120, 90), box, config, rng, jitter=0, mirrored=m) for m in (False, True)
    )
    np.testing.assert_array_equal(mirrored.pixels, original.pixels[:, ::-1])


def test_box_regression_learns_from_jittered_windows():
    rng, config = np.random.default_rng(0), make_config(make_window())
    positives = [
        extract_positive(*make_bright_box((60, 70, 80, rng.integers(30, 54))), config, rng, jitter=2)
        for _ in range(400)
    ]
    windows, expected = (
        np.stack([positive.feature_map for positive in positives]),
        np.stack([positive.box_delta for positive in positives]),
    )

    weights = fit_box_weights(windows[:300], expected[:300])

    unit = np.tile([0.0, 0, 1, 1], (100, 1))
    truth, fitted = (
        apply_box_deltas(unit, expected[300:]),
        apply_box_deltas(unit, windows[300:].reshape(100, -1) @ weights[:-1] + weights[-1]),
    )
    assert compute_iou(unit, truth).diagonal().mean() < 0.75
    assert compute_iou(fitted, truth).diagonal().mean() > 0.85
