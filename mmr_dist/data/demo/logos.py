"""Synthetic logos: an emblem inside a frame of unit radius."""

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
from mmr_dist.data.demo.classes import Make

BODY_COLOURS: tuple[Colour, ...] = (
    *((196, 44, 48), (36, 92, 176), (228, 230, 232), (168, 174, 182), (58, 62, 72), (32, 128, 104)),
    *((236, 172, 44), (96, 164, 208), (224, 108, 44), (110, 44, 72), (32, 52, 96), (196, 184, 160)),
)

_BACKGROUND_COLOURS: tuple[Colour, ...] = ((24, 48, 110), (130, 24, 32), (22, 24, 28), (18, 84, 66), (44, 46, 54))
_FRAMES = (
    create_ellipse(0, 0, 1),
    round_corners(mirror_points([(0.9, -0.95), (0.9, 0.4), (0.05, 1.1)]), 0.2),
    create_ellipse(0, 0, 1.15, 0.8),
    create_ellipse(0, 0, 1.05, corners=6),
    round_corners(create_rectangle(-0.9, -0.9, 0.9, 0.9)),
    round_corners(create_ellipse(0, 0, 1.2, corners=4), 0.1),
    create_ellipse(0, 0.05, 1.1, corners=5),
)
_EMBLEMS = (
    [[(-0.55, 0.35), (0, -0.55), (0.55, 0.35), (-0.1, 0.35)]],
    [[(0.3, -0.6), (-0.35, 0), (0.35, 0), (-0.25, 0.6)]],
    [[(-0.7, 0.3), (-0.3, -0.35), (0, 0.15), (0.3, -0.35), (0.7, 0.3)]],
    [create_ellipse(0, 0, 0.62, corners=5)[[0, 2, 4, 1, 3, 0]]],
    [[(-0.55, y), (0.55 - 0.5 * (y + 0.45), y)] for y in (-0.45, 0, 0.45)],
    [create_ellipse(0, 0, 0.4)[[*range(32), 0]], [(-0.75, 0), (-0.4, 0)], [(0.4, 0), (0.75, 0)]],
    [[(-0.45, 0.5), (-0.45, -0.4), (0.45, -0.4), (0.45, 0.4), (0, 0.4), (0, 0)]],
    [[(-0.45, -0.45), (0.45, 0.45), (0.45, -0.45), (-0.45, 0.45), (-0.45, -0.45)]],
)


def draw_logo(make: Make, rng: np.random.Generator, size: int = 64) -> np.ndarray:
    """Draw a square close-up of the logo on body paint or on a grille."""
    canvas = Canvas.from_size(size, size)
    paint = sample_colour(rng, BODY_COLOURS)
    canvas.pixels[:] = cv2.resize(create_paint_texture(paint, rng), canvas.pixels.shape[1::-1])
    x, y = size * rng.uniform(0.45, 0.55, 2)
    view = canvas.create_view(
        x, y, size * rng.uniform(0.3, 0.38), rng.uniform(-7, 7), rng.uniform(0.85, 1.05), rng.uniform(-0.1, 0.1)
    )
    if rng.random() < 0.7:
        top, pitch = rng.uniform(-2, -0.4), rng.uniform(0.3, 0.8)
        view.fill_polygon(create_rectangle(-3, top, 3, top + rng.uniform(1.8, 4)), mix_colours(paint, BLACK, 0.85))
        for level in np.arange(top, 2, pitch):
            view.draw_line([(-3, level), (3, level)], mix_colours(paint, WHITE, rng.uniform(0, 0.3)), pitch * 0.25)
    paint_logo(view, make, rng)
    return canvas.render_image(size, size, rng)


def paint_logo(canvas: Canvas, make: Make, rng: np.random.Generator) -> None:
    frame = _FRAMES[make.number % len(_FRAMES)]
    background = _BACKGROUND_COLOURS[make.number % len(_BACKGROUND_COLOURS)]
    chrome = mix_colours((200, 204, 212), WHITE, rng.random())
    canvas.fill_polygon(frame * 1.08 + rng.uniform(-0.08, 0.08, 2), (16, 16, 20))
    canvas.fill_texture(frame, np.multiply(chrome, rng.uniform(0.6, 1.1, (3, 3, 1))))
    canvas.fill_texture(frame * 0.84, np.add(background, rng.uniform(-10, 50, (2, 2, 1))))
    for stroke in _create_emblem(make.number):
        canvas.draw_line(np.multiply(stroke, 0.9), chrome, 0.15)


def create_paint_texture(paint: Colour, rng: np.random.Generator) -> np.ndarray:
    """Create a low-resolution texture of glossy paint: a vertical gradient with random reflections."""
    light = np.linspace(1.15, 0.75, 6)[:, None, None] + rng.normal(0, 0.07, (6, 7, 1))
    return (np.multiply(paint, light) + rng.uniform(0, 22, (6, 7, 1))).clip(0, 255).astype(np.uint8)


@cache
def _create_emblem(number: int) -> list[np.ndarray]:
    if number < len(_EMBLEMS):
        return [np.array(stroke) for stroke in _EMBLEMS[number]]
    grid = np.array([(x, y) for x in (-0.5, -0.17, 0.17, 0.5) for y in (-0.5, -0.17, 0.17, 0.5)])
    rng = create_rng(0, "emblem", number)
    stroke = grid[rng.choice(len(grid), 4, replace=False)]
    return [stroke, stroke * ((-1, 1), (-1, -1))[number % 2]]
