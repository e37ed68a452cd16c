"""Provides the backbone: from a checkpoint directory, or from a cache that one download fills."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.progress import ProgressTask
from mmr_dist.core.storage import Directory
from mmr_dist.embedding import download
from mmr_dist.embedding.backbone import Backbone
from mmr_dist.embedding.checkpoint import load_checkpoint

_CACHE_FORMAT = 1  # raise it when `convert_tensors` changes


def encode_backbone(backbone: Backbone) -> bytes:
    """Serialize as safetensors, with a digest of the arrays."""
    arrays = backbone.to_arrays()
    return safetensors.numpy.save(arrays | {"digest": np.frombuffer(compute_digest(arrays).encode(), np.uint8)})


def decode_backbone(content: bytes) -> Backbone:
    """The inverse of `encode_backbone`. Raises ValueError or SafetensorError if `content` is corrupt."""
    arrays = safetensors.numpy.load(content)
    if arrays.pop("digest", np.zeros(0)).tobytes() != compute_digest(arrays).encode():
        raise ValueError("the backbone's arrays do not match their digest")
    return Backbone.from_arrays(arrays)


def load_backbone(checkpoint_directory: str | None, cache_directory: Directory) -> Backbone:
    """Load the checkpoint, or else the pinned model, which is downloaded unless the cache has a valid copy.

    Raises InputError for an unusable checkpoint, and WeightsUnavailableError if the download fails.
    """
    if checkpoint_directory:
        return load_checkpoint(Path(checkpoint_directory).expanduser())
    model = download.DEFAULT_MODEL
    name = f"{model.repository.replace('/', '--')}-{model.revision[:12]}-{_CACHE_FORMAT}.safetensors"
    with suppress(FileNotFoundError, ValueError, KeyError, safetensors.SafetensorError):
        return decode_backbone(cache_directory.read(name))
    download.require_online(model)
    title = f"Downloading pretrained weights once ({model.repository}, {model.download_megabytes} MB, {model.host})"
    progress = ProgressTask(title, 1, is_announced=True)
    progress.advance(0)
    backbone = download.download_backbone(model)
    cache_directory.write(name, encode_backbone(backbone))
    progress.advance()
    progress.end()
    return backbone
