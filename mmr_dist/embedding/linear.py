"""Linear layers with int8 weights and int16 activations.

Activations are quantized per token at run time. With 16 bits they need no calibration data, and the outlier channels of
a transformer lose nothing.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mmr_dist.core.accelerate import kernel, vector_kernel
from mmr_dist.embedding.microkernel import TILE_COLUMNS, TILE_ROWS, UNROLL_PAIRS, accumulate_tile

_MAX_WEIGHT = 127
_MAX_ACTIVATION = 32767
# Input channel pairs per int32 sum. 2 * 192 * 128 * 32767 < 2**31, and a block of weights fits in a 32 KiB L1 cache.
_BLOCK_PAIRS = 192


@dataclass(frozen=True)
class QuantizedLinear:
    """`inputs @ matrix + bias`. The matrix is stored in the order in which the kernel reads it, so it can be mapped."""

    weights: np.ndarray  # int8 (outputs / TILE_COLUMNS, inputs / 2, TILE_COLUMNS, 2)
    scales: np.ndarray  # float32 (outputs,)
    bias: np.ndarray  # float32 (outputs,)

    def __post_init__(self) -> None:
        shape = self.weights.shape
        if not (
            len(shape) == 4
            and shape[2:] == (TILE_COLUMNS, 2)
            and shape[1] % UNROLL_PAIRS == 0
            and self.scales.shape == self.bias.shape == (shape[0] * TILE_COLUMNS,)
            and (self.weights.dtype, self.scales.dtype, self.bias.dtype) == (np.int8, np.float32, np.float32)
        ):
            raise ValueError(
                f"Inconsistent linear layer: weights {self.weights.dtype} {shape}, "
                f"scales {self.scales.dtype} {self.scales.shape}, bias {self.bias.dtype} {self.bias.shape}."
            )

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, bias: np.ndarray) -> Self:
        """Quantize a float `matrix` of shape (outputs, inputs) symmetrically, with one scale per output."""
        output_count, input_count = matrix.shape
        if output_count % TILE_COLUMNS or input_count % (2 * UNROLL_PAIRS):
            raise ValueError(
                f"A matrix of shape {matrix.shape} is not a multiple of ({TILE_COLUMNS}, {2 * UNROLL_PAIRS})."
            )
        scales = np.maximum(np.abs(matrix).max(axis=1) / _MAX_WEIGHT, 1e-20).astype(np.float32)
        integers = np.rint(matrix / scales[:, None]).astype(np.int8)
        panels = integers.reshape(-1, TILE_COLUMNS, input_count // 2, 2).transpose(0, 2, 1, 3)
        return cls(np.ascontiguousarray(panels), scales, bias.astype(np.float32))

    @property
    def input_count(self) -> int:
        return 2 * self.weights.shape[1]

    def unpack_weights(self) -> np.ndarray:
        """The int8 matrix of shape (inputs, outputs). Multiplied by `scales`, it approximates the original."""
        return self.weights.transpose(1, 3, 0, 2).reshape(self.input_count, len(self.bias))

    def apply(self, inputs: np.ndarray) -> np.ndarray:
        """float32 (rows, inputs) to float32 (rows, outputs). A row's result does not depend on the other rows."""
        if inputs.ndim != 2 or inputs.shape[1] != self.input_count:
            raise ValueError(f"Expected inputs of shape (rows, {self.input_count}), got {inputs.shape}.")
        tile_count = -(-len(inputs) // TILE_ROWS)
        tiles = np.zeros((tile_count, self.input_count // 2, TILE_ROWS, 2), np.int16)
        input_scales = np.zeros((tile_count, TILE_ROWS), np.float32)
        _quantize_rows(np.ascontiguousarray(inputs, np.float32), tiles, input_scales)
        output = np.empty((tile_count * TILE_ROWS, len(self.bias)), np.float32)
        output[:] = self.bias
        _accumulate_product(tiles, input_scales, _view_read_only(self.weights), _view_read_only(self.scales), output)
        return output[: len(inputs)]


def _view_read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles once per array type, so mapped and writable arrays are passed as the same type."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@vector_kernel
def _quantize_rows(inputs: np.ndarray, tiles: np.ndarray, scales: np.ndarray) -> None:
    row_count, channel_count = inputs.shape
    integers = np.empty(channel_count, np.int16)
    pairs = integers.view(np.int32)
    tile_pairs = tiles.reshape(len(tiles), -1).view(np.int32)
    input_bits = inputs.view(np.int32)
    for row in range(row_count):
        # Absolute values order as their bit patterns do, and an integer maximum vectorizes.
        max_bits = np.int32(0)
        for channel in range(channel_count):
            max_bits = max(max_bits, np.int32(input_bits[row, channel] & 0x7FFFFFFF))
        scale = max(np.int32(max_bits).view(np.float32), np.float32(1e-20)) / np.float32(_MAX_ACTIVATION)
        scales[row // TILE_ROWS, row % TILE_ROWS] = scale
        inverse_scale = np.float32(1) / scale
        for channel in range(channel_count):
            integers[channel] = np.int32(np.rint(inputs[row, channel] * inverse_scale))
        destination = tile_pairs[row // TILE_ROWS, row % TILE_ROWS :]
        for pair in range(len(pairs)):
            destination[pair * TILE_ROWS] = pairs[pair]


@kernel
def _accumulate_product(
    tiles: np.ndarray, input_scales: np.ndarray, weights: np.ndarray, weight_scales: np.ndarray, output: np.ndarray
) -> None:
    pair_count, stride = weights.shape[1], output.shape[1]
    flat_output = output.reshape(-1)
    flat_weights = weights.reshape(len(weights), -1)
    buffer = np.empty(_BLOCK_PAIRS * TILE_COLUMNS * 2, np.int16)
    for start in range(0, pair_count, _BLOCK_PAIRS):
        stop = min(start + _BLOCK_PAIRS, pair_count)
        for panel in range(len(weights)):
            block = flat_weights[panel, start * TILE_COLUMNS * 2 : stop * TILE_COLUMNS * 2]
            for index in range(len(block)):
                buffer[index] = block[index]
            column = panel * TILE_COLUMNS
            column_scales = weight_scales[column:]
            for tile in range(len(tiles)):
                tile_output = flat_output[tile * TILE_ROWS * stride + column :]
                accumulate_tile(tiles[tile, start:stop], input_scales[tile], buffer, column_scales, tile_output, stride)  # type: ignore[call-arg]
