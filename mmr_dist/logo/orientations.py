"""Maps of edge and ridge orientations, pooled over the cells of a crop.

The kernels hold an image flat, with a margin that repeats its border, so that every loop vectorises.
"""

import numpy as np

from mmr_dist.core.accelerate import vector_kernel

CROP_SIZE = 48
CELLS_PER_AXIS = 8  # along each side
ANGLE_COUNT = 6  # of an edge or a ridge; a gradient has twice as many directions
MAP_COUNT = 4 * ANGLE_COUNT

_BIN_COUNT = 3 * ANGLE_COUNT  # the gradient's, then the ridges'
_MARGIN = 4  # what the two blurs and the second derivative reach
_STRIDE = CROP_SIZE + 2 * _MARGIN
FINE_BLUR, COARSE_BLUR = 0.11, 0.28  # the outer taps of 3: deviations of 0.5 pixels, and with both of 0.9
_CELL_BLUR = 0.5  # deviation of the pooling, in cells
_CENTRE_BIAS = 1.3  # the rim of a crop shows the car more often than the logo
FAMILY_WEIGHTS = (1.0, 0.7, 0.8)  # of the edge, direction and ridge maps
FIRST_SCALE_BALANCE, SECOND_SCALE_WEIGHT = 0.6, 0.7
MIN_MAP_MEAN = 1e-3
_BATCH_SIZE = 16  # keeps the responses in the CPU cache


def _create_bin_table(count: int) -> np.ndarray:
    """A vector adds `length * (cos(angle to the bin) - cos(spacing))` to its two nearest bins, with no arctangent."""
    spacing = 2 * np.pi / count
    angles = spacing * np.arange(count)
    return np.column_stack([np.cos(angles), np.sin(angles), np.full(count, -np.cos(spacing))])


def _create_pooling_matrix(cell_count: int, sigma: float) -> np.ndarray:
    """Return (cell_count, CROP_SIZE) Gaussian weights. `sigma` is in cells."""
    cell = CROP_SIZE / cell_count
    offsets = ((np.arange(cell_count)[:, None] + 0.5) * cell - 0.5 - np.arange(CROP_SIZE)) / (sigma * cell)
    weights = np.exp(-0.5 * np.square(offsets)) * (np.abs(offsets) < 3)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


BIN_TABLE = np.concatenate([_create_bin_table(2 * ANGLE_COUNT), _create_bin_table(ANGLE_COUNT)], dtype=np.float32)
POOLING = _create_pooling_matrix(CELLS_PER_AXIS, _CELL_BLUR)
SECOND_SCALE_BLUR = _create_pooling_matrix(CROP_SIZE, 1.5)
_AXIS_WEIGHTS = np.exp(-_CENTRE_BIAS * np.square(np.linspace(-1, 1, CELLS_PER_AXIS, dtype=np.float32)))
CELL_WEIGHTS = np.outer(_AXIS_WEIGHTS, _AXIS_WEIGHTS).reshape(-1)


