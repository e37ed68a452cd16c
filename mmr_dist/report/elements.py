"""The elements of a report as plain data: images with overlays, tables and shaded grids.

Bundles store these in exhibits.json, so the field names are fixed and the values are validated as untrusted input.
"""

import base64
import io
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, PositiveInt, StringConstraints

from mmr_dist.core.crops import resize_image

Tone = Literal["good", "bad", "accent", "faint", "plus", "minus"]
Shape = Literal["box", "area", "dot", "line"]
ImageDataUri = Annotated[str, StringConstraints(pattern=r"^data:image/(jpeg|png);base64,[A-Za-z0-9+/=]*$")]

_JPEG_QUALITY = 80
_LOSSLESS_PIXELS = 48 * 48  # JPEG block artifacts are visible when an image this small is upscaled
_RECTANGLE = "M{0:g} {1:g}h{2:g}v{3:g}H{0:g}z"
_SVG_PATHS = {"box": _RECTANGLE, "area": _RECTANGLE, "dot": "M{:g} {:g}h0", "line": "M{:g} {:g}L{:g} {:g}"}


class Overlay(BaseModel):
    shape: Shape
    tone: Tone
    path: str  # SVG path data, in image pixels


class ReportImage(BaseModel):
    picture: ImageDataUri
    width: PositiveInt
    height: PositiveInt
    marks: list[Overlay] = []
    caption: str = ""


class ReportTable(BaseModel):
    header: list[str]
    rows: list[list[str]]
    bars: list[float] = []  # from 0 to 1, one for each row, drawn beside its first cell
    error_bars: list[float] = []  # the same for the wrong predictions, stacked on `bars`


class GridCell(BaseModel):
    text: str
    tone: Tone = "accent"
    strength: float = 0  # shading intensity, from 0 to 1
    chosen: bool = False


class ReportGrid(BaseModel):
    corner: str  # names the row and column axes
    columns: list[str]
    rows: list[tuple[str, list[GridCell]]]
    upright_columns: bool = False


class ReportSection(BaseModel):
    title: str
    text: str
    drawings: list[ReportImage] = []
    size: Literal["small", "medium", "large"] = "medium"  # of each drawing
    grid: ReportGrid | None = None
    table: ReportTable | None = None


def encode_image(
    pixels: np.ndarray, caption: str = "", *marks: Overlay, max_size: int = 640, lossless: bool = False
) -> ReportImage:
    """Encode uint8 grey or RGB `pixels`, downscaled to `max_size`. `marks` use the original coordinates."""
    height, width = pixels.shape[:2]
    if (scale := max_size / max(width, height)) < 1:
        pixels = resize_image(pixels, (max(1, round(width * scale)), max(1, round(height * scale))))
    image_format, encoded = "png" if lossless or width * height <= _LOSSLESS_PIXELS else "jpeg", io.BytesIO()
    Image.fromarray(pixels).save(encoded, image_format, quality=_JPEG_QUALITY, optimize=True)
    picture = f"data:image/{image_format};base64,{base64.b64encode(encoded.getvalue()).decode()}"
    return ReportImage(picture=picture, width=width, height=height, marks=list(marks), caption=caption)


def create_overlay(shape: Shape, tone: Tone, coordinates: np.ndarray | list) -> Overlay:
    """Each row of `coordinates` is (x, y, width, height), (x, y) for a dot, or (x1, y1, x2, y2) for a line."""
    rows = np.asarray(coordinates, float).round(1).tolist()
    return Overlay(shape=shape, tone=tone, path="".join(_SVG_PATHS[shape].format(*row) for row in rows))
