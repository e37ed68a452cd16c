import numpy as np
import pytest

from mmr_dist.core.results import Rect
from mmr_dist.make_model.framing import compute_frame_size, compute_front_region
from mmr_dist.make_model.plates import compute_masked_area, compute_plate_region, find_median_plate
from mmr_dist.make_model.settings import Proportions
from tests.make_model.synthetic import draw_grey_front


def test_a_front_is_measured_in_plate_widths_from_the_plates_centre():
    assert compute_front_region(Rect(250, 290, 100, 20), Proportions()) == pytest.approx((160, 230, 280, 110))
    assert compute_plate_region(Proportions(), 5) == pytest.approx((90 / 280, 60 / 110, 100 / 280, 20 / 110))


@pytest.mark.parametrize("rows_above", [0, 100])
def test_the_plate_is_found_however_loose_the_crop(rows_above):
    fronts = [np.pad(draw_grey_front(model, 0), [(rows_above, 0), (0, 0)], "edge") for model in range(6)]
    expected, rows = compute_plate_region(Proportions()), len(draw_grey_front(0, 0))
    detected = find_median_plate(fronts)
    middle = (rows_above + rows * (expected.y + expected.height / 2)) / (rows_above + rows)
    assert detected.y + detected.height / 2 == pytest.approx(middle, abs=0.03)
    assert detected.width == pytest.approx(expected.width, abs=0.04)


def test_no_plate_is_found_in_noise_or_in_blanks():
    rng = np.random.default_rng(0)
    assert find_median_plate(list(rng.integers(0, 256, (8, 60, 160), np.uint8))) is None
    assert find_median_plate([np.zeros((60, 160), np.uint8)]) is None


def test_masked_area_covers_the_plate_and_its_mirror_image():
    left, top, right, bottom = compute_masked_area(Rect(0.2, 0.8, 0.3, 0.2), (200, 100))
    assert left == 200 - right < 40 and top < 80 and bottom == 100


@pytest.mark.parametrize("aspect", [1e-9, 0.5, 1, 2.5, 1e9])
def test_every_shape_has_a_bounded_frame(aspect):
    width, height = compute_frame_size(aspect)
    assert 36_000 < width * height < 68_000 and max(width, height) <= 512
