"""The image decoder shared by training and inference."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, NamedTuple, cast

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile
lazy import pillow_heif
lazy from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from mmr_dist.core.errors import InputError
from mmr_dist.data.bit_depth import reduce_bit_depth
from mmr_dist.data.files import Location, read_bytes

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 1 << 29

# Raster formats only: Pillow would otherwise run Ghostscript on EPS files.
_COMMON_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF")
_OTHER_FORMATS = ("WEBP", "TIFF", "AVIF", "HEIF")
_ORIENTATION_TAG = 0x0112
_PNG_BIT_DEPTH_OFFSET = 24
_JPEG_END = b"\xff\xd9"
_WHITE_THRESHOLD = 215

# Pillow warns about large images, which `read_image` rejects, and about malformed metadata, which is harmless.
warnings.filterwarnings("ignore", module=r"PIL\.")


class UnreadableImageError(InputError):
    """`reason` completes "The image ...", for lists of skipped files."""

    def __init__(self, reason: str, name: str = "The image") -> None:
        super().__init__(reason, name)
        self.reason, self.name = reason, name

    def __str__(self) -> str:
        return f"{self.name} {self.reason}."


class ImageTooLargeError(UnreadableImageError):
    """The size in the image header exceeds the pixel limit."""


class ImageHeader(NamedTuple):
    width: int  # of the upright image
    height: int
    orientation: int  # EXIF orientation, 1 to 8


def read_image(source: Location | bytes, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """Upright (height, width, 3) uint8 RGB. The content decides the format, not the name."""
    if isinstance(source, bytes | bytearray | memoryview):
        data, name = bytes(source), "The image"
    else:
        data, name = read_bytes(source, MAX_FILE_BYTES), os.fspath(source)
    if not data:
        raise UnreadableImageError("is an empty file", name)
    with _translate_decoder_errors(name):
        stream = io.BytesIO(data)
        image = _open_image(stream)
        if image.width * image.height > max_pixels:
            size = f"{image.width} x {image.height} pixels"
            raise ImageTooLargeError(f"has {size}, over the limit of {max_pixels:,}: scale it down", name)
        _check_mode(image, name)
        is_jpeg = image.format in ("JPEG", "MPO")
        if is_jpeg and data.find(_JPEG_END, stream.tell()) < 0:  # decoders would fill in the rest
            raise UnreadableImageError("is truncated", name)
        orientation = _read_orientation(image)
        if _is_16_bit_colour(image, data):
            return _apply_orientation(_decode_16_bit_colour(image, data), orientation)
        rgb = _decode_jpeg(data) if is_jpeg and image.mode != "CMYK" else _decode_pixels(image)
        return _apply_orientation(rgb, orientation)


def convert_pil_image(image: Image.Image) -> np.ndarray:
    """Return the array that `read_image` would for the same file: upright, 8-bit RGB, without transparency."""
    with _translate_decoder_errors("The image"):
        _check_mode(image, "The image")
        if not image.width * image.height:
            raise UnreadableImageError("has no pixels")
        return _apply_orientation(_decode_pixels(image), _read_orientation(image))


def _check_mode(image: Image.Image, name: str) -> None:
    if image.mode == "F":
        raise UnreadableImageError("has floating-point pixels, whose range is unknown: save it with 8 bits", name)


def read_header(stream: IO[bytes]) -> ImageHeader:
    """Read the upright size and the orientation without decoding the pixels."""
    with _translate_decoder_errors("The image"):
        image = _open_image(stream)
        orientation = _read_orientation(image)
        width, height = image.size
    return ImageHeader(height, width, orientation) if orientation > 4 else ImageHeader(width, height, orientation)


def convert_to_grey(rgb: np.ndarray) -> np.ndarray:
    """Return (height, width) uint8 luma. A two-dimensional `rgb` is returned unchanged."""
    return rgb if rgb.ndim == 2 else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


@contextmanager
def _translate_decoder_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise ImageTooLargeError(f"is over the limit of {MAX_PIXELS:,} pixels: scale it down", name) from None
    except UnidentifiedImageError:
        formats = "JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF or PNM"
        raise UnreadableImageError(f"is not a readable {formats} image", name) from None
    except Exception as error:  # decoders raise nearly every type
        raise UnreadableImageError(f"is truncated or damaged ({str(error).strip()})", name) from None


def _open_image(stream: IO[bytes]) -> Image.Image:
    try:
        return Image.open(stream, formats=_COMMON_FORMATS)
    except UnidentifiedImageError:
        _register_heif()
        return Image.open(stream, formats=_OTHER_FORMATS)


@cache
def _register_heif() -> None:
    pillow_heif.register_heif_opener()


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied. The TIFF and HEIF decoders apply it themselves."""
    if image.format in ("TIFF", "HEIF") or "exif" not in image.info:
        return 1
    try:
        orientation = image.getexif().get(_ORIENTATION_TAG, 1)
    except SyntaxError, ValueError, OSError:  # viewers also ignore corrupt metadata
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def _apply_orientation(rgb: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        rgb = cv2.transpose(rgb)
    flip = (None, 1, -1, 0)[(orientation - 1) % 4]
    return rgb if flip is None else cv2.flip(rgb, flip)


def _decode_jpeg(data: bytes) -> np.ndarray:
    """Decode to the same pixels as Pillow, without the buffer copies that double its run time."""
    rgb = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    if rgb is None:
        raise ValueError("broken JPEG data")
    return rgb


def _decode_pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):
        return cv2.cvtColor(reduce_bit_depth(np.asarray(image)), cv2.COLOR_GRAY2RGB)
    if image.has_transparency_data:
        return _remove_transparency(image.convert("RGBA"))
    if image.mode == "L":
        return cv2.cvtColor(np.asarray(image), cv2.COLOR_GRAY2RGB)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _is_16_bit_colour(image: Image.Image, data: bytes) -> bool:
    """Pillow keeps only the high byte of such images. It scales a PPM by its declared maximum, which is right."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in cast(TiffImageFile, image).tag_v2.get(BITSPERSAMPLE, ())
    if image.format == "PPM":
        return cast(ImageFile, image).tile[0].args == ("RGB", 65535)
    return image.format == "PNG" and data[_PNG_BIT_DEPTH_OFFSET] == 16


def _decode_16_bit_colour(image: Image.Image, data: bytes) -> np.ndarray:
    image.load()  # rejects corrupt data, which OpenCV would report on stderr
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("unsupported 16-bit encoding")
    rgb = reduce_bit_depth(np.ascontiguousarray(pixels[..., 2::-1]))
    if pixels.shape[2] == 3:
        return rgb
    return _remove_transparency(Image.fromarray(np.dstack([rgb, reduce_bit_depth(pixels[..., 3])])))


def _remove_transparency(rgba: Image.Image) -> np.ndarray:
    """Composite onto white, or onto black if the foreground is nearly white."""
    lightness = cv2.mean(np.asarray(rgba.convert("L")), mask=np.asarray(rgba.getchannel("A")))[0]
    flat = Image.new("RGB", rgba.size, "black" if lightness > _WHITE_THRESHOLD else "white")
    flat.paste(rgba, mask=rgba)
    return np.array(flat)


def get_skip_reason(error: InputError) -> str:
    """Return a clause that follows the file name."""
    return error.reason if isinstance(error, UnreadableImageError) else "is missing or cannot be opened"
