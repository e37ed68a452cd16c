"""Embeds each crop once on the workers, and gathers the embeddings into one table in the store.

A row is keyed by the image's content and the region, never by a label, so relabelling embeds nothing again.
"""

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from mmr_dist.cluster.runner import TaskRunner, get_task_name
from mmr_dist.core.hashing import compute_digest, create_rng
from mmr_dist.core.model import Arrays
from mmr_dist.core.results import Rect
from mmr_dist.embedding.augmentation import AUGMENTATIONS
from mmr_dist.embedding.backbone import Backbone
from mmr_dist.embedding.runtime import embed_image
from mmr_dist.embedding.weights import decode_backbone, encode_backbone
from mmr_dist.ingest.image_refs import ImageRef, read_original_image
from mmr_dist.make_model.embedding_classifier import InputFrame
from mmr_dist.stages.make_model.crops import LabelledCrop
from mmr_dist.store.cache import CacheEntry, CorruptEntryError, read_entries

ORIGINAL = "original"
_BACKBONE_TASK_NAME = "make_model.backbone"
_TABLE_TASK_NAME = "make_model.embedding_table"
_ROWS_PER_TASK = (8, 256)  # bounds; a row takes a few tenths of a second
_TASK_COUNT = 512  # within those bounds, so that the last tasks leave the workers idle only briefly


@dataclass(frozen=True, slots=True)
class EmbeddingRequest:
    """One network input: a crop, or an augmented copy of it. It hashes by `key` only."""

    key: str
    image: ImageRef = field(compare=False)
    region: Rect = field(compare=False)
    augmentation: str = field(compare=False)  # ORIGINAL, or a key of AUGMENTATIONS


def compute_crop_key(crop: LabelledCrop) -> str:
    """Identifies a crop's pixels, whatever its label and file name."""
    return compute_digest(crop.image.content_hash, [float(value) for value in crop.region])


def extract_embeddings(
    run: TaskRunner, backbone: Backbone, frame: InputFrame, inputs: Sequence[tuple[LabelledCrop, str]]
) -> CacheEntry:
    """Return an entry whose `embeddings` has a row for each (crop, augmentation) of `inputs`."""
    backbone_entry = run.store.get_entry(_BACKBONE_TASK_NAME, backbone.to_arrays())
    # The key of an empty task covers the weights, the frame and the code that computes an embedding.
    context = run.store.get_entry(get_task_name(embed_crops), ([], backbone_entry, frame)).key
    requests = [
        EmbeddingRequest(compute_digest(context, compute_crop_key(crop), name), crop.image, crop.region, name)
        for crop, name in inputs
    ]
    keys = np.array([request.key for request in requests], "S32")
    table = run.store.get_entry(_TABLE_TASK_NAME, keys)
    if table.exists():
        return table

    embeddings = np.zeros((len(keys), backbone.channel_count), np.float32)
    is_missing = np.ones(len(keys), bool)
    for entry in run.store.list_entries(_TABLE_TASK_NAME) + run.store.list_entries(get_task_name(embed_crops)):
        with suppress(CorruptEntryError):
            if is_missing.any():
                _copy_rows(entry, keys, embeddings, is_missing)
    if is_missing.any():
        if not backbone_entry.exists():
            backbone_entry.write({"content": np.frombuffer(encode_backbone(backbone), np.uint8)})
        missing = list(dict.fromkeys(requests[row] for row in np.flatnonzero(is_missing)))
        size = int(np.clip(len(missing) // _TASK_COUNT, *_ROWS_PER_TASK))
        tasks = [(missing[start : start + size], backbone_entry, frame) for start in range(0, len(missing), size)]
        computed = list(read_entries(run.map(f"Embedding {len(missing):,} crops", embed_crops, tasks), "embeddings"))
        positions = {request.key: position for position, request in enumerate(missing)}
        sources = [positions[requests[row].key] for row in np.flatnonzero(is_missing)]
        embeddings[is_missing] = np.concatenate([arrays["embeddings"] for arrays in computed])[sources]
    table.write({"keys": _encode_keys(keys), "embeddings": embeddings})
    return table


def embed_crops(requests: list[EmbeddingRequest], backbone_entry: CacheEntry, frame: InputFrame) -> Arrays:
    """The worker task. It reads the original files, as ingestion stores only grey crops."""
    backbone = _load_stored_backbone(backbone_entry)
    read_image = functools.lru_cache(maxsize=1)(read_original_image)
    embeddings = []
    for request in requests:
        pixels = frame.extract_input(read_image(request.image), request.region)
        if request.augmentation != ORIGINAL:
            rng = create_rng(0, request.augmentation, request.image.content_hash, request.region)
            pixels = AUGMENTATIONS[request.augmentation](pixels, rng)
        embeddings.append(embed_image(backbone, pixels).pooled)
    keys = np.array([request.key for request in requests], "S32")
    return {"keys": _encode_keys(keys), "embeddings": np.concatenate(embeddings)}


@functools.lru_cache(maxsize=1)
def _load_stored_backbone(entry: CacheEntry) -> Backbone:
    return decode_backbone(entry.read("content").tobytes())


def _encode_keys(keys: np.ndarray) -> np.ndarray:
    return keys.view(np.uint8).reshape(len(keys), -1)


def _copy_rows(entry: CacheEntry, keys: np.ndarray, embeddings: np.ndarray, is_missing: np.ndarray) -> None:
    """Fill the missing rows of `embeddings` whose keys `entry` holds, and clear them in `is_missing`."""
    stored_keys = entry.read("keys").view("S32").ravel()
    order = np.argsort(stored_keys)
    sources = order[np.searchsorted(stored_keys, keys, sorter=order).clip(max=len(order) - 1)]
    rows = np.flatnonzero(is_missing & (stored_keys[sources] == keys))
    if len(rows):
        embeddings[rows] = entry.read("embeddings")[sources[rows]]
        is_missing[rows] = False
