import numpy as np
import pytest

from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.detector.window_config import derive_window_config


def derive_config(sizes, recipe="default", crops=False):
    boxes = np.array([(0, 0, *size) for size in sizes], float)
    return derive_window_config(boxes, DetectorSettings.resolve(recipe), crops=crops, colour=False), boxes


def test_window_has_median_aspect_and_outliers_are_not_trainable():
    config, boxes = derive_config([(width, width / 4.5) for width in range(50, 300, 5)] + [(40, 90), (9, 2)])
    assert config.window.aspect == pytest.approx(4.5)
    assert 40 <= config.min_size <= 50
    assert config.is_trainable(boxes).tolist() == [True] * 50 + [False] * 2


def test_two_common_shapes_give_a_window_for_one_of_them():
    config, boxes = derive_config([(100, 30), (30, 100)] * 5)
    assert config.is_trainable(boxes).sum() == 5


def test_the_published_window_comes_from_boxes_of_its_shape():
    window = derive_config([(44, 72)], "paper")[0].window
    assert (window.columns, window.rows, window.cell) == (22, 36, 1)


def test_window_is_inset_for_crops_and_has_context_for_boxes():
    assert derive_config([(100, 40)], crops=True)[0].window.columns == 19
    assert derive_config([(100, 40)])[0].window.columns == 22


@pytest.mark.parametrize("size", [(8, 8), (4000, 3000), (1000, 12), (10, 600)])
def test_extreme_boxes_still_give_a_window_that_fits_them(size):
    config, boxes = derive_config([size])
    assert config.is_trainable(boxes).all()
    assert config.window.rows * config.window.columns < 1500


def test_min_search_size_lowers_the_minimum_size_and_never_raises_it():
    def derive_min_size(width, **settings):
        boxes = np.array([[0.0, 0, width, width / 2]])
        return derive_window_config(boxes, DetectorSettings(**settings), crops=False, colour=False).min_size

    assert (derive_min_size(400), derive_min_size(400, min_search_size=96)) == (320, 96)
    assert derive_min_size(100, min_search_size=96) == 80
