import cv2
import numpy as np
import pytest

from mmr_dist.core.results import Rect
from mmr_dist.vehicle.logo_localization import LogoSearchArea, compute_relative_y, crop_centre_strip, crop_logo

FRONT = Rect(50, 60, 448, 176)
AREA = LogoSearchArea.from_plate_top(0.5, 0.075)


def draw_front_with_logo(x, y):
    """Slats across the whole front, and a ring at this place in it."""
    grey = np.full((300, 560), 40, np.uint8)
    grey[60:150:12] = 200
    return cv2.circle(grey, (FRONT.x + x, FRONT.y + y), 12, 230, 3)


@pytest.mark.parametrize(("x", "y"), [(224, 20), (210, 45), (240, 65)])
def test_logo_is_found_among_slats_in_off_centre_box(x, y):
    strip = crop_centre_strip(draw_front_with_logo(x, y), FRONT)

    logo_box = AREA.find_logo(strip.pixels)

    left, top, width, height = strip.to_image_coordinates(logo_box)
    assert (left + width / 2, top + height / 2) == pytest.approx((FRONT.x + x, FRONT.y + y), abs=4)
    assert compute_relative_y(logo_box, len(strip.pixels)) == pytest.approx(y / FRONT.height, abs=0.03)


def test_pixels_below_plate_top_do_not_affect_logo_crop():
    original = draw_front_with_logo(224, 80)
    plated = original.copy()
    plated[FRONT.y + 90 :] = np.random.default_rng(0).integers(256, size=plated[FRONT.y + 90 :].shape)

    first, second = (crop_centre_strip(grey, FRONT).pixels for grey in (original, plated))

    np.testing.assert_array_equal(crop_logo(first, AREA.find_logo(first)), crop_logo(second, AREA.find_logo(second)))


def test_search_area_narrows_to_median_and_ignores_outliers():
    area = LogoSearchArea.from_plate_top(0.9, 0.05).narrow_to_positions(
        np.array([0.5, 0.52, 0.48, 0.51, 0.49, 0.0, 0.85]), 400
    )

    assert 0.35 < area.top < 0.46 and 0.54 < area.bottom < 0.65


@pytest.mark.parametrize("front", [Rect(0, 0, 1, 1), Rect(-500, -500, 2000, 3), Rect(5, 5, 3, 4000)])
@pytest.mark.parametrize(
    "area", [AREA, LogoSearchArea(top=0.999, bottom=1, size=0.2), LogoSearchArea(top=-0.1, bottom=1, size=0.01)]
)
def test_logo_crop_is_never_empty(front, area):
    strip = crop_centre_strip(draw_front_with_logo(224, 40), front).pixels

    assert crop_logo(strip, area.find_logo(strip)).size
