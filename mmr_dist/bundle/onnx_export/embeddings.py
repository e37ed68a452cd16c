"""The graph of a make-model classifier on embeddings."""

import numpy as np

from mmr_dist.bundle.onnx_export.builder import GraphBuilder, Tensor
from mmr_dist.bundle.onnx_export.images import convert_to_planes, stretch_image
from mmr_dist.bundle.onnx_export.svm import compute_decision_values
from mmr_dist.embedding.backbone import PATCH_SIZE
from mmr_dist.embedding.graph import LAYER_NORM_EPSILON, evaluate_network
from mmr_dist.embedding.head import SVM_WEIGHT, EmbeddingHead
from mmr_dist.embedding.linear import QuantizedLinear
from mmr_dist.make_model.embedding_classifier import (
    BLANK_OPEN_SET_SCORE,
    MASK_VALUE,
    MIN_CONTRAST,
    EmbeddingClassifier,
)


class _OnnxOperators:
    """Implements `embedding.graph.Operators`."""

    def __init__(self, graph: GraphBuilder) -> None:
        self._graph = graph

    def create_constant(self, values: np.ndarray) -> Tensor:
        return self._graph.add_constant(values)

    def add_tensors(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second

    def apply_linear(self, inputs: Tensor, layer: QuantizedLinear) -> Tensor:
        # A runtime folds this when it loads the file. DequantizeLinear would let it quantize the activations too.
        weights = self.create_constant(layer.unpack_weights()).astype(np.float32) * layer.scales
        return inputs @ weights + layer.bias

    def apply_layer_norm(self, inputs: Tensor, scale: np.ndarray, bias: np.ndarray) -> Tensor:
        return inputs.apply("LayerNormalization", scale, bias, epsilon=LAYER_NORM_EPSILON)

    def apply_gelu(self, inputs: Tensor) -> Tensor:
        return inputs * (np.sqrt(8 / np.pi) * inputs * (1.0 + 0.044715 * inputs * inputs)).apply("Sigmoid")

    def apply_attention(self, queries: Tensor, keys: Tensor, values: Tensor, head_count: int) -> Tensor:
        queries, keys, values = (tensor.reshape(0, head_count, -1) for tensor in (queries, keys, values))
        logits = (queries / queries.get_length(2).apply("Sqrt")).transpose(1, 0, 2) @ keys.transpose(1, 2, 0)
        return (logits.apply("Softmax") @ values.transpose(1, 0, 2)).transpose(1, 0, 2).reshape(0, -1)


def score_embeddings(classifier: EmbeddingClassifier, rgb: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (labels,) class scores and the open-set score of a uint8 (height, width, 3) crop."""
    (width, height), (left, top, right, bottom) = classifier.frame.size, classifier.frame.masked_area
    mask = np.zeros((height, width), bool)
    mask[top:bottom, left:right] = True
    is_masked = rgb.graph.add_constant(mask)
    pixels = stretch_image(convert_to_planes(rgb), (width, height))
    contrast = is_masked.select(0.0, pixels).reduce("Max", 1, 2) - is_masked.select(255.0, pixels).reduce("Min", 1, 2)
    grid = is_masked.select(float(MASK_VALUE), pixels).reshape(3, -1, PATCH_SIZE, width // PATCH_SIZE, PATCH_SIZE)
    patches = grid.transpose(1, 3, 2, 4, 0).reshape(-1, 3 * PATCH_SIZE**2) / 127.5 - 1.0
    embedding = evaluate_network(_OnnxOperators(rgb.graph), classifier.backbone, patches, (width, height)).pooled
    class_scores, open_set_score = _score_embedding(classifier.head, embedding)
    return class_scores, (contrast.reduce("Max") >= float(MIN_CONTRAST)).select(open_set_score, BLANK_OPEN_SET_SCORE)


def _score_embedding(head: EmbeddingHead, embedding: Tensor) -> tuple[Tensor, Tensor]:
    """Map (1, channels) to the (labels,) class scores and the open-set score."""
    projection = head.projection
    features = _normalize((_normalize(embedding) - projection.mean) @ projection.matrix)
    similarities = (features @ projection.centroids.T).reshape(-1) - np.float32(~projection.centroids.any(axis=1))
    decision_values = compute_decision_values(head.svms, features).reduce("Mean", 0, 1)
    return (similarities + SVM_WEIGHT * (decision_values + 1.0)) / (1 + 2 * SVM_WEIGHT), similarities.reduce("Max")


def _normalize(vector: Tensor) -> Tensor:
    return vector / vector.reduce("L2").maximum(1e-12)
