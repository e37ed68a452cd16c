"""The graph of the detector's gradient channels."""

import numpy as np

from mmr_dist.bundle.onnx_export.builder import Tensor, concatenate
from mmr_dist.bundle.onnx_export.images import convert_planes_to_grey, filter_image
from mmr_dist.detector.channels import CONTRAST_EPSILON, CONTRAST_KERNEL_SIZE, ORIENTATIONS
from mmr_dist.detector.window import Window


def compute_channels(image: Tensor, window: Window) -> Tensor:
    """Map an image whose sides are multiples of `window.cell` to (channels, rows, columns)."""

    def pool_cells(planes: Tensor) -> Tensor:
        size = [window.cell] * 2
        return planes.apply("Unsqueeze", [0]).apply("AveragePool", kernel_shape=size, strides=size).take(0)

    grey = convert_planes_to_grey(image) if window.colour else image
    dx, dy = filter_image(grey, [-1, 0, 1], 1, border="edge"), filter_image(grey, 1, [-1, 0, 1], border="edge")
    magnitude = pool_cells((dx * dx + dy * dy).apply("Sqrt"))
    contrast = filter_image(magnitude, *[np.full(CONTRAST_KERNEL_SIZE, 1 / CONTRAST_KERNEL_SIZE)] * 2, border="edge")
    angles = np.arange(ORIENTATIONS) * np.pi / ORIENTATIONS
    projections = [abs(np.cos(angle) * dx + np.sin(angle) * dy) for angle in angles]
    oriented = [
        pool_cells((parallel * np.tan(angles[1]) - projections[index - ORIENTATIONS // 2]).apply("Relu"))
        for index, parallel in enumerate(projections)
    ]
    gradients = concatenate([64.0 * magnitude, 160.0 * concatenate(oriented)]) / (contrast + CONTRAST_EPSILON)
    planes = [pool_cells(grey), gradients]
    if window.colour:
        means = (pool_cells(image) + (0.125 if window.cell == 2 else 0.0)).round()  # as OpenCV rounds
        red, green, blue = (means.slice(index, index + 1) for index in range(3))
        opponents = concatenate([red - green, 0.5 * (red + green) - blue])
        planes.append(128.0 + opponents * (127.0 / (red + green + blue + 48.0)))
    return (concatenate(planes) + 0.5).floor().minimum(255.0)
