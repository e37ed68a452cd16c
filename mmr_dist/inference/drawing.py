"""Drawing predictions on an image. Uses only Pillow, so that it works in an inference-only install."""

import functools
import zlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from font_source_sans_pro import SourceSansPro
from PIL import Image, ImageDraw, ImageFont

from mmr_dist.core.results import Prediction
from mmr_dist.vehicle.results import ClassifiedVehicle

MIN_IMAGE_SIZE = 320  # smaller images are upscaled so that a caption fits

_COLOURS = ("#00e676", "#40c4ff", "#ffd740", "#ff80ab", "#64ffda", "#ffab40", "#ea80fc", "#c6ff00")
_UNKNOWN_COLOUR = "#e0e0e0"
_SYSTEM_FONTS = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "arial.ttf", "msyh.ttc")
_NONCHARACTER = "\uffff"

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def draw_objects(rgb: np.ndarray, objects: Sequence[Prediction]) -> Image.Image:
    """Return a copy of `rgb` with each box and caption, highest score on top, at least MIN_IMAGE_SIZE pixels long."""
    image = Image.fromarray(rgb)
    scale = max(1.0, MIN_IMAGE_SIZE / max(image.size))
    if scale > 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
    text_size = max(14, max(image.size) // 45)
    canvas = ImageDraw.Draw(image)
    for prediction in sorted(objects, key=lambda prediction: prediction.score):
        x, y, width, height = (coordinate * scale for coordinate in prediction.box)
        colour = (
            _UNKNOWN_COLOUR
            if prediction.label is None
            else _COLOURS[zlib.crc32(prediction.label.encode()) % len(_COLOURS)]
        )
        canvas.rectangle((x, y, x + max(width - 1, 0), y + max(height - 1, 0)), outline=colour, width=text_size // 6)
        font, text = _select_font(format_caption(prediction), text_size)
        tag_width, tag_height = font.getlength(text) + text_size / 2, text_size * 1.4
        left, top = max(0, min(x, image.width - tag_width)), max(0, y - tag_height)
        canvas.rectangle((left, top, left + tag_width, top + tag_height), fill=colour)
        canvas.text((left + text_size / 4, top + tag_height / 2), text, fill="black", font=font, anchor="lm")
    return image


def format_caption(prediction: Prediction) -> str:
    """Return the predicted model or make with its own score. An unknown object has none."""
    if prediction.label:
        return f"{prediction.label} {prediction.score:.2f}"
    if isinstance(prediction, ClassifiedVehicle) and prediction.make:
        return f"{prediction.make} {prediction.make_score:.2f}, unknown model"
    return "unknown"


def _select_font(text: str, size: int) -> tuple[Font, str]:
    """Return the font with the most glyphs of `text`, and `text` with the remaining characters escaped."""
    font = max(_load_fonts(size), key=lambda font: sum(_has_glyph(font, character) for character in text))
    return font, "".join(character if _has_glyph(font, character) else ascii(character)[1:-1] for character in text)


@functools.lru_cache(maxsize=16)
def _load_fonts(size: int) -> list[Font]:
    fonts: list[Font] = []
    for name in (SourceSansPro, *_SYSTEM_FONTS):  # the first covers Latin, Greek and Cyrillic without system fonts
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, size))
    return [*fonts, ImageFont.load_default(size)]


@functools.lru_cache(maxsize=4096)
def _has_glyph(font: Font, character: str) -> bool:
    return character.isprintable() and (
        character.isascii() or bytes(font.getmask(character)) != bytes(font.getmask(_NONCHARACTER))
    )
