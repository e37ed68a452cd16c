"""The graph's image operations. They round to integers where OpenCV's uint8 operations do.

An image is a float32 tensor of shape (channels, height, width), with values from 0 to 255.
"""

import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mmr_dist.bundle.onnx_export.builder import Tensor

_LUMA_WEIGHTS = np.array([[9798, 19235, 3735]]) / 2**15  # OpenCV's fixed-point values
_LARGE_PIXEL_COUNT = 500_000.0
MAX_HALVING_COUNT = 32


class BoxTensors(NamedTuple):
    """Scalars, in pixels."""

    x: Tensor
    y: Tensor
    width: Tensor
    height: Tensor


def crop_image(pixels: Tensor, box: BoxTensors) -> Tensor:
    """Crop the first two axes of `pixels` to `box`, rounded to whole pixels, replicating the border."""
    for axis, (start, length) in enumerate([(box.y, box.height), (box.x, box.width)]):
        indices = start.apply("Round") + create_range(length.apply("Round").maximum(1.0))
        pixels = pixels.take(indices.clip(0.0, pixels.get_length(axis) - 1.0).astype(np.int64), axis)
    return pixels


def crop_and_resize(rgb: Tensor, box: BoxTensors, width: Tensor, height: Tensor) -> Tensor:
    """Return `box` of the graph's input as a grey image of `width` and `height`."""
    return resize_image(convert_to_grey(crop_image(rgb, box)), width, height)


def convert_to_planes(rgb: Tensor) -> Tensor:
    """Convert the graph's uint8 (height, width, 3) input."""
    return rgb.transpose(2, 0, 1).astype(np.float32)


def convert_to_grey(rgb: Tensor) -> Tensor:
    """Convert uint8 (height, width, 3) to one channel."""
    return convert_planes_to_grey(convert_to_planes(rgb))


def convert_planes_to_grey(planes: Tensor) -> Tensor:
    return (_LUMA_WEIGHTS @ planes.transpose(1, 0, 2) + 0.5).floor().transpose(1, 0, 2)


def stretch_image(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize to `size` (width, height): reduce each longer axis by area, then enlarge each shorter one bicubically."""
    width, height = image.get_length(2), image.get_length(1)
    rows = _create_area_matrix(height, height.minimum(float(size[1])))
    columns = _create_area_matrix(width, width.minimum(float(size[0])))
    reduced = (rows @ image @ columns.transpose(1, 0)).apply("Round").apply("Unsqueeze", [0])
    enlarged = reduced.apply("Resize", None, None, size[::-1], axes=[2, 3], mode="cubic")
    return enlarged.apply("Round").clip(0.0, 255.0).reshape(-1, size[1], size[0])


def resize_image(image: Tensor, width: Tensor, height: Tensor) -> Tensor:
    """`core.crops.resize_image`: by area if neither axis grows, and bilinearly otherwise."""

    def is_large(image: Tensor) -> Tensor:
        rows, columns = image.get_length(1), image.get_length(2)
        return (rows * columns > _LARGE_PIXEL_COUNT) & (columns >= 4.0 * width) & (rows >= 4.0 * height)

    (image,) = image.graph.add_loop(MAX_HALVING_COUNT, lambda _, image: [halve_image(image)], [image], is_large)
    rows, columns = image.get_length(1), image.get_length(2)

    def resize_by_area() -> list[Tensor]:
        means = _create_area_matrix(rows, height) @ image @ _create_area_matrix(columns, width).transpose(1, 0)
        is_halved = rows.equals(2.0 * height) & columns.equals(2.0 * width)  # OpenCV then rounds half up
        return [(means + is_halved.select(0.125, 0.0)).round()]

    is_reduced = (rows >= height) & (columns >= width)
    (reduced,) = image.graph.add_conditional(is_reduced, resize_by_area, [image])
    return image.graph.add_conditional(~is_reduced, lambda: [resize_bilinear(image, width, height)], [reduced])[0]


def resize_bilinear(image: Tensor, width: Tensor, height: Tensor) -> Tensor:
    """Follows OpenCV's fixed-point arithmetic: rounding the exact value instead changes one pixel in eight."""

    def weight_rows(image: Tensor, length: Tensor) -> list[Tensor]:
        """Return the weighted rows above and below each of `length` output rows."""
        input_length = image.get_length(1)
        centers = ((2.0 * create_range(length) + 1.0) * input_length - length) / (2.0 * length)
        first = centers.floor()
        weights = ((centers - first) * 2048.0).round().reshape(-1, 1)
        return [
            image.take(index.clip(0.0, input_length - 1.0).astype(np.int64), 1) * weight
            for index, weight in [(first, 2048.0 - weights), (first + 1.0, weights)]
        ]

    left, right = weight_rows(image.transpose(0, 2, 1), width)  # gathering rows is much faster than gathering columns
    above, below = weight_rows(((left + right) * 2.0**-4).floor().transpose(0, 2, 1) * 2.0**-16, height)
    return ((above.floor() + below.floor()) * 0.25 + 0.5).floor()


def halve_image(image: Tensor) -> Tensor:
    return resize_bilinear(image, *((image.get_length(axis) / 2.0).apply("Ceil") for axis in (2, 1)))


def filter_image(image: Tensor, row_taps: ArrayLike, column_taps: ArrayLike, *, border: str = "reflect") -> Tensor:
    """Correlate the rows and then the columns of each channel with an odd number of taps. `border` is a mode of Pad."""
    for axis, taps in [(2, np.ravel(row_taps)), (1, np.ravel(column_taps))]:
        if radius := len(taps) // 2:
            padded = image.apply("Pad", [radius, radius], None, [axis], mode=border)
            terms = [
                padded.slice(index, index + 1 - len(taps) or sys.maxsize, axis) * float(tap)
                for index, tap in enumerate(taps)
                if tap
            ]
            image = terms[0].apply("Sum", *terms[1:])
    return image


def create_range(length: Tensor) -> Tensor:
    return length.graph.add_node("Range", 0.0, length, 1.0)


def _create_area_matrix(input_length: Tensor, output_length: Tensor) -> Tensor:
    """Return (output_length, input_length): the fraction of each output pixel that each input pixel covers."""
    # In units of 1 / output_length pixels, the bounds are integers and so free of rounding error.
    starts, pixels = (
        create_range(output_length).reshape(-1, 1) * input_length,
        create_range(input_length) * output_length,
    )
    overlaps = (starts + input_length).minimum(pixels + output_length) - starts.maximum(pixels)
    return overlaps.apply("Relu") / input_length
