import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from mmr_dist.core.errors import InputError
from mmr_dist.data.images import ImageTooLargeError, UnreadableImageError, convert_to_grey, read_header, read_image

REFERENCE_IMAGE = np.kron(
    np.array([[(200, 30, 30), (30, 200, 30), (30, 30, 200)], [(240,) * 3, (20,) * 3, (128,) * 3]], np.uint8),
    np.ones((32, 32, 1), np.uint8),
)


def encode_image(image, kind, **options):
    stream = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(stream, **options)
    else:
        image.save(stream, kind, **options)
    return stream.getvalue()


def assert_close(rgb, expected):
    assert (rgb.dtype, rgb.shape) == (np.uint8, expected.shape)
    assert rgb.flags.c_contiguous and rgb.flags.writeable
    assert np.abs(rgb.astype(int) - expected).mean() < 5


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *[(kind, "RGB") for kind in ("JPEG", "PNG", "PPM", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF")],
        *[("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "P"), ("PNG", "RGBA")],
    ],
)
def test_all_formats_decode_to_same_pixels(kind, mode):
    image = Image.fromarray(REFERENCE_IMAGE).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert_close(read_image(encode_image(image, kind)), REFERENCE_IMAGE)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
def test_the_fast_jpeg_path_equals_pillow(mode, options):
    noise = np.random.default_rng(0).integers(256, size=(37, 53, 3), dtype=np.uint8)
    data = encode_image(Image.fromarray(noise).convert(mode), "JPEG", **options)
    assert np.array_equal(read_image(data + b"a phone's trailer"), Image.open(io.BytesIO(data)).convert("RGB"))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize("factor", [257, 16])
def test_high_bit_depth_preserves_brightness(kind, factor):
    grey = convert_to_grey(REFERENCE_IMAGE)
    assert np.array_equal(read_image(encode_image(grey.astype(np.uint16) * factor, kind))[..., 1], grey)


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".pnm"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("is_colour", [False, True])
def test_grey_and_colour_share_one_bit_depth_rule(suffix, bits, is_colour):
    expected = REFERENCE_IMAGE if is_colour else REFERENCE_IMAGE[..., [0, 0, 0]]
    pixels = expected[..., ::-1] if is_colour else expected[..., 0]
    data = cv2.imencode(suffix, pixels.astype(np.uint16) << (bits - 8))[1].tobytes()
    assert np.array_equal(read_image(data), expected)


@pytest.mark.parametrize(("bits", "peak"), [(12, 10), (12, 50), (16, 30)])
def test_dark_frame_is_not_brightened(bits, peak):
    expected = np.linspace(0, peak, 48).astype(np.uint8).reshape(4, 4, 3)
    data = cv2.imencode(".png", expected[..., ::-1].astype(np.uint16) << (bits - 8))[1].tobytes()
    assert np.array_equal(read_image(data), expected)


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_logo_on_transparency_stays_visible(ink, paper, mode):
    rgba = np.full((8, 8, 4), ink, np.uint8)
    rgba[..., 3] = 0
    rgba[2:6, 2:6, 3] = 255
    rgb = read_image(encode_image(Image.fromarray(rgba).convert(mode), "PNG"))
    assert (rgb[4, 4, 0], rgb[0, 0, 0]) == (ink, paper)


@pytest.mark.parametrize(
    ("kind", "orientation"),
    [
        *[("JPEG", orientation) for orientation in range(1, 9)],
        *[(kind, 6) for kind in ("PNG", "WEBP", "TIFF", "AVIF", "HEIF")],
    ],
)
def test_exif_orientation_applies_to_pixels_and_header(kind, orientation):
    stored = Image.fromarray(REFERENCE_IMAGE)
    stored.getexif()[0x0112] = orientation
    upright = np.asarray(ImageOps.exif_transpose(stored))
    data = encode_image(REFERENCE_IMAGE, kind, exif=stored.getexif().tobytes())
    assert_close(read_image(data), upright)
    assert read_header(io.BytesIO(data))[:2] == upright.shape[1::-1]


def test_corrupt_exif_is_ignored():
    assert_close(read_image(encode_image(REFERENCE_IMAGE, "JPEG", exif=b"Exif\0\0nonsense")), REFERENCE_IMAGE)


def test_content_decides_the_format(tmp_path):
    path = tmp_path / "车 [1].jpg"
    path.write_bytes(encode_image(REFERENCE_IMAGE, "PNG"))
    assert np.array_equal(read_image(path), REFERENCE_IMAGE)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "PPM", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_truncated_images_are_rejected_without_stderr_output(kind, capfd):
    data = encode_image(REFERENCE_IMAGE, kind)
    for length in (0, 5, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(UnreadableImageError):
            read_image(data[:length])
    assert not capfd.readouterr().err


def test_zero_padded_truncated_jpeg_is_rejected():
    data = encode_image(REFERENCE_IMAGE, "JPEG")
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_image(data[:-200] + bytes(5000))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_oversized_image_is_rejected_before_decoding(side):
    header = b"IHDR" + struct.pack(">II", side, side) + bytes([8, 2, 0, 0, 0])
    small = encode_image(REFERENCE_IMAGE, "PNG")
    with pytest.raises(ImageTooLargeError, match="80,000,000"):
        read_image(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])


def test_only_rasters_are_read():
    with pytest.raises(UnreadableImageError, match="not a readable JPEG"):
        read_image(encode_image(REFERENCE_IMAGE, "EPS"))


def test_errors_name_the_file(tmp_path):
    (tmp_path / "empty.jpg").touch()
    for name in ("empty.jpg", "absent.jpg", ""):
        with pytest.raises(InputError, match=str(tmp_path / name)):
            read_image(tmp_path / name)


def test_import_does_not_load_heavy_modules():
    code = "import sys, mmr_dist.data.images; print({'numba', 'scipy', 'fsspec', 'pillow_heif'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
