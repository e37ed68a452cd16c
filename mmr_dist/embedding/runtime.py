"""Runs the backbone on one image."""

import numpy as np

from mmr_dist.embedding.backbone import PATCH_SIZE, Backbone
from mmr_dist.embedding.graph import NetworkOutput, evaluate_network
from mmr_dist.embedding.operators import CpuOperators


def extract_patches(rgb: np.ndarray) -> np.ndarray:
    """uint8 (height, width, 3) to the float32 `patches` of `evaluate_network`. Sides are multiples of PATCH_SIZE."""
    height, width, _ = rgb.shape
    grid = rgb.reshape(height // PATCH_SIZE, PATCH_SIZE, width // PATCH_SIZE, PATCH_SIZE, 3).swapaxes(1, 2)
    return grid.reshape(-1, 3 * PATCH_SIZE**2).astype(np.float32) / np.float32(127.5) - np.float32(1)


def embed_image(backbone: Backbone, rgb: np.ndarray) -> NetworkOutput[np.ndarray]:
    """The embeddings of a uint8 RGB image that is no larger than `backbone.max_input_size`."""
    return evaluate_network(CpuOperators(), backbone, extract_patches(rgb), (rgb.shape[1], rgb.shape[0]))
