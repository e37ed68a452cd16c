"""Unsupervised logo localization in a frontal vehicle crop.

The logo lies on the axis of symmetry, where bonnet, grille and bumper have only horizontal edges. It is therefore
the strongest blob of vertical edges on that axis.
"""

from typing import Self

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from mmr_dist.core.crops import Crop, crop_and_resize
from mmr_dist.core.results import Rect

STRIP_WIDTH_FRACTION = 0.5  # of the front's width
STRIP_WIDTH = 224  # pixels
STRIP_HEIGHT_RANGE = (32, 512)
TOP_MARGIN = 0.1  # fraction of the front's height: some logos lie on the bonnet
AXIS_SEARCH_RADIUS, SYMMETRY_RADIUS = 24, 80  # strip pixels
BLOB_SIGMA = 0.21  # fraction of the logo size
HORIZONTAL_EDGE_WEIGHT = 0.3  # suppresses slightly tilted grille slats
GAMMA_TABLE = np.sqrt(np.arange(256, dtype=np.float32) + 4)  # raises the contrast of logos in shadow
_MAX_DEVIATIONS = 4.5  # median absolute deviations, about three standard deviations


def crop_centre_strip(grey: np.ndarray, front: Rect) -> Crop:
    """Crop the central vertical strip of `front`, in which the logo is searched."""
    width, height = STRIP_WIDTH_FRACTION * front.width, (1 + TOP_MARGIN) * front.height
    region = Rect(front.x + (front.width - width) / 2, front.y + front.height - height, width, height)
    strip_height = np.clip(STRIP_WIDTH * height / max(width, 1), *STRIP_HEIGHT_RANGE)
    return crop_and_resize(grey, region, (STRIP_WIDTH, round(strip_height)))


class LogoSearchArea(BaseModel):
    """The vertical range that contains logos, as fractions of the front's height from its top."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    top: float = Field(ge=-TOP_MARGIN, le=1)
    bottom: float = Field(ge=-TOP_MARGIN, le=1)
    size: float = Field(ge=0.01, le=0.2)  # logo size, as a fraction of the front's width

    @model_validator(mode="after")
    def _check_height(self) -> Self:
        if self.bottom <= self.top:
            raise ValueError("the logo search area's bottom must be greater than its top")
        return self

    @classmethod
    def from_plate_top(cls, plate_top: float, size: float) -> Self:
        """Return the area above the plate, so that plate pixels never affect a prediction."""
        return cls(top=-TOP_MARGIN, bottom=min(max(plate_top, TOP_MARGIN), 1), size=size)

    def narrow_to_positions(self, relative_ys: np.ndarray, strip_height: float) -> Self:
        """Return the sub-area that contains these logo centres, ignoring outliers."""
        median_y, logo_size = float(np.median(relative_ys)), self.logo_size / strip_height * (1 + TOP_MARGIN)
        radius = max(_MAX_DEVIATIONS * float(np.median(np.abs(relative_ys - median_y))), logo_size) + logo_size / 2
        return type(self)(
            top=max(self.top, median_y - radius), bottom=min(self.bottom, median_y + radius), size=self.size
        )

    @property
    def logo_size(self) -> int:
        """The logo size in strip pixels."""
        return round(self.size * STRIP_WIDTH / STRIP_WIDTH_FRACTION)

    def get_row_slice(self, strip_height: int) -> slice:
        """Return the strip rows in the area, at least one."""
        start, end = ((height + TOP_MARGIN) / (1 + TOP_MARGIN) * strip_height for height in (self.top, self.bottom))
        start = min(int(start), strip_height - 1)
        return slice(start, max(int(end), start + 1))

    def find_logo(self, strip: np.ndarray) -> Rect:
        """Return the logo's box in integer strip pixels. Pixels outside the area have no effect."""
        start, end, _ = self.get_row_slice(len(strip)).indices(len(strip))
        logo_size = self.logo_size
        intensities = cv2.GaussianBlur(cv2.LUT(strip[start:end], GAMMA_TABLE), (0, 0), 1)
        vertical_edges, horizontal_edges = (
            cv2.Sobel(intensities, -1, 1, 0, ksize=1),
            cv2.Sobel(intensities, -1, 0, 1, ksize=1),
        )
        axis = _find_symmetry_axis(vertical_edges)
        edges = np.maximum(np.abs(vertical_edges) - HORIZONTAL_EDGE_WEIGHT * np.abs(horizontal_edges), 0)
        height = min(logo_size, end - start)
        top = np.clip(_compute_blob_profile(edges, axis, logo_size).argmax() - height // 2, 0, end - start - height)
        return Rect(axis - logo_size // 2, start + int(top), logo_size, height)


def compute_relative_y(logo_box: Rect, strip_height: int) -> float:
    """Return the y of the logo's centre in the coordinates of `LogoSearchArea`."""
    return (logo_box.y + logo_box.height / 2) / strip_height * (1 + TOP_MARGIN) - TOP_MARGIN


def crop_logo(strip: np.ndarray, logo_box: Rect) -> np.ndarray:
    x, y, width, height = map(int, logo_box)
    return strip[y : y + height, x : x + width]


def _find_symmetry_axis(vertical_edges: np.ndarray) -> int:
    """Return the column of maximum mirror symmetry. Mirroring negates the horizontal gradient."""
    edges = np.sign(vertical_edges) * np.sqrt(np.abs(vertical_edges))
    products = edges.T @ edges
    axes = STRIP_WIDTH // 2 + np.arange(-AXIS_SEARCH_RADIUS, AXIS_SEARCH_RADIUS + 1)[:, None]
    offsets = np.arange(1, SYMMETRY_RADIUS + 1)
    return int(axes[products[axes - offsets, axes + offsets].sum(axis=1).argmin(), 0])


def _compute_blob_profile(edges: np.ndarray, axis: int, logo_size: int) -> np.ndarray:
    """Return each row's edge strength in a logo-sized Gaussian window on the axis."""
    sigma = BLOB_SIGMA * logo_size
    near_axis = edges @ np.exp(-0.5 * np.square((np.arange(STRIP_WIDTH) - axis) / sigma))
    return cv2.GaussianBlur(near_axis[:, None], (1, 0), 0, sigmaY=sigma, borderType=cv2.BORDER_CONSTANT)[:, 0]
