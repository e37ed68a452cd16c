"""Ensures that the store has a batch with each sample's image, and reads only the files that it lacks."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mmr_dist.cluster import runner
from mmr_dist.data.dataset import Sample
from mmr_dist.data.deduplication.spool import ThumbnailSpool
from mmr_dist.ingest.batch_index import BatchIndex, consolidate_batch_indexes, read_batch_index, read_batch_indexes
from mmr_dist.ingest.batches import BatchRows, FileRequest, decode_crop_locations, ingest_batch
from mmr_dist.ingest.crop_storage import CropLocation
from mmr_dist.ingest.image_refs import CropExtractor
from mmr_dist.store.cache import CacheEntry, get_task_name, read_entries

# A batch is held in memory while it is built, and is the work that a crash can lose.
_MAX_BATCH_BYTES = 8 << 20
_MAX_BATCH_FILES = 1000
_MIN_BATCH_FILES = 64


@dataclass(frozen=True)
class StoredImages:
    """The locations of some images in their batches. The arrays have one element per image."""

    indexes: Sequence[BatchIndex]
    batch_indices: np.ndarray  # in `indexes`
    rows: np.ndarray  # in the batch
    files: np.ndarray  # FILE_DTYPE

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, images: slice | np.ndarray) -> StoredImages:
        return StoredImages(self.indexes, self.batch_indices[images], self.rows[images], self.files[images])

    def group_by_batch(self) -> list[tuple[BatchRows, np.ndarray]]:
        """Return the rows that the images have in each batch, with the indices of those images."""
        order = np.argsort(self.batch_indices, kind="stable")
        batch_indices, starts = np.unique(self.batch_indices[order], return_index=True)
        return [
            (BatchRows(self.indexes[batch_index].batch, self.rows[images]), images)
            for batch_index, images in zip(batch_indices, np.split(order, starts)[1:], strict=True)
        ]

    def list_crop_locations(self, extractor_index: int) -> list[tuple[CacheEntry, tuple[CropLocation, ...]]]:
        """Return each image's batch, and the locations of one extractor's crops in it."""
        locations = {
            batch_index: decode_crop_locations(index.crops, extractor_index, len(index.files))
            for batch_index in np.unique(self.batch_indices).tolist()
            for index in [self.indexes[batch_index]]
        }
        return [
            (self.indexes[batch_index].batch, locations[batch_index][row])
            for batch_index, row in zip(self.batch_indices.tolist(), self.rows.tolist(), strict=True)
        ]

    def get_error_message(self, image: int) -> str:
        return self.indexes[self.batch_indices[image]].error_messages[self.files["key"][image].decode()]


@dataclass(frozen=True, eq=False)
class StoredThumbnails(Sequence[np.ndarray]):
    """The thumbnails of `images`, which the first access copies from the batches to a temporary file."""

    images: StoredImages

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> Any:
        return self.spool[index]

    @cached_property
    def spool(self) -> ThumbnailSpool:
        spool, selections = ThumbnailSpool(), self.images.group_by_batch()
        stored = read_entries((selection.batch for selection, _ in selections), "thumbnails")
        for (selection, images), arrays in zip(selections, stored, strict=True):
            for image, row in zip(images.tolist(), selection.rows.tolist(), strict=True):
                spool.write(image, arrays["thumbnails"][row])
        return spool


def store_images(
    run: runner.TaskRunner, samples: Sequence[Sample], extractors: tuple[CropExtractor, ...]
) -> tuple[StoredImages, int]:
    """Return each sample's location, in a batch that holds no other image, and the number of files that were read."""
    sample_keys = np.fromiter((FileRequest.from_sample(sample).compute_key() for sample in samples), "S32")
    keys, first_samples, key_indices = np.unique(sample_keys, return_index=True, return_inverse=True)
    indexes, compactions, is_stored = _select_stored_batches(read_batch_indexes(run.store), keys)
    new_samples = [samples[index] for index in np.sort(first_samples[~is_stored]).tolist()]
    new_batches = list(_split_into_batches(new_samples, run.worker_count)) if new_samples else []
    for title, sources in (
        ("Dropping removed images from the store", compactions),
        (f"Reading {len(new_samples):,} images", new_batches),
    ):
        tasks = [(_create_batch_entry(run), source, extractors) for source in sources]
        if tasks:
            indexes += run.map_uncached(title, write_batch, tasks)
    run.store.mark_used(index.batch for index in indexes)
    consolidate_batch_indexes(run.store, indexes)
    return _locate_files(indexes, keys)[key_indices], len(new_samples)


def write_batch(
    entry: CacheEntry, source: Sequence[FileRequest] | BatchRows, extractors: Sequence[CropExtractor]
) -> BatchIndex:
    """The worker task. It reads the index back, as an earlier attempt may have committed the batch."""
    runner.compute_entry(entry, ingest_batch, (source, extractors))
    return read_batch_index(entry)


def _create_batch_entry(run: runner.TaskRunner) -> CacheEntry:
    """A batch is found through its index, so its key is arbitrary."""
    return CacheEntry(run.store.directory / get_task_name(ingest_batch), uuid.uuid4().hex)


def _select_stored_batches(
    indexes: Sequence[BatchIndex], keys: np.ndarray
) -> tuple[list[BatchIndex], list[BatchRows], np.ndarray]:
    """Return the batches to keep, the rows to copy out of those with other images, and which of `keys` they have.

    `keys` is sorted. An unreadable file is not stored, as it may have been absent only briefly.
    """
    candidates = []
    for index in indexes:
        positions = np.searchsorted(keys, index.files["key"]).clip(max=len(keys) - 1)
        is_required = index.is_readable & (keys[positions] == index.files["key"])
        candidates.append((bool((index.is_readable & ~is_required).any()), index, positions, is_required))
    kept, compactions, is_stored = [], [], np.zeros(len(keys), bool)
    for has_stale_images, index, positions, is_required in sorted(candidates, key=lambda candidate: candidate[0]):
        rows = np.flatnonzero(is_required & ~is_stored[positions])
        is_stored[positions[rows]] = True
        if len(rows) and has_stale_images:
            compactions.append(BatchRows(index.batch, rows))
        elif len(rows):
            kept.append(index)
    return kept, compactions, is_stored


def _split_into_batches(samples: Sequence[Sample], worker_count: int) -> Iterator[list[FileRequest]]:
    """Batches may depend on the worker count, as nothing downstream is keyed by them."""
    max_files = min(_MAX_BATCH_FILES, max(_MIN_BATCH_FILES // 2, -(-len(samples) // (4 * worker_count))))
    batch: list[FileRequest] = []
    size = 0
    for sample in samples:
        if len(batch) == max_files or (size >= _MAX_BATCH_BYTES and len(batch) >= _MIN_BATCH_FILES):
            yield batch
            batch, size = [], 0
        batch.append(FileRequest.from_sample(sample))
        size += sample.size
    yield batch


def _locate_files(indexes: Sequence[BatchIndex], keys: np.ndarray) -> StoredImages:
    """Return a location for each of `keys`: a readable copy if there is one, else the one in the last batch."""
    files = np.concatenate([index.files for index in indexes])
    counts = [len(index.files) for index in indexes]
    images = StoredImages(
        indexes, np.repeat(np.arange(len(counts)), counts), np.concatenate(list(map(np.arange, counts))), files
    )
    order = np.lexsort((files["content_hash"] != b"", files["key"]))
    return images[order[np.searchsorted(files["key"][order], keys, side="right") - 1]]
