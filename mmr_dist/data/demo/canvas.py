"""Anti-aliased drawing under affine transforms, with simulated exposure and sensor noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mmr_dist.core.results import Rect

Colour = tuple[float, ...]  # red, green and blue, 0 to 255

WHITE, BLACK = (255.0, 255.0, 255.0), (0.0, 0.0, 0.0)

_SUBPIXEL_BITS = 4
_MAX_OVERSAMPLED_WIDTH = 960  # pixels; thin lines in a small image need oversampling
_NOISE_TILE_SIZE = 256


@dataclass(frozen=True)
class Canvas:
    pixels: np.ndarray
    matrix: np.ndarray  # (3, 3), from drawing units to pixels

    @staticmethod
    def from_size(width: int, height: int) -> Canvas:
        """Create a canvas whose units are pixels of the rendered image."""
        factor = 2 if width <= _MAX_OVERSAMPLED_WIDTH else 1
        return Canvas(np.zeros((height * factor, width * factor, 3), np.uint8), np.diag([factor, factor, 1.0]))

    def create_view(
        self, x: float, y: float, scale: float, angle: float = 0, x_scale: float = 1, shear: float = 0
    ) -> Canvas:
        """Create a view of the same pixels with a transformed coordinate system. `angle` is in degrees."""
        cos, sin = scale * np.cos(np.radians(angle)), scale * np.sin(np.radians(angle))
        step = np.array([[cos * x_scale, shear * cos - sin, x], [sin * x_scale, shear * sin + cos, y], [0, 0, 1]])
        return Canvas(self.pixels, self.matrix @ step)

    def create_mirrored_views(self) -> tuple[Canvas, Canvas]:
        """Return this view and its horizontal mirror, for symmetric shapes."""
        return self, self.create_view(0, 0, 1, x_scale=-1)

    def fill_polygon(self, points: ArrayLike, colour: Colour) -> None:
        cv2.fillPoly(self.pixels, [self._convert_to_fixed_point(points)], colour, cv2.LINE_AA, _SUBPIXEL_BITS)

    def draw_line(self, points: ArrayLike, colour: Colour, width: float, closed: bool = False) -> None:
        thickness = max(1, round(width * float(np.hypot(*self.matrix[:2, 1]))))
        cv2.polylines(
            self.pixels, [self._convert_to_fixed_point(points)], closed, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS
        )

    def fill_texture(self, points: ArrayLike, colours: ArrayLike) -> None:
        """Fill the polygon with `colours`: a vertical gradient, or a texture that is resized to fit."""
        texture = np.clip(colours, 0, 255).astype(np.uint8)
        texture = texture[:, None] if texture.ndim == 2 else texture
        fixed = self._convert_to_fixed_point(points)
        cv2.polylines(self.pixels, [fixed], True, texture.mean(axis=(0, 1)).tolist(), 1, cv2.LINE_AA, _SUBPIXEL_BITS)
        left, top, width, height = cv2.boundingRect(fixed >> _SUBPIXEL_BITS)
        x, y = max(left, 0), max(top, 0)
        target = self.pixels[y : max(top + height, 0), x : max(left + width, 0)]
        if target.size:
            mask = np.zeros(target.shape[:2], np.uint8)
            cv2.fillPoly(
                mask, [fixed - (np.array([x, y], np.int32) << _SUBPIXEL_BITS)], 255, cv2.LINE_8, _SUBPIXEL_BITS
            )
            stretched = cv2.resize(texture, (width, height))[y - top :, x - left :]
            cv2.copyTo(stretched[: target.shape[0], : target.shape[1]], mask, target)

    def compute_bounds(self, points: ArrayLike, outer: Canvas) -> Rect:
        """Return the integer bounding box of `points`, in the coordinates of `outer`."""
        transformed = Canvas(self.pixels, np.linalg.inv(outer.matrix) @ self.matrix)._transform_points(points)
        low, high = transformed.min(axis=0).round(), transformed.max(axis=0).round()
        return Rect(*low.tolist(), *(high - low).tolist())

    def render_image(self, width: int, height: int, rng: np.random.Generator) -> np.ndarray:
        """Resize to the output size, and apply a random exposure, colour cast and sensor noise."""
        rgb = cv2.resize(self.pixels, (width, height), interpolation=cv2.INTER_AREA)
        gains = rng.uniform(0.85, 1.08) * (1 + rng.uniform(-0.04, 0.04) * np.array([1, 0, -1]))
        curve = 255 * np.linspace(0, 1, 256)[:, None, None] ** rng.uniform(0.85, 1.15) * gains
        rgb = cv2.LUT(rgb, curve.clip(0, 255).astype(np.uint8))
        x, y = rng.integers(_NOISE_TILE_SIZE, size=2)
        noise = _create_noise(height // _NOISE_TILE_SIZE + 2, width // _NOISE_TILE_SIZE + 2)[
            y : y + height, x : x + width
        ]
        return cv2.add(rgb, noise, dtype=cv2.CV_8U)

    def _transform_points(self, points: ArrayLike) -> np.ndarray:
        return np.asarray(points) @ self.matrix[:2, :2].T + self.matrix[:2, 2]

    def _convert_to_fixed_point(self, points: ArrayLike) -> np.ndarray:
        return ((self._transform_points(points) - 0.5) * (1 << _SUBPIXEL_BITS)).astype(np.int32)


def mix_colours(colour: Sequence[float], other: Sequence[float], fraction: float) -> Colour:
    return tuple(float(start + (end - start) * fraction) for start, end in zip(colour, other, strict=True))


def sample_colour(rng: np.random.Generator, colours: Sequence[Colour]) -> Colour:
    return tuple((rng.choice(colours) + rng.uniform(-10, 10, 3)).clip(0, 255).tolist())


def create_rectangle(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def create_ellipse(x: float, y: float, radius_x: float, radius_y: float | None = None, corners: int = 32) -> np.ndarray:
    """Return the vertices of an ellipse. A small `corners` count gives a regular polygon."""
    return _create_unit_circle(corners) * (radius_x, radius_y or radius_x) + (x, y)


def mirror_points(right_half: ArrayLike) -> np.ndarray:
    points = np.asarray(right_half)
    return np.concatenate([points, points[::-1] * (-1, 1)])


def round_corners(polygon: ArrayLike, fraction: float = 0.25) -> np.ndarray:
    """Replace each corner with a Bezier curve that starts at `fraction` of its edges' lengths."""
    points = np.asarray(polygon, float)
    before, after = (points + (np.roll(points, step, axis=0) - points) * fraction for step in (1, -1))
    t = np.linspace(0, 1, 6)[:, None, None]
    return ((1 - t) ** 2 * before + 2 * t * (1 - t) * points + t**2 * after).transpose(1, 0, 2).reshape(-1, 2)


@cache
def _create_unit_circle(corners: int) -> np.ndarray:
    angles = np.arange(corners) * 2 * np.pi / corners
    return np.stack([np.sin(angles), -np.cos(angles)], axis=1)


@cache
def _create_noise(rows: int, columns: int) -> np.ndarray:
    tile = np.random.default_rng(0).normal(0, 2, (_NOISE_TILE_SIZE, _NOISE_TILE_SIZE, 1)).round().astype(np.int8)
    return np.tile(tile, (rows, columns, 3))
