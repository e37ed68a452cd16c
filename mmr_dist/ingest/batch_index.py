"""The index of a store's batches, as arrays. A consolidated copy spares the next run a read of every batch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from mmr_dist.ingest.batches import CROP_DTYPE, FILE_DTYPE, decode_file_records, ingest_batch
from mmr_dist.store.cache import MAX_CONCURRENT_READS, CacheEntry, CorruptEntryError, FeatureStore, get_task_name

INDEX_TASK_NAME = "ingest.batch_index.consolidated"


@dataclass(frozen=True)
class BatchIndex:
    batch: CacheEntry
    files: np.ndarray  # FILE_DTYPE
    crops: np.ndarray  # CROP_DTYPE
    # By file key. They are not consolidated, as every run reads an unreadable file again.
    error_messages: dict[str, str] = field(default_factory=dict)

    @property
    def is_readable(self) -> np.ndarray:
        return self.files["content_hash"] != b""


def read_batch_index(batch: CacheEntry) -> BatchIndex:
    arrays = batch.read_all("files", "crops")
    records = decode_file_records(arrays["files"])
    files = np.array([(file.key, file.content_hash, file.width, file.height) for file in records], FILE_DTYPE)
    error_messages = {file.key: file.error_message for file in records if file.error_message}
    return BatchIndex(batch, files, arrays["crops"], error_messages)


def read_batch_indexes(store: FeatureStore) -> list[BatchIndex]:
    """Return the index of every valid batch in `store`."""
    batches = store.list_entries(get_task_name(ingest_batch))
    # A separate FeatureStore does not mark the entry as used.
    consolidated = FeatureStore(store.directory).get_entry(INDEX_TASK_NAME, batches)
    if consolidated.exists():
        with suppress(CorruptEntryError):
            arrays = consolidated.read_all()
            file_ends, crop_ends = arrays["counts"].cumsum(axis=0)[:-1].T
            files = np.split(arrays["files"].view(FILE_DTYPE), file_ends)
            crops = np.split(arrays["crops"].view(CROP_DTYPE), crop_ends)
            return list(map(BatchIndex, batches, files, crops, strict=True))
    with ThreadPoolExecutor(MAX_CONCURRENT_READS) as pool:
        return list(filter(None, pool.map(_read_index_if_valid, batches)))


def consolidate_batch_indexes(store: FeatureStore, indexes: Sequence[BatchIndex]) -> None:
    """Store `indexes` as one entry, which `read_batch_indexes` finds while `store` has exactly their batches."""
    indexes = sorted(indexes, key=attrgetter("batch.key"))
    consolidated = store.get_entry(INDEX_TASK_NAME, [index.batch for index in indexes])
    if not consolidated.exists():
        consolidated.write(
            {
                "counts": np.array([(len(index.files), len(index.crops)) for index in indexes]),
                "files": np.concatenate([index.files for index in indexes]).view(np.uint8),
                "crops": np.concatenate([index.crops for index in indexes]).view(np.uint8),
            }
        )


def _read_index_if_valid(batch: CacheEntry) -> BatchIndex | None:
    try:
        return read_batch_index(batch)
    except CorruptEntryError:
        return None
