"""The weights of a SigLIP vision transformer, as validated plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Arrays, require_array
from mmr_dist.embedding.linear import QuantizedLinear

PATCH_SIZE = 16  # pixels
_MAX_LAYER_COUNT = 48
_MAX_GRID_SIZE = 32  # patches per side


@dataclass(frozen=True, eq=False)
class Backbone:
    """Layers by name. `layers.N.*` is transformer block N, and `pooling.*` is the attention pooling block."""

    linear_layers: Mapping[str, QuantizedLinear]
    layer_norms: Mapping[str, np.ndarray]  # float32 (2, channels): scale and bias
    positions: np.ndarray  # float32 (grid rows, grid columns, channels)
    probe: np.ndarray  # float32 (1, channels): the query of attention pooling
    layer_count: int
    head_count: int

    @property
    def channel_count(self) -> int:
        return self.probe.shape[1]

    @property
    def max_input_size(self) -> tuple[int, int]:
        """(width, height) in pixels, at which the network was trained."""
        return PATCH_SIZE * self.positions.shape[1], PATCH_SIZE * self.positions.shape[0]

    def get_positions(self, size: tuple[int, int]) -> np.ndarray:
        """(patches, channels) position embeddings for an input of `size` (width, height).

        A smaller input uses the center of the grid, as if it were padded and the padding tokens were dropped.
        """
        column_count, row_count = size[0] // PATCH_SIZE, size[1] // PATCH_SIZE
        top, left = (self.positions.shape[0] - row_count) // 2, (self.positions.shape[1] - column_count) // 2
        return self.positions[top : top + row_count, left : left + column_count].reshape(-1, self.channel_count)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"counts": np.array([self.layer_count, self.head_count], np.int64)}
        arrays |= {"positions": self.positions, "probe": self.probe, **self.layer_norms}
        for name, layer in self.linear_layers.items():
            arrays |= {f"{name}.weights": layer.weights, f"{name}.scales": layer.scales, f"{name}.bias": layer.bias}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Validate untrusted arrays without copying them. Raises InputError."""
        layer_count, head_count = require_array(arrays, "counts", np.int64, (2,), (1, _MAX_LAYER_COUNT)).tolist()
        probe = require_array(arrays, "probe", np.float32, (1, None))
        channel_count = probe.shape[1]
        if not channel_count or channel_count % head_count:
            raise InputError(f"the backbone's {channel_count} channels do not divide into {head_count} heads")
        positions = require_array(arrays, "positions", np.float32, (None, None, channel_count))
        if not all(1 <= length <= _MAX_GRID_SIZE for length in positions.shape[:2]):
            raise InputError(f"the backbone's position grid {positions.shape[:2]} is outside 1 to {_MAX_GRID_SIZE}")
        hidden_count = len(require_array(arrays, "pooling.mlp_in.bias", np.float32, (None,)))

        shapes = {"patches": (3 * PATCH_SIZE**2, channel_count)}
        norm_names = ["final_norm", "pooling.mlp_norm"]
        for block in (*(f"layers.{index}" for index in range(layer_count)), "pooling"):
            shapes |= {f"{block}.{role}": (channel_count,) * 2 for role in ("query", "key", "value", "output")}
            shapes[f"{block}.mlp_in"] = channel_count, hidden_count
            shapes[f"{block}.mlp_out"] = hidden_count, channel_count
        norm_names += [f"layers.{index}.{role}_norm" for index in range(layer_count) for role in ("attention", "mlp")]
        linear_layers = {name: _load_linear_layer(arrays, name, *shape) for name, shape in shapes.items()}
        layer_norms = {name: require_array(arrays, name, np.float32, (2, channel_count)) for name in norm_names}
        return cls(linear_layers, layer_norms, positions, probe, layer_count, head_count)


def _load_linear_layer(arrays: Arrays, name: str, input_count: int, output_count: int) -> QuantizedLinear:
    weights = require_array(arrays, f"{name}.weights", np.int8, (None, input_count // 2, None, 2))
    scales, bias = (require_array(arrays, f"{name}.{key}", np.float32, (output_count,)) for key in ("scales", "bias"))
    try:
        return QuantizedLinear(weights, scales, bias)
    except ValueError as error:
        raise InputError(f"the backbone layer '{name}' is invalid: {error}") from None
