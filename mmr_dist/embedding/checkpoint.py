"""Reads the vision tower of a SigLIP checkpoint in the Hugging Face layout, and converts it to a Backbone."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Arrays
from mmr_dist.embedding.backbone import PATCH_SIZE, Backbone
from mmr_dist.embedding.linear import QuantizedLinear

WEIGHTS_FILE = "model.safetensors"
DEFAULT_HEAD_COUNT = 12  # a config.json omits every value that equals the base model's

_VISION_PREFIX = "vision_model."
_MAX_HEADER_BYTES = 2**24
_DTYPES = {"F32": "<f4", "F16": "<f2"}

# Opens a stream that is positioned at byte `start` and holds at least the bytes before `stop`.
type RangeOpener = Callable[[int, int], AbstractContextManager[BinaryIO]]


def read_vision_tensors(open_range: RangeOpener) -> dict[str, np.ndarray]:
    """The vision tensors of a safetensors file. The text tower, which is most of the file, is not read.

    Raises ValueError if the file is malformed or truncated.
    """
    with open_range(0, 8) as stream:
        header_size = int.from_bytes(_read_exactly(stream, 8), "little")
    if not 2 <= header_size <= _MAX_HEADER_BYTES:
        raise ValueError("it is not a safetensors file")
    data_start = 8 + header_size
    with open_range(8, data_start) as stream:
        header = json.loads(_read_exactly(stream, header_size))
    entries = sorted(
        (*entry["data_offsets"], name.removeprefix(_VISION_PREFIX), entry["dtype"], entry["shape"])
        for name, entry in header.items()
        if name.startswith(_VISION_PREFIX)
    )
    if not entries:
        raise ValueError(f"it has no tensor named {_VISION_PREFIX}*")
    tensors, position = {}, entries[0][0]
    with open_range(data_start + position, data_start + entries[-1][1]) as stream:
        for start, stop, name, dtype, shape in entries:
            if dtype not in _DTYPES:
                raise ValueError(f"the tensor {name} has dtype {dtype}, expected {' or '.join(_DTYPES)}")
            content = _read_exactly(stream, stop - position)
            tensors[name] = np.frombuffer(content, _DTYPES[dtype], offset=start - position).reshape(shape)
            position = stop
    return tensors


def compute_checksum(tensors: Arrays) -> str:
    """SHA-256 of the tensors' names, shapes and bytes, in name order."""
    state = hashlib.sha256()
    for name in sorted(tensors):
        state.update(f"{name} {tensors[name].shape}\n".encode())
        state.update(tensors[name].tobytes())
    return state.hexdigest()


def convert_tensors(tensors: Arrays, head_count: int) -> Backbone:
    """Quantize the output of `read_vision_tensors`. Raises KeyError or ValueError for another architecture."""

    def get_parameters(name: str) -> list[np.ndarray]:
        return [tensors[f"{name}.{key}"].astype(np.float32) for key in ("weight", "bias")]

    layer_count = len({name.split(".")[2] for name in tensors if name.startswith("encoder.layers.")})
    linear_names = {"pooling.output": "head.attention.out_proj"}
    linear_names |= {"pooling.mlp_in": "head.mlp.fc1", "pooling.mlp_out": "head.mlp.fc2"}
    norm_names = {"final_norm": "post_layernorm", "pooling.mlp_norm": "head.layernorm"}
    for index in range(layer_count):
        block, source = f"layers.{index}", f"encoder.layers.{index}"
        for role, prefix in (("query", "q"), ("key", "k"), ("value", "v"), ("output", "out")):
            linear_names[f"{block}.{role}"] = f"{source}.self_attn.{prefix}_proj"
        linear_names |= {f"{block}.mlp_in": f"{source}.mlp.fc1", f"{block}.mlp_out": f"{source}.mlp.fc2"}
        norm_names |= {f"{block}.attention_norm": f"{source}.layer_norm1", f"{block}.mlp_norm": f"{source}.layer_norm2"}

    layers = {name: QuantizedLinear.from_matrix(*get_parameters(source)) for name, source in linear_names.items()}
    filters, bias = get_parameters("embeddings.patch_embedding")
    if filters.shape[1:] != (3, PATCH_SIZE, PATCH_SIZE):
        raise ValueError(f"its patch filters have shape {filters.shape[1:]}, expected (3, {PATCH_SIZE}, {PATCH_SIZE})")
    layers["patches"] = QuantizedLinear.from_matrix(filters.transpose(0, 2, 3, 1).reshape(len(filters), -1), bias)
    matrices, biases = (np.split(tensors[f"head.attention.in_proj_{key}"], 3) for key in ("weight", "bias"))
    for role, matrix, bias in zip(("query", "key", "value"), matrices, biases, strict=True):
        layers[f"pooling.{role}"] = QuantizedLinear.from_matrix(matrix.astype(np.float32), bias)

    norms = {name: np.stack(get_parameters(source)) for name, source in norm_names.items()}
    positions = tensors["embeddings.position_embedding.weight"].astype(np.float32)
    grid_size = math.isqrt(len(positions))
    probe = tensors["head.probe"].reshape(1, -1).astype(np.float32)
    grid = positions.reshape(grid_size, grid_size, positions.shape[1])
    return Backbone.from_arrays(Backbone(layers, norms, grid, probe, layer_count, head_count).to_arrays())


def load_checkpoint(directory: Path) -> Backbone:
    """Convert the checkpoint in `directory`, which holds model.safetensors and optionally config.json."""

    @contextmanager
    def open_range(start: int, _stop: int) -> Iterator[BinaryIO]:
        with (directory / WEIGHTS_FILE).open("rb") as file:
            file.seek(start)
            yield file

    try:
        config_path = directory / "config.json"
        config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
        head_count = int(config.get("vision_config", config).get("num_attention_heads", DEFAULT_HEAD_COUNT))
        return convert_tensors(read_vision_tensors(open_range), head_count)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"the entry {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"Cannot read a SigLIP checkpoint from {directory}: {reason}. The directory must hold the {WEIGHTS_FILE} "
            f"of a SigLIP or SigLIP 2 model with {PATCH_SIZE}-pixel patches."
        ) from None


def _read_exactly(stream: BinaryIO, byte_count: int) -> bytes:
    content = stream.read(byte_count)
    if len(content) != byte_count:
        raise ValueError(f"it is truncated: expected {byte_count:,} more bytes, got {len(content):,}")
    return content
