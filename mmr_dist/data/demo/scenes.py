"""Synthetic street scenes, with or without cars."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmr_dist.core.hashing import create_rng
from mmr_dist.core.results import Rect
from mmr_dist.data.demo import cars
from mmr_dist.data.demo.canvas import (
    BLACK,
    WHITE,
    Canvas,
    Colour,
    create_ellipse,
    create_rectangle,
    mix_colours,
    round_corners,
    sample_colour,
)
from mmr_dist.data.demo.classes import CarModel

ImageSize = tuple[int, int]  # width and height

_SKY_COLOURS: tuple[Colour, ...] = ((112, 170, 226), (140, 186, 228), (164, 184, 208), (128, 150, 208))
_HAZE_COLOURS: tuple[Colour, ...] = ((226, 238, 246), (250, 228, 200), (236, 236, 232))
_WALL_COLOURS: tuple[Colour, ...] = (
    *((222, 204, 176), (190, 122, 100), (204, 210, 216), (150, 168, 184), (232, 220, 200), (214, 172, 128)),
)
_FOLIAGE_COLOURS: tuple[Colour, ...] = ((74, 132, 78), (98, 150, 80), (56, 112, 84), (186, 150, 66))


@dataclass(frozen=True)
class SyntheticCar:
    model: CarModel
    box: Rect  # the front, as `draw_front` crops it
    plate: Rect
    registration: str


@dataclass(frozen=True)
class SyntheticScene:
    rgb: np.ndarray
    cars: tuple[SyntheticCar, ...]


def draw_scene(
    models: Sequence[CarModel], rng: np.random.Generator, size: ImageSize = (640, 480), camera: int | None = None
) -> SyntheticScene:
    """Draw one car of each model in a row. Images with the same `camera` have the same background."""
    width, height = size
    canvas = Canvas.from_size(width, height)
    _paint_street(
        canvas.create_view(0, 0, height), width / height, rng if camera is None else create_rng(camera, "street")
    )
    drawn_cars = []
    for index, model in enumerate(models):
        lane = width / len(models)
        largest = min(lane / (2.1 * cars.HALF_WIDTH), 0.8 * height / (cars.GROUND - cars.ROOF))
        proximity = rng.random()
        unit = largest * (0.62 + 0.36 * proximity)
        x = lane * (index + 0.5) + rng.uniform(-0.8, 0.8) * (lane / 2 - unit * cars.HALF_WIDTH)
        y = height * (0.8 + 0.13 * proximity + rng.uniform(-0.02, 0.02)) - unit * cars.GROUND
        view = canvas.create_view(x, y, unit, rng.uniform(-1, 1))
        registration = cars.paint_car(view, model, rng)
        drawn_cars.append(
            SyntheticCar(
                model, view.compute_bounds(cars.FRONT, canvas), view.compute_bounds(cars.PLATE, canvas), registration
            )
        )
    return SyntheticScene(canvas.render_image(width, height, rng), tuple(drawn_cars))


def draw_background(rng: np.random.Generator, size: ImageSize = (640, 480), camera: int | None = None) -> np.ndarray:
    return draw_scene((), rng, size, camera).rgb


def _paint_street(canvas: Canvas, width: float, rng: np.random.Generator) -> None:
    """Paint the background. The canvas unit is the image height."""
    horizon, haze = rng.uniform(0.42, 0.54), sample_colour(rng, _HAZE_COLOURS)
    canvas.fill_texture(
        create_rectangle(-0.01, -0.01, width + 0.01, horizon + 0.01), [sample_colour(rng, _SKY_COLOURS), haze]
    )
    for x, y in rng.uniform((0, 0.04), (width, 0.2), (3, 2)):
        for dx, dy, radius in ((-0.06, 0, 0.05), (0, 0.016, 0.06), (0.06, 0, 0.055)):
            canvas.fill_polygon(create_ellipse(x + dx, y - dy, radius, radius * 0.45), mix_colours(haze, WHITE, 0.6))
    left = rng.uniform(-0.2, 0)
    while left < width:
        right = left + rng.uniform(0.16, 0.36)
        _paint_building(canvas, left, right, horizon, haze, rng)
        left = right + rng.uniform(0, 0.08)
    grass = mix_colours(sample_colour(rng, _FOLIAGE_COLOURS[:2]), haze, 0.2)
    canvas.fill_texture(
        create_rectangle(-0.01, horizon, width + 0.01, 1.01),
        [mix_colours(grass, haze, 0.3), grass, mix_colours(grass, BLACK, 0.15)],
    )
    _paint_road(canvas, width, horizon, rng)
    for x in rng.uniform(0, width, rng.integers(2, 6)):
        if abs(x - width / 2) > 0.3 * width:
            _paint_tree(canvas.create_view(x, horizon + 0.03, rng.uniform(0.2, 0.34)), rng)
    _paint_sign(canvas.create_view(width * rng.choice([0.05, 0.95]), horizon + 0.1, rng.uniform(0.22, 0.3)), rng)


def _paint_building(
    canvas: Canvas, left: float, right: float, ground: float, haze: Colour, rng: np.random.Generator
) -> None:
    top, wall = ground - rng.uniform(0.12, 0.38), mix_colours(sample_colour(rng, _WALL_COLOURS), haze, 0.2)
    canvas.fill_polygon(create_rectangle(left, top, right, ground), wall)
    canvas.fill_polygon(create_rectangle(left - 0.005, top - 0.012, right + 0.005, top), mix_colours(wall, BLACK, 0.3))
    columns, storey = int(rng.integers(2, 6)), rng.uniform(0.05, 0.075)
    pitch, margin = (right - left) / columns, rng.uniform(0.15, 0.3)
    for y in np.arange(top + 0.02, ground - 0.05, storey):
        for x in left + pitch * np.arange(columns):
            window = create_rectangle(x + pitch * margin, y, x + pitch * (1 - margin), y + storey * 0.55)
            canvas.fill_polygon(window, mix_colours((70, 96, 124), haze, rng.uniform(0.05, 0.45)))


def _paint_road(canvas: Canvas, width: float, horizon: float, rng: np.random.Generator) -> None:
    middle = width * rng.uniform(0.45, 0.55)

    def create_strip(left: float, right: float, far: float = 0, near: float = 1) -> np.ndarray:
        """`left` and `right` are in [-1, 1]; `far` and `near` run from the horizon (0) to the camera (1)."""
        dx, depth = create_rectangle(left, far, right, near).T
        return np.stack([middle + dx * width * (0.22 + 0.85 * depth), horizon + depth * (1.01 - horizon)], axis=1)

    asphalt = mix_colours((88, 92, 102), (132, 132, 136), rng.random())
    canvas.fill_polygon(create_strip(-1.14, 1.14), (198, 194, 186))
    canvas.fill_texture(
        create_strip(-1, 1), [mix_colours(asphalt, WHITE, 0.25), asphalt, mix_colours(asphalt, BLACK, 0.12)]
    )
    for edge in (-0.93, 0.93):
        canvas.fill_polygon(create_strip(edge - 0.01, edge + 0.01), (232, 204, 96))
    for start in np.arange(rng.uniform(0, 0.1), 1, 0.22):
        canvas.fill_polygon(create_strip(-0.012, 0.012, start**2, (start + 0.12) ** 2), (232, 232, 228))


def _paint_tree(canvas: Canvas, rng: np.random.Generator) -> None:
    leaves = sample_colour(rng, _FOLIAGE_COLOURS)
    canvas.fill_polygon(create_rectangle(-0.03, -0.5, 0.03, 0), (98, 76, 58))
    for light in np.linspace(0, 0.2, 7):
        x, y = rng.uniform((-0.18, -0.62), (0.18, -0.45)) - (0, 1.3 * light)
        canvas.fill_polygon(create_ellipse(x, y, rng.uniform(0.15, 0.23)), mix_colours(leaves, (226, 236, 170), light))


def _paint_sign(canvas: Canvas, rng: np.random.Generator) -> None:
    canvas.draw_line([(0, 0), (0, -0.9)], (92, 96, 104), 0.028)
    round_sign = rng.random() < 0.5
    outline = (
        create_ellipse(0, -0.9, 0.14)
        if round_sign
        else round_corners(create_rectangle(-0.18, -1.02, 0.18, -0.78), 0.12)
    )
    canvas.fill_polygon(outline, (204, 52, 52) if round_sign else (40, 92, 172))
    canvas.draw_line(outline, WHITE, 0.016, closed=True)
    canvas.fill_polygon(create_rectangle(-0.09, -0.92, 0.09, -0.88), WHITE)
