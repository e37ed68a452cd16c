"""The candidate filters for boosting: unique and in random order, so that any prefix is an unbiased sample."""

from collections.abc import Callable

import numpy as np

from mmr_dist.detector.channels import PLANES_PER_SOURCE, channel_names
from mmr_dist.detector.filters import Filters
from mmr_dist.detector.window import Window

CHANNEL, X, Y, WIDTH, HEIGHT = range(5)
_MAX_ATTEMPTS = 4

ShapeSampler = Callable[[Window, int, np.random.Generator], tuple[np.ndarray, np.ndarray]]


def sample_filters(window: Window, shapes: str, count: int, rng: np.random.Generator) -> Filters:
    """Return `count` unique filters, or fewer if `window` is too small to have that many."""
    sample_shapes: ShapeSampler = _sample_free_shapes if shapes == "free" else _sample_fixed_shapes
    rows = np.empty((0, 12), np.int32)
    for _ in range(_MAX_ATTEMPTS):
        boxes, weights = sample_shapes(window, 4 * count, rng)
        channels, variance = _sample_channels(window, len(weights), rng)
        boxes[:, :, CHANNEL] = channels[:, None]
        inside = (boxes[..., [X, Y]] >= 0) & (boxes[..., [WIDTH, HEIGHT]] > 0)
        inside &= boxes[..., [X, Y]] + boxes[..., [WIDTH, HEIGHT]] <= (window.columns, window.rows)
        # The weight equalizes the areas of two box sums. Variances are already normalized by area.
        weights = np.where(variance, np.minimum(weights, 1), weights)
        sampled = np.column_stack([boxes.reshape(-1, 10), weights, variance]).astype(np.int32)
        rows = np.vstack([rows, sampled[inside.all(axis=(1, 2))]])
        rows = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])][:count]
        if len(rows) == count:
            break
    return Filters(rows[:, :10].reshape(-1, 2, 5).copy(), rows[:, 10].copy(), rows[:, 11].astype(bool))


def _sample_channels(window: Window, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return each filter's channel, and whether it computes the variance (x and y derivative planes only)."""
    channels = np.arange(len(channel_names(window)))
    derivatives = channels[np.isin(channels % PLANES_PER_SOURCE, (1, 3)) & (window.channels == "derivatives")]
    choices = rng.integers(len(channels) + len(derivatives), size=count)
    return np.concatenate([channels, derivatives])[choices], choices >= len(channels)


def _sample_free_shapes(window: Window, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Sample single, adjacent, separated and centre-surround boxes, with log-uniform sizes."""
    grid = np.array([window.columns, window.rows])
    sizes = np.exp(rng.uniform(0, np.log(0.6 * grid + 1), (count, 2))).astype(int)
    boxes = np.zeros((count, 2, 5), np.int64)
    boxes[:, :, [X, Y]] = rng.integers(grid - sizes + 1)[:, None]
    boxes[:, :, [WIDTH, HEIGHT]] = sizes[:, None]
    single, adjacent, separated, flanked = rng.choice(4, count, p=(0.35, 0.25, 0.2, 0.2)) == np.arange(4)[:, None]
    stride = sizes * np.eye(2, dtype=int)[rng.integers(2, size=count)]
    boxes[adjacent, 1, X : Y + 1] += stride[adjacent]
    boxes[separated, 1, X : Y + 1] = rng.integers(grid - sizes[separated] + 1)
    boxes[flanked, 0, X : Y + 1] -= stride[flanked]
    boxes[flanked, 0, WIDTH:] += 2 * stride[flanked]
    single |= (boxes[:, 0] == boxes[:, 1]).all(axis=1)
    return boxes, np.select([single, flanked], [0, 3], 1)


def _sample_fixed_shapes(window: Window, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Sample the full window, strips and squares: 22x36, 22x8 and 16x16 in a window of 22x36.

    Each is used as a single box, as the difference of its halves, or as the full box minus its middle third.
    """
    grid = np.array([window.columns, window.rows])
    strip = np.where(np.arange(2) == grid.argmax(), max(1, round(grid.max() * 8 / 36)), grid)
    square = np.full(2, round(grid.min() * 16 / 22))
    sizes = np.array([grid, strip, square])[rng.integers(3, size=count)]
    boxes = np.zeros((count, 2, 5), np.int64)
    boxes[:, :, [X, Y]] = rng.integers(grid - sizes + 1)[:, None]
    division_counts = rng.integers(1, 4, count)
    axis = np.eye(2, dtype=int)[rng.integers(2, size=count)]
    division_size = np.where(axis, sizes // division_counts[:, None], sizes)
    boxes[:, :, WIDTH:] = division_size[:, None]
    boxes[division_counts > 1, 1, X : Y + 1] += (division_size * axis)[division_counts > 1]
    boxes[division_counts == 3, 0, WIDTH:] += 2 * (division_size * axis)[division_counts == 3]
    return boxes, np.array([0, 0, 1, 3])[division_counts]
