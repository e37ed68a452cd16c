"""A car from the front. The unit is the plate's width, and the origin is the plate's centre."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from mmr_dist.core.hashing import create_rng
from mmr_dist.data.demo.canvas import (
    BLACK,
    WHITE,
    Canvas,
    Colour,
    create_ellipse,
    create_rectangle,
    mirror_points,
    mix_colours,
    round_corners,
    sample_colour,
)
from mmr_dist.data.demo.classes import CarModel
from mmr_dist.data.demo.logos import BODY_COLOURS, create_paint_texture, paint_logo

FRONT = create_rectangle(-1.4, -0.7, 1.4, 0.4)  # the crop that a model is recognised from
PLATE = create_rectangle(-0.5, -0.107, 0.5, 0.107)
HALF_WIDTH, ROOF, GROUND = 1.8, -2.0, 0.8  # the whole car, mirrors included

_TRIM, _CHROME = (24, 25, 30), (206, 210, 218)
_PLATE_COLOURS = ((244, 244, 240), (244, 244, 240), (246, 208, 60))
_PLATE_LETTERS = list("ABCDEFGHJKLMNPRSTUVWXYZ")


@dataclass(frozen=True)
class _CarDesign:
    lamp: np.ndarray  # outline of the right headlamp
    bulbs: int
    grille: np.ndarray  # top right and bottom right corners
    roundness: float
    slats: int
    vertical_slats: bool
    chrome_rim: bool
    intake: np.ndarray
    fog_lamp: np.ndarray
    roof: float


def draw_front(model: CarModel, rng: np.random.Generator, width: int = 224) -> np.ndarray:
    """Draw the crop around the plate, 2.8 by 1.1 plate widths, with a random alignment error."""
    height = round(width * 1.1 / 2.8)
    canvas = Canvas.from_size(width, height)
    unit = width / 2.8
    x, y = unit * (np.array([1.4, 0.7]) + rng.uniform(-0.03, 0.03, 2))
    paint_car(canvas.create_view(x, y, unit * rng.uniform(0.97, 1.03), rng.uniform(-1.2, 1.2)), model, rng)
    return canvas.render_image(width, height, rng)


def paint_car(canvas: Canvas, model: CarModel, rng: np.random.Generator) -> str:
    """Paint the car on `canvas`, and return its plate text."""
    design = _create_design(model.number)
    paint = sample_colour(rng, BODY_COLOURS)
    canvas.fill_polygon(create_ellipse(0, GROUND - 0.04, 1.85, 0.16), (44, 46, 54))
    for side in canvas.create_mirrored_views():
        side.fill_polygon(round_corners(create_rectangle(1.08, 0.1, 1.52, GROUND), 0.2), (20, 20, 24))
    _paint_cabin(canvas, design, paint, rng)
    body = mirror_points([(1.3, -1.1), (1.57, -0.8), (1.62, 0.05), (1.54, 0.55)])
    canvas.fill_texture(round_corners(body, 0.3), create_paint_texture(paint, rng))
    # From a slightly oblique viewpoint, parts behind the plate shift horizontally.
    parallax = rng.uniform(-0.04, 0.04)
    crease, lit = mix_colours(paint, BLACK, 0.4), rng.random() < 0.3
    for side in canvas.create_view(parallax, 0, 1).create_mirrored_views():
        side.draw_line(
            [(1.12, -1.06), (0.98, -0.85), design.grille[0] + (0.06, -0.04)], mix_colours(paint, WHITE, 0.3), 0.014
        )
        side.draw_line([(0, -0.17), (1.2, -0.17), (1.58, -0.24)], crease, 0.012)
        _paint_lamp(side, design, lit)
        side.fill_polygon(design.fog_lamp, (226, 230, 234))
        side.draw_line(design.fog_lamp, _TRIM, 0.03, closed=True)
    canvas.fill_polygon(round_corners(design.intake, design.roundness), _TRIM)
    for level in (0.24, 0.31):
        canvas.draw_line(mirror_points([(design.intake[:2, 0].min() - 0.08, level)]), (74, 76, 84), 0.014)
    canvas.fill_polygon(round_corners(create_rectangle(-1.35, 0.49, 1.35, 0.58)), _TRIM)
    _paint_grille(canvas.create_view(parallax / 2, 0, 1), design)
    paint_logo(canvas.create_view(parallax / 2, -0.44, 0.15), model.make, rng)
    return _paint_plate(canvas, rng)


@cache
def _create_design(number: int) -> _CarDesign:
    """Consecutive model numbers differ in lamp, slat and fog lamp shapes. Dimensions are seeded by `number`."""
    rng = create_rng(0, "car", number)
    top_width = rng.uniform(0.4, 0.68)
    grille = np.array([(top_width, rng.uniform(-0.64, -0.56)), (top_width * rng.uniform(0.65, 1.05), -0.25)])
    inner, outer = top_width + rng.uniform(0.1, 0.18), rng.uniform(1.32, 1.42)
    top, bottom = rng.uniform(-0.66, -0.56), rng.uniform(-0.36, -0.27)
    lamps = (
        round_corners([(inner, top + 0.14), (outer, top - 0.03), (outer, bottom - 0.06), (inner - 0.05, bottom)], 0.22),
        create_ellipse(outer - 0.24, (top + bottom) / 2, 0.22, 0.19),
        round_corners(create_rectangle(inner, top, outer, bottom), 0.12),
        round_corners([(inner - 0.04, bottom), (inner + 0.2, top), (outer + 0.04, top - 0.05), (outer, bottom)], 0.45),
        round_corners([(inner, top), (outer, top), (outer, bottom + 0.04), (inner + 0.25, bottom - 0.08)], 0.15),
    )
    fog_x, intake_width = rng.uniform(1.05, 1.2), rng.uniform(0.55, 0.8)
    fog_lamps = (
        create_ellipse(fog_x, 0.2, 0.085),
        round_corners(create_rectangle(fog_x - 0.16, 0.2, fog_x + 0.16, 0.3)),
        round_corners([(fog_x - 0.1, 0.3), (fog_x + 0.14, -0.02), (fog_x + 0.14, 0.3)], 0.15),
        round_corners(create_rectangle(fog_x - 0.18, -0.04, fog_x + 0.18, 0.04)),
    )
    return _CarDesign(
        lamp=lamps[number % len(lamps)],
        bulbs=1 if number % len(lamps) == 1 else int(rng.integers(1, 4)),
        grille=grille,
        roundness=rng.uniform(0.08, 0.4),
        slats=int(rng.integers(2, 6)),
        vertical_slats=number % 3 == 1,
        chrome_rim=number % 2 == 0,
        intake=mirror_points([(intake_width, 0.16), (intake_width + rng.uniform(-0.15, 0.15), 0.38)]),
        fog_lamp=fog_lamps[number % len(fog_lamps)],
        roof=rng.uniform(ROOF, ROOF + 0.15),
    )


def _paint_cabin(canvas: Canvas, design: _CarDesign, paint: Colour, rng: np.random.Generator) -> None:
    for side in canvas.create_mirrored_views():
        side.draw_line([(1.3, -1.08), (1.55, -1.16)], _TRIM, 0.06)
        side.fill_polygon(
            round_corners(create_rectangle(1.46, -1.32, HALF_WIDTH, -1.11), 0.35), mix_colours(paint, BLACK, 0.12)
        )
    canvas.fill_texture(
        round_corners(mirror_points([(1.04, design.roof), (1.42, -0.95)]), 0.14),
        [mix_colours(paint, WHITE, 0.3), paint],
    )
    glass = round_corners(mirror_points([(0.97, design.roof + 0.11), (1.27, -1.08)]), 0.1)
    canvas.fill_texture(glass, [(112, 146, 172), (52, 72, 94), (30, 40, 54)])
    for side in canvas.create_mirrored_views():
        side.fill_polygon(round_corners(create_rectangle(0.4, -1.56, 0.68, -1.33), 0.4), (30, 38, 50))
        side.fill_polygon(round_corners(create_rectangle(0.24, -1.32, 0.84, -1.08), 0.3), (28, 35, 46))
    canvas.fill_polygon(round_corners(create_rectangle(-0.14, design.roof + 0.2, 0.14, design.roof + 0.28)), _TRIM)
    glare = rng.uniform(-0.7, 0.5)
    canvas.draw_line([(glare + 0.2, design.roof + 0.2), (glare - 0.1, -1.2)], (108, 134, 158), 0.03)


def _paint_lamp(canvas: Canvas, design: _CarDesign, lit: bool) -> None:
    canvas.fill_texture(design.lamp, [WHITE, (255, 244, 200)] if lit else [(150, 164, 180), (232, 238, 244)])
    canvas.draw_line(design.lamp, _TRIM, 0.028, closed=True)
    (x, y), length = design.lamp.mean(axis=0), np.ptp(design.lamp[:, 0])
    radius = 0.095 - 0.016 * design.bulbs
    for bulb in range(design.bulbs):
        bulb_x = x + (bulb - (design.bulbs - 1) / 2) * length * 0.7 / design.bulbs
        canvas.fill_polygon(create_ellipse(bulb_x, y, radius), (214, 190, 130) if lit else (60, 70, 86))
        canvas.fill_polygon(create_ellipse(bulb_x, y, radius * 0.6), WHITE if lit else (196, 214, 232))


def _paint_grille(canvas: Canvas, design: _CarDesign) -> None:
    outline = round_corners(mirror_points(design.grille), design.roundness)
    canvas.fill_polygon(outline, _TRIM)
    top, bottom = design.grille
    for fraction in np.arange(1, design.slats + 1) / (design.slats + 1):
        if design.vertical_slats:
            for side in canvas.create_mirrored_views():
                ends = design.grille * (0.2 + 0.75 * fraction, 1) + [(0, 0.04), (0, -0.04)]
                side.draw_line(ends, mix_colours(_CHROME, BLACK, 0.2), 0.018)
        else:
            canvas.draw_line(
                mirror_points([top + (bottom - top) * fraction - (0.05, 0)]), mix_colours(_CHROME, BLACK, 0.3), 0.018
            )
    if design.chrome_rim:
        canvas.draw_line(outline, _CHROME, 0.028, closed=True)


def _paint_plate(canvas: Canvas, rng: np.random.Generator) -> str:
    letters = "".join(rng.choice(_PLATE_LETTERS, 5))
    text = f"{letters[:2]}{rng.integers(10, 100)} {letters[2:]}"
    font = (cv2.FONT_HERSHEY_SIMPLEX, 1.6, 4)
    (width, height), _ = cv2.getTextSize(text, *font)
    texture = np.empty((height * 3 // 2, width + 44, 3), np.uint8)
    texture[:] = _PLATE_COLOURS[rng.integers(len(_PLATE_COLOURS))]
    texture[:, :18] = (28, 70, 160)
    cv2.putText(texture, text, (30, height * 6 // 5), font[0], font[1], _TRIM, font[2], cv2.LINE_AA)
    canvas.fill_texture(PLATE, texture)
    canvas.draw_line(PLATE, _TRIM, 0.016, closed=True)
    return text
