"""Channel features. A feature map has the shape (channels, rows, columns), with one value per cell.

gradients     uint8: brightness, gradient magnitude, six orientations, and with colour two opponent colours
derivatives   integer-valued float32: for V, and with colour S and H, the plane, its x and y derivatives and their
              squares. Hue is circular, so it is stored as its sine, and the last plane is its cosine.
"""

import math

import cv2
import numpy as np

from mmr_dist.core.accelerate import vector_kernel
from mmr_dist.detector.window import Window

ORIENTATIONS = 6
_GRADIENT_NAMES = (
    "brightness",
    "gradient",
    *(f"gradient at {30 * orientation}°" for orientation in range(ORIENTATIONS)),
)
_COLOUR_NAMES = ("red against green", "yellow against blue")
_DERIVATIVE_SUFFIXES = ("", " x derivative", " x derivative squared", " y derivative", " y derivative squared")
PLANES_PER_SOURCE = len(_DERIVATIVE_SUFFIXES)

# Gradients are divided by the mean magnitude of the surrounding 5x5 cells plus this, which damps noise in flat areas.
CONTRAST_EPSILON = 6.0
CONTRAST_KERNEL_SIZE = 5
# The maximum distance, in cells, at which a pixel affects a feature value.
RECEPTIVE_RADIUS = CONTRAST_KERNEL_SIZE // 2 + 1


def channel_names(window: Window) -> tuple[str, ...]:
    if window.channels == "gradients":
        return _GRADIENT_NAMES + _COLOUR_NAMES if window.colour else _GRADIENT_NAMES
    sources = ("value", "saturation", "hue") if window.colour else ("value",)
    names = tuple(source + suffix for source in sources for suffix in _DERIVATIVE_SUFFIXES)
    return (*names, "hue cosine") if window.colour else names


def convert_colour_space(pixels: np.ndarray, window: Window) -> np.ndarray:
    """Convert a grey or RGB image to the input of `compute_channels`: RGB if `window.colour`, else one plane."""
    if window.colour:
        return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    if pixels.ndim == 2:
        return pixels
    if window.channels == "derivatives":
        return np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def compute_channels(pixels: np.ndarray, window: Window) -> np.ndarray:
    """`pixels` comes from `convert_colour_space`. Its width and height must be multiples of `window.cell`."""
    if window.channels == "gradients":
        return _compute_gradient_channels(pixels, window.cell)
    return _compute_derivative_channels(pixels)


