"""Test photos as another camera would give them: with real-looking plates in place of the grey masks, or in grey."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmr_dist.core.results import Rect
from mmr_dist.data.images import convert_to_grey
from mmr_dist.make_model.plates import compute_plate_region
from mmr_dist.make_model.settings import Proportions

Colour = tuple[int, int, int]

_MASK_TOLERANCE = 6  # grey levels
_LETTERS, _DIGITS = list("ABCDEFGHJKLMNOPRSTUVWXY"), list("0123456789")


def find_mask(rgb: np.ndarray, front: Rect) -> Rect:
    """The flat patch where this front's plate should be."""
    x, y, width, height = np.multiply(compute_plate_region(Proportions()), np.tile(front[2:], 2))
    x, y = x + front.x, y + front.y
    left, top = max(0, round(x - width / 4)), max(0, round(y - height / 2))
    neighbourhood = convert_to_grey(rgb)[top : round(y + 1.5 * height), left : round(x + 1.25 * width)].copy()
    centre = round(x + width / 2) - left, round(y + height / 2) - top
    filled = cv2.floodFill(neighbourhood, None, centre, 0, _MASK_TOLERANCE, _MASK_TOLERANCE, cv2.FLOODFILL_FIXED_RANGE)[
        3
    ]
    if not 0.7 < filled[2] / width < 1.4:
        return Rect(*map(round, (x, y, width, height)))
    return Rect(left + filled[0] - 1, top + filled[1] - 1, filled[2] + 2, filled[3] + 2)


def draw_plate(
    background: Colour, foreground: Colour, rgb: np.ndarray, front: Rect, rng: np.random.Generator
) -> np.ndarray:
    plate = Image.new("RGB", (520, 111), background)
    text = "{}{}{}{} {}{}{}".format(*rng.choice(_LETTERS, 2), *rng.choice(_DIGITS, 2), *rng.choice(_LETTERS, 3))
    canvas = ImageDraw.Draw(plate)
    canvas.rectangle((0, 0, 519, 110), outline=foreground, width=3)
    canvas.rectangle((3, 3, 40, 107), fill=(0, 51, 153))
    canvas.text((280, 56), text, fill=foreground, font=ImageFont.load_default(92), anchor="mm", stroke_width=3)
    x, y, width, height = map(int, find_mask(rgb, front))
    image = Image.fromarray(rgb)
    image.paste(plate.resize((width, height), Image.Resampling.LANCZOS), (x, y))
    return np.array(image)


VARIANTS: dict[str, Callable[[np.ndarray, Rect, np.random.Generator], np.ndarray]] = {
    "as they are": lambda rgb, front, rng: rgb,
    "white plates": partial(draw_plate, (245, 245, 240), (15, 15, 15)),
    "yellow plates": partial(draw_plate, (250, 205, 30), (15, 15, 15)),
    "dark plates": partial(draw_plate, (18, 18, 20), (225, 225, 225)),
    "grey": lambda rgb, front, rng: np.dstack([convert_to_grey(rgb)] * 3),
}
