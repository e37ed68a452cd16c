import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from mmr_dist.core.errors import InputError
from mmr_dist.embedding.backbone import Backbone
from mmr_dist.embedding.checkpoint import convert_tensors
from mmr_dist.embedding.operators import CpuOperators
from mmr_dist.embedding.runtime import embed_image
from tests.embedding.factories import HEAD_COUNT, create_tensors


def compute_gelu(values: np.ndarray) -> np.ndarray:
    return 0.5 * values * (1 + np.tanh(np.sqrt(2 / np.pi) * (values + 0.044715 * values**3)))


def compute_attention(queries: np.ndarray, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    heads = zip(*(np.split(tensor, HEAD_COUNT, axis=1) for tensor in (queries, keys, values)), strict=True)
    return np.hstack([softmax(q @ k.T / np.sqrt(q.shape[1]), axis=1) @ v for q, k, v in heads])


def compute_reference_embedding(tensors: dict[str, np.ndarray], rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The network in float64, from the unconverted tensors."""

    def project(inputs: np.ndarray, name: str) -> np.ndarray:
        return inputs @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def normalize(inputs: np.ndarray, name: str) -> np.ndarray:
        standardized = (inputs - inputs.mean(1, keepdims=True)) / np.sqrt(inputs.var(1, keepdims=True) + 1e-6)
        return standardized * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def apply_mlp(inputs: np.ndarray, name: str) -> np.ndarray:
        return project(compute_gelu(project(inputs, f"{name}.fc1")), f"{name}.fc2")

    row_count = len(rgb) // 16
    pixels = (rgb / 127.5 - 1).reshape(row_count, 16, 14, 16, 3)
    tokens = np.einsum("iyjxc,ocyx->ijo", pixels, tensors["embeddings.patch_embedding.weight"])
    tokens = tokens.reshape(row_count * 14, -1) + tensors["embeddings.patch_embedding.bias"]
    tokens += tensors["embeddings.position_embedding.weight"][(14 - row_count) // 2 * 14 :][: len(tokens)]
    for block in ("encoder.layers.0", "encoder.layers.1"):
        inputs = normalize(tokens, f"{block}.layer_norm1")
        attended = compute_attention(*(project(inputs, f"{block}.self_attn.{role}_proj") for role in "qkv"))
        tokens += project(attended, f"{block}.self_attn.out_proj")
        tokens += apply_mlp(normalize(tokens, f"{block}.layer_norm2"), f"{block}.mlp")
    tokens = normalize(tokens, "post_layernorm")
    matrices, biases = (np.split(tensors[f"head.attention.in_proj_{key}"], 3) for key in ("weight", "bias"))
    roles = zip((tensors["head.probe"][0], tokens, tokens), matrices, biases, strict=True)
    pooled = project(compute_attention(*(x @ matrix.T + bias for x, matrix, bias in roles)), "head.attention.out_proj")
    return pooled + apply_mlp(normalize(pooled, "head.layernorm"), "head.mlp"), tokens


@pytest.mark.parametrize("height", [224, 160])
def test_embeddings_match_float_reference(height: int) -> None:
    tensors = create_tensors()
    rgb = np.random.default_rng(1).integers(0, 256, (height, 224, 3), np.uint8)

    output = embed_image(convert_tensors(tensors, HEAD_COUNT), rgb)

    for actual, expected in zip(output, compute_reference_embedding(tensors, rgb), strict=True):
        assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)


def test_gelu_is_accurate_over_the_whole_range() -> None:
    values = np.concatenate([np.linspace(-12, 12, 999), [-1e4, 1e4]]).astype(np.float32)[None]
    np.testing.assert_allclose(CpuOperators().apply_gelu(values), compute_gelu(values.astype(float)), 1e-5, 1e-6)


def test_attention_is_stable_for_large_logits() -> None:
    queries, keys, values = 30 * np.random.default_rng(0).normal(size=(3, 11, 8)).astype(np.float32)
    actual = CpuOperators().apply_attention(queries, keys, values, HEAD_COUNT)
    np.testing.assert_allclose(actual, compute_attention(queries, keys, values), atol=0.02)


def test_read_only_arrays_are_used_without_a_copy() -> None:
    original = convert_tensors(create_tensors(), HEAD_COUNT)
    arrays = {name: array.copy() for name, array in original.to_arrays().items()}
    for array in arrays.values():
        array.flags.writeable = False
    rgb = np.random.default_rng(1).integers(0, 256, (160, 224, 3), np.uint8)

    restored = Backbone.from_arrays(arrays)

    assert all(np.shares_memory(array, arrays[name]) for name, array in restored.to_arrays().items() if array.ndim > 1)
    np.testing.assert_array_equal(embed_image(restored, rgb).pooled, embed_image(original, rgb).pooled)


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("counts", np.array([3, 2])),
        ("counts", np.array([2, 7])),
        ("positions", np.zeros((0, 14, 64), np.float32)),
        ("layers.1.key.weights", np.zeros((1, 32, 32, 2), np.int8)),
        ("layers.1.key.weights", np.zeros((2, 32, 16, 2), np.int8)),
        ("layers.1.key.weights", np.zeros((2, 16, 32, 2), np.int8)),
        ("layers.0.mlp_out.scales", np.full(64, np.nan, np.float32)),
        ("final_norm", np.zeros((2, 32), np.float32)),
    ],
)
def test_invalid_arrays_are_rejected(name: str, replacement: np.ndarray) -> None:
    arrays = convert_tensors(create_tensors(), HEAD_COUNT).to_arrays()
    with pytest.raises(InputError):
        Backbone.from_arrays(arrays | {name: replacement})


@pytest.mark.slow
def test_import_and_inference_open_no_socket() -> None:
    code = """
import sys
events = []
sys.addaudithook(lambda event, _: event.startswith(("socket.", "urllib.")) and events.append(event))
import numpy
from mmr_dist.make_model.embedding_classifier import embed_image
from mmr_dist.embedding.checkpoint import convert_tensors
from tests.embedding.factories import create_tensors
embed_image(convert_tensors(create_tensors(), 2), numpy.zeros((32, 32, 3), numpy.uint8))
print(events)
"""
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert process.stdout.strip() == "[]", process.stderr