def resample_feature_map(feature_map: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Downsample a feature map, which approximates the features of a smaller image at a fraction of the cost."""
    # Downsampling never interpolates across the boundary between two planes, so they can be stacked.
    stacked = cv2.resize(feature_map.reshape(-1, feature_map.shape[2]), (columns, len(feature_map) * rows))
    return stacked.reshape(len(feature_map), rows, columns)


def compute_integral_image(feature_map: np.ndarray) -> np.ndarray:
    """Return the integral image of the vertically stacked planes, of shape (channels * rows + 1, columns + 1).

    int32 for uint8 input: it may overflow, but box sums stay exact because they are far below 2**31.
    float64 otherwise, which represents every integer up to 2**53.
    """
    depth = cv2.CV_32S if feature_map.dtype == np.uint8 else cv2.CV_64F
    return cv2.integral(feature_map.reshape(-1, feature_map.shape[2]), sdepth=depth)


def _compute_gradient_channels(pixels: np.ndarray, cell: int) -> np.ndarray:
    colour = pixels.ndim == 3
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if colour else pixels
    rows, columns = grey.shape[0] // cell, grey.shape[1] // cell
    means = np.empty((len(_GRADIENT_NAMES), rows, columns), np.float32)
    _compute_cell_means(cv2.copyMakeBorder(grey, 1, 1, 1, 1, cv2.BORDER_REPLICATE), cell, means)
    contrast = cv2.blur(means[1], (CONTRAST_KERNEL_SIZE, CONTRAST_KERNEL_SIZE), borderType=cv2.BORDER_REPLICATE)
    feature_map = np.empty((len(means) + colour * len(_COLOUR_NAMES), rows, columns), np.uint8)
    planes = feature_map.reshape(len(feature_map), -1)
    _normalise_contrast(means.reshape(len(means), -1), contrast.reshape(-1), planes)
    if colour:
        _compute_opponent_colours(
            cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA).reshape(-1, 3), planes[-2:]
        )
    return feature_map


@vector_kernel
def _compute_cell_means(padded: np.ndarray, cell: int, means: np.ndarray) -> None:
    """Write each cell's mean brightness, magnitude and orientations to `means`, in loops that vectorise."""
    count, rows, columns = means.shape
    width = columns * cell
    zero, tan30 = np.float32(0), np.float32(math.tan(math.pi / 6))
    x_difference, y_difference = np.empty(width, np.float32), np.empty(width, np.float32)
    sums = np.empty((count, width), np.float32)
    for row in range(rows):
        sums[:] = 0
        for y in range(row * cell, (row + 1) * cell):
            above, below = padded[y, 1:], padded[y + 2, 1:]
            left, centre, right = padded[y + 1], padded[y + 1, 1:], padded[y + 1, 2:]
            brightness, magnitude = sums[0], sums[1]
            for x in range(width):
                x_difference[x] = np.float32(right[x]) - np.float32(left[x])
                y_difference[x] = np.float32(below[x]) - np.float32(above[x])
            for x in range(width):
                brightness[x] += np.float32(centre[x])
                magnitude[x] += np.sqrt(x_difference[x] * x_difference[x] + y_difference[x] * y_difference[x])
            for orientation in range(ORIENTATIONS // 2):
                cosine, sine = (
                    np.float32(math.cos(orientation * math.pi / 6)),
                    np.float32(math.sin(orientation * math.pi / 6)),
                )
                oriented, perpendicular = sums[2 + orientation], sums[2 + orientation + ORIENTATIONS // 2]
                for x in range(width):
                    # The bin weight falls to zero 30 degrees from the bin centre. This form needs no arctangent.
                    parallel = abs(cosine * x_difference[x] + sine * y_difference[x])
                    orthogonal = abs(cosine * y_difference[x] - sine * x_difference[x])
                    oriented[x] += max(parallel * tan30 - orthogonal, zero)
                    perpendicular[x] += max(orthogonal * tan30 - parallel, zero)
        for channel in range(count):
            _pool_row(sums[channel], cell, means[channel, row])


@vector_kernel
def _pool_row(sums: np.ndarray, cell: int, means: np.ndarray) -> None:
    inverse_area = np.float32(1 / cell**2)
    # One loop per cell size, because only a constant stride vectorises.
    if cell == 2:
        for x in range(len(means)):
            means[x] = (sums[2 * x] + sums[2 * x + 1]) * inverse_area
    elif cell == 3:
        for x in range(len(means)):
            means[x] = (sums[3 * x] + sums[3 * x + 1] + sums[3 * x + 2]) * inverse_area
    else:
        for x in range(len(means)):
            means[x] = (sums[4 * x] + sums[4 * x + 1] + sums[4 * x + 2] + sums[4 * x + 3]) * inverse_area


@vector_kernel
def _normalise_contrast(means: np.ndarray, contrast: np.ndarray, planes: np.ndarray) -> None:
    half, max_value = np.float32(0.5), np.float32(255)
    for channel in range(len(means)):
        source, target = means[channel], planes[channel]
        if channel == 0:
            for index in range(len(contrast)):
                target[index] = np.int32(source[index] + half)
        else:
            gain = np.float32(64 if channel == 1 else 160)
            for index in range(len(contrast)):
                target[index] = np.int32(
                    min(source[index] * gain / (contrast[index] + np.float32(CONTRAST_EPSILON)) + half, max_value)
                )


@vector_kernel
def _compute_opponent_colours(rgb: np.ndarray, planes: np.ndarray) -> None:
    """Write colour differences divided by brightness, for illumination invariance. Grey maps to 128."""
    for index in range(len(rgb)):
        red, green, blue = np.float32(rgb[index, 0]), np.float32(rgb[index, 1]), np.float32(rgb[index, 2])
        gain = np.float32(127) / (red + green + blue + np.float32(48))
        planes[0, index] = np.int32(np.float32(128.5) + gain * (red - green))
        planes[1, index] = np.int32(np.float32(128.5) + gain * (np.float32(0.5) * (red + green) - blue))


def _compute_derivative_channels(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        return np.stack(_compute_sobel_planes(pixels, pixels))
    hue, saturation, value = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL))
    angle = hue.astype(np.float32) * np.float32(2 * np.pi / 256)
    return np.stack(
        [
            *_compute_sobel_planes(value, value),
            *_compute_sobel_planes(saturation, saturation),
            *_compute_sobel_planes(np.rint(127 * np.sin(angle)), hue, circular=True),
            np.rint(127 * np.cos(angle)),
        ]
    )


def _compute_sobel_planes(first: np.ndarray, plane: np.ndarray, circular: bool = False) -> list[np.ndarray]:
    """Return `first`, then the Sobel derivatives of the uint8 `plane` and their squares."""
    padded = cv2.copyMakeBorder(plane, 1, 1, 1, 1, cv2.BORDER_REPLICATE)

    def subtract_planes(after: np.ndarray, before: np.ndarray) -> np.ndarray:
        # uint8 subtraction wraps around, which gives the shortest signed distance on the hue circle.
        return ((after - before).view(np.int8) if circular else after.astype(np.int16) - before).astype(np.float32)

    x_difference, y_difference = (
        subtract_planes(padded[:, 2:], padded[:, :-2]),
        subtract_planes(padded[2:], padded[:-2]),
    )
    dx = x_difference[:-2] + 2 * x_difference[1:-1] + x_difference[2:]
    dy = y_difference[:, :-2] + 2 * y_difference[:, 1:-1] + y_difference[:, 2:]
    return [first.astype(np.float32), dx, dx * dx, dy, dy * dy]
