import numpy as np
import pytest

from mmr_dist.detector.annotated_image import AnnotatedImage, build_mosaic
from mmr_dist.detector.cascade import Cascade
from mmr_dist.detector.filters import Filters
from mmr_dist.detector.mining import mine_hard_negatives, sample_random_negatives
from tests.detector.reference import make_window

WINDOW = make_window()
BRIGHT = np.array([[120.0, 80, 64, 32]])
# One stump: is the window's box at least 70% bright?
BRIGHTNESS_CASCADE = Cascade(
    Filters(np.array([[[0, 1, 1, 8, 4]] * 2], np.int32), np.zeros(1, np.int32), np.zeros(1, bool)),
    np.array([[0.7 * 255 * 32]], np.float32),
    np.array([[-5, 5]], np.float32),
    np.zeros(1, np.float32),
)


def make_image(**annotations):
    pixels = np.zeros((200, 300), np.uint8)
    pixels[80:112, 120:184] = 255
    return AnnotatedImage(pixels, 56, **annotations)


def compute_bright_fractions(negatives):
    return negatives.feature_maps[:, 0, 1:-1, 1:-1].mean(axis=(1, 2)) / 255


def test_random_negatives_include_partial_objects_only():
    fractions = compute_bright_fractions(
        sample_random_negatives(make_image(objects=BRIGHT), WINDOW, 400, np.random.default_rng(0))
    )
    assert len(fractions) == 400
    assert 0.3 < fractions.max() < 0.65


def test_random_negatives_stay_out_of_ignored_regions():
    fractions = compute_bright_fractions(
        sample_random_negatives(make_image(ignored=BRIGHT), WINDOW, 400, np.random.default_rng(0))
    )
    assert fractions.max() < 0.32


def test_a_box_of_another_label_is_among_even_a_few_negatives():
    assert (
        compute_bright_fractions(
            sample_random_negatives(make_image(other_class_boxes=BRIGHT), WINDOW, 8, np.random.default_rng(0))
        ).max()
        > 0.7
    )


@pytest.mark.parametrize(
    ("annotations", "unlabelled_threshold", "mined"),
    [
        ({}, 1, True),
        ({"objects": BRIGHT}, 9, False),
        ({"ignored": BRIGHT}, 9, False),
        ({"fully_labelled": False}, 9, True),
        ({"fully_labelled": False}, 1, False),
        ({"fully_labelled": False, "other_class_boxes": BRIGHT}, 1, True),
        ({"fully_labelled": False, "objects": np.array([[0.0, 0, 300, 200]])}, 1, True),
    ],
)
def test_mining_respects_annotations(annotations, unlabelled_threshold, mined):
    negatives = mine_hard_negatives(make_image(**annotations), WINDOW, 50, BRIGHTNESS_CASCADE, unlabelled_threshold)
    assert (negatives is not None) == mined
    if mined:
        assert len(negatives.feature_maps) <= 5
        assert (compute_bright_fractions(negatives) > 0.7).all()


def test_boxes_move_with_the_pixels():
    view = make_image(objects=BRIGHT).crop_randomly(0.64, np.random.default_rng(0)).flip_horizontally()
    x, y, width, height = view.objects[0].astype(int)
    assert view.pixels.shape == (160, 240)
    assert (view.pixels[y : y + height, x : x + width] == 255).all()


def test_mosaic_tile_boxes_locate_crops_of_any_size_and_colour():
    crops = [np.full(shape, 10 * index, np.uint8) for index, shape in enumerate([(4, 9), (30, 70, 3), (8, 20)])]
    mosaic, tile_boxes = build_mosaic(crops, (20, 8), np.random.default_rng(0))
    for index, (x, y, width, height) in enumerate(tile_boxes.astype(int)):
        assert (mosaic[y : y + height, x : x + width] == 10 * index).all()
