"""Tiny SigLIP checkpoints with random weights, in the Hugging Face layout."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

HEAD_COUNT = 2


def create_tensors(channel_count: int = 64, layer_count: int = 2, seed: int = 0) -> dict[str, np.ndarray]:
    """The vision tensors, named as `read_vision_tensors` returns them."""
    rng = np.random.default_rng(seed)
    tensors = {
        "embeddings.position_embedding.weight": rng.normal(0, 0.3, (14 * 14, channel_count)),
        "head.probe": rng.normal(0, 1, (1, 1, channel_count)),
    }

    def add_linear(prefix: str, *shape: int) -> None:
        tensors[f"{prefix}weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        tensors[f"{prefix}bias"] = rng.normal(0, 0.1, shape[0])

    def add_norm(name: str) -> None:
        tensors[f"{name}.weight"] = rng.uniform(0.5, 1.5, channel_count)
        tensors[f"{name}.bias"] = rng.normal(0, 0.1, channel_count)

    blocks = [f"encoder.layers.{index}" for index in range(layer_count)]
    for block in blocks:
        for role in ("q", "k", "v", "out"):
            add_linear(f"{block}.self_attn.{role}_proj.", channel_count, channel_count)
        add_norm(f"{block}.layer_norm1")
        add_norm(f"{block}.layer_norm2")
    for block in (*blocks, "head"):
        add_linear(f"{block}.mlp.fc1.", 2 * channel_count, channel_count)
        add_linear(f"{block}.mlp.fc2.", channel_count, 2 * channel_count)
    add_linear("embeddings.patch_embedding.", channel_count, 3, 16, 16)
    add_linear("head.attention.in_proj_", 3 * channel_count, channel_count)
    add_linear("head.attention.out_proj.", channel_count, channel_count)
    add_norm("post_layernorm")
    add_norm("head.layernorm")
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def encode_checkpoint(tensors: dict[str, np.ndarray]) -> bytes:
    """With a text tensor that precedes the vision tower, as in the published files."""
    text_tower = {"text_model.embeddings.weight": np.ones((1000, 64), np.float32)}
    return safetensors.numpy.save(text_tower | {f"vision_model.{name}": tensor for name, tensor in tensors.items()})


def write_checkpoint(directory: Path, seed: int = 0) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "model.safetensors").write_bytes(encode_checkpoint(create_tensors(seed=seed)))
    (directory / "config.json").write_text(json.dumps({"vision_config": {"num_attention_heads": HEAD_COUNT}}))
    return directory
