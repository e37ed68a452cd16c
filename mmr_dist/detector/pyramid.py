"""The feature pyramid of an image, with intermediate levels approximated by resampling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from mmr_dist.detector.channels import compute_channels, convert_colour_space, resample_feature_map
from mmr_dist.detector.window import Window


@dataclass(frozen=True)
class PyramidLevel:
    feature_map: np.ndarray  # (channels, rows, columns)
    origin: tuple[float, float]  # x and y of the first cell's corner, in the image's pixels
    step: tuple[float, float]  # a cell's width and height, in the image's pixels

    def compute_boxes(self, rows: np.ndarray, columns: np.ndarray, window: Window) -> np.ndarray:
        """Return the (n, 4) object boxes of the windows whose top-left cells are at `rows` and `columns`."""
        boxes = np.empty((len(rows), 4))
        boxes[:, 0] = self.origin[0] + (columns + (window.columns - window.box_columns) / 2) * self.step[0]
        boxes[:, 1] = self.origin[1] + (rows + (window.rows - window.box_rows) / 2) * self.step[1]
        boxes[:, 2:] = window.box_columns * self.step[0], window.box_rows * self.step[1]
        return boxes

    def extract_windows(self, rows: np.ndarray, columns: np.ndarray, window: Window) -> np.ndarray:
        """Return the (n, channels, rows, columns) feature maps of the windows at `rows` and `columns`."""
        (channels, height, width), strides = self.feature_map.shape, self.feature_map.strides
        shape = height - window.rows + 1, width - window.columns + 1, channels, window.rows, window.columns
        return np.ndarray(shape, self.feature_map.dtype, self.feature_map, strides=strides[1:] + strides)[rows, columns]

    def downsample(self, ratio: float) -> PyramidLevel:
        _, rows, columns = self.feature_map.shape
        feature_map = resample_feature_map(
            self.feature_map, max(1, round(rows / ratio)), max(1, round(columns / ratio))
        )
        step = self.step[0] * columns / feature_map.shape[2], self.step[1] * rows / feature_map.shape[1]
        return PyramidLevel(feature_map, self.origin, step)


def build_pyramid(pixels: np.ndarray, window: Window, min_width: float) -> Iterator[PyramidLevel]:
    """Yield levels for object widths from `min_width` pixels up to the size of the grey or RGB image."""
    height, width = pixels.shape[:2]
    max_width = compute_max_width((width, height), window)
    count = math.floor(math.log(max_width / min_width, window.scale_step)) + 1
    reduced = convert_colour_space(pixels, window)
    for first in range(0, count, window.exact_every):
        scale = window.cell * window.box_columns / (min_width * window.scale_step**first)
        size = max(1, round(width * scale)), max(1, round(height * scale))
        reduced = halve_towards_width(reduced, size[0])
        exact = _compute_exact_level(cv2.resize(reduced, size), (width / size[0], height / size[1]), window)
        for offset in range(min(window.exact_every, count - first)):
            level = exact.downsample(window.scale_step**offset) if offset else exact
            if level.feature_map.shape[1] >= window.rows and level.feature_map.shape[2] >= window.columns:
                yield level


def compute_max_width(image_size: tuple[int, ...], window: Window) -> float:
    """Return the largest object width to scan: one scale step above the object that fills (width, height)."""
    return min(image_size[0], image_size[1] * window.aspect) * window.scale_step


def halve_towards_width(pixels: np.ndarray, width: float) -> np.ndarray:
    """Halve `pixels` until it is narrower than 2 * `width`, so that a final bilinear resize does not alias."""
    while pixels.shape[1] >= 2 * width and min(pixels.shape[:2]) >= 2:
        pixels = cv2.resize(pixels, ((pixels.shape[1] + 1) // 2, (pixels.shape[0] + 1) // 2))
    return pixels


def compute_padding(window: Window) -> list[int]:
    """Return the x and y padding, in pixels, that allows `window.overhang` on an exact level and its resampled ones."""
    stretch = window.scale_step ** (window.exact_every - 1)
    return [
        window.cell * max(0, math.ceil(stretch * ((cells - box) / 2 + window.overhang * box)))
        for cells, box in ((window.columns, window.box_columns), (window.rows, window.box_rows))
    ]


def _compute_exact_level(scaled: np.ndarray, pixel_size: tuple[float, float], window: Window) -> PyramidLevel:
    cell, (left, top) = window.cell, compute_padding(window)
    right, bottom = left + -scaled.shape[1] % cell, top + -scaled.shape[0] % cell
    padded = cv2.copyMakeBorder(scaled, top, bottom, left, right, cv2.BORDER_REPLICATE)
    pixel_width, pixel_height = pixel_size
    return PyramidLevel(
        compute_channels(padded, window),
        (-left * pixel_width, -top * pixel_height),
        (cell * pixel_width, cell * pixel_height),
    )