def compute_orientation_matrices(crops: np.ndarray, balance: float = 0) -> np.ndarray:
    """Return a row per cell and a column per map, invariant to brightness and contrast.

    Six maps hold edges whichever side is lighter, as paint colour flips that; twelve hold gradient directions; six
    hold ridges, which is what chrome strokes become in a small crop. Each map is divided by its mean to the power
    `balance`, as directional light strengthens the strokes of one orientation.
    """
    if crops.shape[1:] != (CROP_SIZE, CROP_SIZE):
        raise ValueError(f"Crops must be {CROP_SIZE} x {CROP_SIZE}, not {crops.shape[1:]}.")
    matrices = np.empty((len(crops), CELLS_PER_AXIS * CELLS_PER_AXIS, MAP_COUNT), np.float32)
    for start in range(0, len(crops), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        matrices[batch] = _compute_maps(np.ascontiguousarray(crops[batch], np.float32), balance).transpose(0, 2, 1)
    return matrices


def compute_multiscale_matrices(crops: np.ndarray) -> np.ndarray:
    """Return balanced maps beside those of the blurred crops, which show the shape of a thick or saturated logo."""
    matrices = np.empty((len(crops), CELLS_PER_AXIS * CELLS_PER_AXIS, 2 * MAP_COUNT), np.float32)
    for start in range(0, len(crops), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        matrices[batch, :, :MAP_COUNT] = compute_orientation_matrices(crops[batch], FIRST_SCALE_BALANCE)
        blurred = SECOND_SCALE_BLUR @ crops[batch] @ SECOND_SCALE_BLUR.T
        matrices[batch, :, MAP_COUNT:] = SECOND_SCALE_WEIGHT * compute_orientation_matrices(blurred)
    return matrices


def _compute_maps(crops: np.ndarray, balance: float) -> np.ndarray:
    bands = np.zeros((len(crops), CELLS_PER_AXIS, _BIN_COUNT * CROP_SIZE), np.float32)
    _add_responses(crops, BIN_TABLE, POOLING, bands)
    pooled = (bands.reshape(-1, CROP_SIZE) @ POOLING.T).reshape(len(crops), CELLS_PER_AXIS, _BIN_COUNT, CELLS_PER_AXIS)
    pooled = pooled.transpose(0, 2, 1, 3).reshape(len(crops), _BIN_COUNT, -1)
    directions, ridges = pooled[:, : 2 * ANGLE_COUNT], pooled[:, 2 * ANGLE_COUNT :]
    edges = directions[:, :ANGLE_COUNT] + directions[:, ANGLE_COUNT:]
    families = zip((edges, directions, ridges), FAMILY_WEIGHTS, strict=True)
    return np.concatenate([_normalize_maps(*family, balance) for family in families], axis=1)


def _normalize_maps(maps: np.ndarray, length: float, balance: float) -> np.ndarray:
    """Square roots damp highlights. Each crop's maps then get mean 0 and this length, or stay 0 if it is blank."""
    maps = np.sqrt(maps)
    if balance:
        maps /= (maps.mean(axis=2, keepdims=True) + MIN_MAP_MEAN) ** balance
    maps -= maps.mean(axis=(1, 2), keepdims=True)
    maps *= CELL_WEIGHTS
    maps *= length / (np.sqrt(np.einsum("nij,nij->n", maps, maps))[:, None, None] + np.float32(0.01))
    return maps


@vector_kernel
def _add_responses(crops: np.ndarray, bins: np.ndarray, pooling: np.ndarray, bands: np.ndarray) -> None:
    """Pool each bin's responses downwards, into `bands`: (crops, rows of cells, bins * CROP_SIZE)."""
    area = _STRIDE * _STRIDE
    fine, coarse, scratch = np.zeros(area, np.float32), np.zeros(area, np.float32), np.zeros(area, np.float32)
    fields = np.empty((2, 3, CROP_SIZE), np.float32)
    responses = np.empty(_BIN_COUNT * CROP_SIZE, np.float32)
    for crop in range(len(crops)):
        for y in range(_STRIDE):
            source = crops[crop, min(max(y - _MARGIN, 0), CROP_SIZE - 1)]
            for x in range(_MARGIN):
                coarse[y * _STRIDE + x], coarse[y * _STRIDE + _MARGIN + CROP_SIZE + x] = (
                    source[0],
                    source[CROP_SIZE - 1],
                )
            for x in range(CROP_SIZE):
                coarse[y * _STRIDE + _MARGIN + x] = source[x]
        _blur_image(coarse, np.float32(FINE_BLUR), scratch, fine)
        _blur_image(fine, np.float32(COARSE_BLUR), scratch, coarse)

        for y in range(CROP_SIZE):
            _compute_vector_fields(fine[(y + _MARGIN - 2) * _STRIDE :], coarse[(y + _MARGIN - 2) * _STRIDE :], fields)
            for k in range(_BIN_COUNT):
                field, cosine, sine, bias = k // (2 * ANGLE_COUNT), bins[k, 0], bins[k, 1], bins[k, 2]
                for x in range(CROP_SIZE):
                    response = cosine * fields[field, 0, x] + sine * fields[field, 1, x] + bias * fields[field, 2, x]
                    responses[k * CROP_SIZE + x] = response if response > 0 else np.float32(0)
            for cell in range(CELLS_PER_AXIS):
                weight = pooling[cell, y]
                if weight > 0:
                    for index in range(_BIN_COUNT * CROP_SIZE):
                        bands[crop, cell, index] += weight * responses[index]


@vector_kernel
def _blur_image(image: np.ndarray, outer: np.float32, scratch: np.ndarray, blurred: np.ndarray) -> None:
    inner = np.float32(1) - outer - outer
    for index in range(_STRIDE * _STRIDE - 2):
        scratch[index + 1] = inner * image[index + 1] + outer * (image[index] + image[index + 2])
    for index in range(_STRIDE * (_STRIDE - 2)):
        blurred[index + _STRIDE] = inner * scratch[index + _STRIDE] + outer * (
            scratch[index] + scratch[index + 2 * _STRIDE]
        )


@vector_kernel
def _compute_vector_fields(fine: np.ndarray, coarse: np.ndarray, fields: np.ndarray) -> None:
    """(x, y, length) of the gradient and of the ridge along one row. The images start two rows above it."""
    half, quarter = np.float32(0.5), np.float32(0.25)
    for x in range(CROP_SIZE):
        index = 2 * _STRIDE + _MARGIN + x
        dx, dy = half * (fine[index + 1] - fine[index - 1]), half * (fine[index + _STRIDE] - fine[index - _STRIDE])
        fields[0, 0, x], fields[0, 1, x], fields[0, 2, x] = dx, dy, np.sqrt(dx * dx + dy * dy)
    for x in range(CROP_SIZE):
        index = 2 * _STRIDE + _MARGIN + x
        twice = coarse[index] + coarse[index]
        dx = coarse[index + 2] + coarse[index - 2] - twice
        dy = coarse[index + 2 * _STRIDE] + coarse[index - 2 * _STRIDE] - twice
        mixed = (coarse[index + _STRIDE + 1] - coarse[index + _STRIDE - 1]) - (
            coarse[index - _STRIDE + 1] - coarse[index - _STRIDE - 1]
        )
        # The Hessian's axis, as a doubled angle. The sign gives a dark stroke the same angle as a light one.
        sign = quarter if dx + dy >= 0 else -quarter
        first, second = sign * (dx - dy), sign * (mixed + mixed)
        fields[1, 0, x], fields[1, 1, x], fields[1, 2, x] = first, second, np.sqrt(first * first + second * second)
