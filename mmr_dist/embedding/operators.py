"""The operators of the network graph, evaluated on the CPU with Numba and BLAS."""

import numpy as np

from mmr_dist.core.accelerate import inline_kernel, vector_kernel
from mmr_dist.embedding.graph import LAYER_NORM_EPSILON
from mmr_dist.embedding.linear import QuantizedLinear


class CpuOperators:
    """Implements `graph.Operators` on float32 arrays of shape (tokens, channels). Inputs are never modified."""

    def create_constant(self, values: np.ndarray) -> np.ndarray:
        return values

    def add_tensors(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second

    def apply_linear(self, inputs: np.ndarray, layer: QuantizedLinear) -> np.ndarray:
        return layer.apply(inputs)

    def apply_layer_norm(self, inputs: np.ndarray, scale: np.ndarray, bias: np.ndarray) -> np.ndarray:
        normalized = _normalize_rows(inputs)
        normalized *= scale
        normalized += bias
        return normalized

    def apply_gelu(self, inputs: np.ndarray) -> np.ndarray:
        return _compute_gelu(inputs.reshape(-1)).reshape(inputs.shape)

    def apply_attention(self, queries: np.ndarray, keys: np.ndarray, values: np.ndarray, head_count: int) -> np.ndarray:
        head_size = queries.shape[1] // head_count
        output = np.empty(queries.shape, np.float32)
        for head in range(head_count):
            channels = slice(head * head_size, (head + 1) * head_size)
            weights = keys[:, channels] @ queries[:, channels].T
            _apply_column_softmax(weights, np.float32(head_size**-0.5))
            np.matmul(weights.T, values[:, channels], out=output[:, channels])
        return output


@inline_kernel
def _compute_exp(value: np.float32) -> np.float32:
    """exp(value) to a relative error of about 4e-6, clamped to exp(+-60). Unlike libm's, it vectorizes."""
    exponent = min(max(value, np.float32(-60)), np.float32(60)) * np.float32(1.4426950408889634)
    integer = np.floor(exponent + np.float32(0.5))
    remainder = (exponent - integer) * np.float32(0.6931471805599453)
    series = np.float32(1 / 24) + remainder * np.float32(1 / 120)
    series = np.float32(1 / 2) + remainder * (np.float32(1 / 6) + remainder * series)
    series = np.float32(1) + remainder * (np.float32(1) + remainder * series)
    return series * np.int32((np.int32(integer) + np.int32(127)) << np.int32(23)).view(np.float32)


@vector_kernel
def _compute_gelu(inputs: np.ndarray) -> np.ndarray:
    """The tanh approximation of GELU, written as `x * sigmoid(2u)`."""
    output = np.empty_like(inputs)
    for index in range(len(inputs)):
        value = inputs[index]
        argument = value * (np.float32(-1.5957691216057308) - np.float32(0.07135481627260025) * value * value)
        output[index] = value / (np.float32(1) + _compute_exp(argument))
    return output


@vector_kernel
def _apply_column_softmax(logits: np.ndarray, scale: np.float32) -> None:
    """Replace each column with the softmax of `scale` times it. Reducing over rows keeps every loop elementwise."""
    row_count, column_count = logits.shape
    maxima = logits[0].copy()
    for row in range(row_count):
        for column in range(column_count):
            maxima[column] = max(maxima[column], logits[row, column])
    sums = np.zeros(column_count, np.float32)
    for row in range(row_count):
        for column in range(column_count):
            weight = _compute_exp((logits[row, column] - maxima[column]) * scale)
            logits[row, column] = weight
            sums[column] += weight
    inverse_sums = np.float32(1) / sums
    for row in range(row_count):
        for column in range(column_count):
            logits[row, column] *= inverse_sums[column]


@vector_kernel
def _normalize_rows(inputs: np.ndarray) -> np.ndarray:
    row_count, channel_count = inputs.shape
    output = np.empty_like(inputs)
    for row in range(row_count):
        total = np.float32(0)
        for channel in range(channel_count):
            total += inputs[row, channel]
        mean = total / np.float32(channel_count)
        squares = np.float32(0)
        for channel in range(channel_count):
            squares += (inputs[row, channel] - mean) * (inputs[row, channel] - mean)
        inverse_deviation = np.float32(1 / np.sqrt(squares / channel_count + LAYER_NORM_EPSILON))
        for channel in range(channel_count):
            output[row, channel] = (inputs[row, channel] - mean) * inverse_deviation
    return output
