"""Lightweight references to ingested images, which tasks take as arguments."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from mmr_dist.core.crops import Crop
from mmr_dist.core.errors import DataChangedError, InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.results import Rect
from mmr_dist.data.dataset import Box, Sample
from mmr_dist.data.files import read_bytes
from mmr_dist.data.images import read_image
from mmr_dist.ingest.crop_cache import CropCache
from mmr_dist.ingest.crop_storage import CropLocation
from mmr_dist.store.cache import MAX_CONCURRENT_READS, CacheEntry

_crop_cache = CropCache()


class CropExtractor(Protocol):
    """Extracts the crops that ingestion stores for an image. A frozen dataclass, whose fields are in the cache key.

    Its output has a bounded size and depends only on that image.
    """

    def __call__(self, rgb: np.ndarray, boxes: tuple[Box, ...]) -> list[Crop]: ...


@dataclass(frozen=True, slots=True)
class ImageRef:
    """A reference to one extractor's crops of an image. It hashes by `key` only, not by file path or batch."""

    hash_tag = "Picture"  # feeds seeds and stored digests: do not change

    key: str  # hash of the content, the labels and the extractor
    content_hash: str = field(compare=False)  # hash of the file's bytes
    sample: Sample = field(compare=False)
    width: int = field(compare=False)  # of the original upright image
    height: int = field(compare=False)
    batch: CacheEntry = field(compare=False)
    crop_locations: tuple[CropLocation, ...] = field(compare=False)
    code_version: str = field(default="", compare=False)  # of the code that extracted the crops; enters cache keys

    @property
    def regions(self) -> list[Rect]:
        return [location.region for location in self.crop_locations]


@dataclass(frozen=True)
class TrainingSet:
    layout: str
    images: list[ImageRef]  # sorted by content hash, so that results are independent of file names and order
    groups: np.ndarray  # each image's group index, for cross-validation
    backgrounds: list[ImageRef]
    background_groups: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))


def load_stored_crops(images: Sequence[ImageRef]) -> list[list[Crop]]:
    """Return each image's crops, reading each batch once."""
    requested: dict[CacheEntry, set[CropLocation]] = defaultdict(set)
    for image in images:
        for location in image.crop_locations:
            requested[image.batch].add(location)
    with ThreadPoolExecutor(MAX_CONCURRENT_READS) as pool:
        crops = dict(zip(requested, pool.map(_crop_cache.read_crops, requested, requested.values()), strict=True))
    return [[crops[image.batch][location] for location in image.crop_locations] for image in images]


def read_original_image(image: ImageRef) -> np.ndarray:
    """Read the file at full resolution, if it still has the ingested content."""
    with suppress(InputError):
        if compute_digest(content := read_bytes(image.sample.uri)) == image.content_hash:
            return read_image(content)
    raise DataChangedError(f"{image.sample.uri} changed during training. Run the same command again.")


def group_by_storage_order(images: Sequence[ImageRef], max_size: int) -> list[np.ndarray]:
    """Split the indices of `images` into blocks of at most `max_size` that each span few batches.

    The blocks depend on file names, which must not affect a model: use this only for independent per-image work.
    """
    by_name = sorted(range(len(images)), key=lambda index: images[index].sample.name)
    return [np.sort(block) for block in np.array_split(by_name, -(-len(images) // max_size))]
