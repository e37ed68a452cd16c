"""The network graph, defined once over abstract operators. One backend evaluates it, and another can export it."""

from typing import NamedTuple, Protocol

import numpy as np

from mmr_dist.embedding.backbone import Backbone
from mmr_dist.embedding.linear import QuantizedLinear

LAYER_NORM_EPSILON = 1e-6


class Operators[Tensor](Protocol):
    """Operations on float32 tensors of shape (tokens, channels)."""

    def create_constant(self, values: np.ndarray) -> Tensor: ...

    def add_tensors(self, first: Tensor, second: Tensor) -> Tensor: ...

    def apply_linear(self, inputs: Tensor, layer: QuantizedLinear) -> Tensor:
        """`inputs @ (layer.unpack_weights() * layer.scales) + layer.bias`."""

    def apply_layer_norm(self, inputs: Tensor, scale: np.ndarray, bias: np.ndarray) -> Tensor:
        """Over channels, with LAYER_NORM_EPSILON."""

    def apply_gelu(self, inputs: Tensor) -> Tensor:
        """The tanh approximation."""

    def apply_attention(self, queries: Tensor, keys: Tensor, values: Tensor, head_count: int) -> Tensor:
        """Scaled dot-product attention. Each head owns a contiguous range of channels."""


class NetworkOutput[Tensor](NamedTuple):
    pooled: Tensor  # (1, channels): the image embedding
    tokens: Tensor  # (patches, channels): the patch embeddings, in row-major order


def evaluate_network[Tensor](
    operators: Operators[Tensor], backbone: Backbone, patches: Tensor, size: tuple[int, int]
) -> NetworkOutput[Tensor]:
    """Apply the network to an image of `size` (width, height).

    `patches` has one row per patch, in row-major order. A row is the patch's (y, x, RGB) values, scaled to [-1, 1].
    """

    def project(inputs: Tensor, name: str) -> Tensor:
        return operators.apply_linear(inputs, backbone.linear_layers[name])

    def normalize(inputs: Tensor, name: str) -> Tensor:
        scale, bias = backbone.layer_norms[name]
        return operators.apply_layer_norm(inputs, scale, bias)

    def apply_attention(queries: Tensor, context: Tensor, block: str) -> Tensor:
        keys, values = project(context, f"{block}.key"), project(context, f"{block}.value")
        attended = operators.apply_attention(project(queries, f"{block}.query"), keys, values, backbone.head_count)
        return project(attended, f"{block}.output")

    def add_mlp(inputs: Tensor, block: str) -> Tensor:
        hidden = operators.apply_gelu(project(normalize(inputs, f"{block}.mlp_norm"), f"{block}.mlp_in"))
        return operators.add_tensors(inputs, project(hidden, f"{block}.mlp_out"))

    tokens = operators.add_tensors(project(patches, "patches"), operators.create_constant(backbone.get_positions(size)))
    for index in range(backbone.layer_count):
        block = f"layers.{index}"
        normalized = normalize(tokens, f"{block}.attention_norm")
        tokens = add_mlp(operators.add_tensors(tokens, apply_attention(normalized, normalized, block)), block)
    tokens = normalize(tokens, "final_norm")
    pooled = add_mlp(apply_attention(operators.create_constant(backbone.probe), tokens, "pooling"), "pooling")
    return NetworkOutput(pooled, tokens)
