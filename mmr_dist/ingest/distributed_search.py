"""A similarity index whose features are in the store, and whose searches and comparisons run on the workers."""

import functools
import uuid
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.cluster.workers import get_worker_info
from mmr_dist.core.model import Arrays
from mmr_dist.data.deduplication.search import find_nearest_neighbours
from mmr_dist.data.deduplication.similarity import NeighbourSearch, PairSimilarities, SimilarityIndex
from mmr_dist.ingest.batches import BatchRows
from mmr_dist.ingest.stored_images import StoredImages
from mmr_dist.store.cache import CacheEntry, read_entries

_MAX_IMAGES_PER_SHARD = 2048
_PAIRS_PER_TASK = (1024, 65_536)  # bounds; a pair takes about 0.1 ms
_COMPARISON_TASK_COUNT = 32


class _Shards(NamedTuple):
    entries: tuple[CacheEntry, ...]
    image_count: int


class DistributedSimilarityIndex(SimilarityIndex):
    """Gives the results of a local index. Each worker holds the features that `compare_pairs` reads, until `close`."""

    def __init__(self, run: TaskRunner, images: StoredImages) -> None:
        self._run = run
        by_batch = np.argsort(images.batch_indices, kind="stable")
        shard_indices = np.array_split(by_batch, -(-len(images) // _MAX_IMAGES_PER_SHARD))
        attempt = uuid.uuid4().hex  # shards are not reused, as the caller caches the groups
        tasks = [
            ([(rows, indices[members]) for rows, members in images[indices].group_by_batch()], attempt)
            for indices in shard_indices
        ]
        self._shards = _Shards(tuple(run.map("Describing thumbnails", extract_shard, tasks)), len(images))
        super().__init__(_read_features(self._shards, ["has_object"]))

    def compare_pairs(self, pairs: np.ndarray) -> PairSimilarities:
        size = int(np.clip(-(-len(pairs) // _COMPARISON_TASK_COUNT), *_PAIRS_PER_TASK))
        tasks = [
            (self._shards, self.compared_features, pairs[start : start + size]) for start in range(0, len(pairs), size)
        ]
        return PairSimilarities.concatenate(self._run.map_uncached("Comparing similar images", compare_pairs, tasks))

    def close(self) -> None:
        run, workers = self._run, get_worker_info(self._run.client)
        list(run.iter_completed([run.submit("release", _release_index, preferred_worker=each) for each in workers]))
        for shard in self._shards.entries:
            shard.remove()

    def _run_searches(self, searches: Sequence[NeighbourSearch], groups: np.ndarray) -> list[np.ndarray]:
        tasks = [(self._shards, search, groups) for search in searches]
        return self._run.map_uncached("Searching for similar images", search_neighbours, tasks)


def extract_shard(selections: Sequence[tuple[BatchRows, np.ndarray]], _attempt: str) -> Arrays:
    """Task: return the features of the selected rows, and the `indices` that they have in the whole index."""
    stored = read_entries((selection.batch for selection, _ in selections), "thumbnails")
    thumbnails = np.concatenate(
        [arrays["thumbnails"][selection.rows] for (selection, _), arrays in zip(selections, stored, strict=True)]
    )
    indices = np.concatenate([indices for _, indices in selections])
    return SimilarityIndex.from_thumbnails(thumbnails, len(indices)).features | {"indices": indices}


def search_neighbours(shards: _Shards, search: NeighbourSearch, groups: np.ndarray) -> np.ndarray:
    descriptors = _read_features(shards, [search.feature])[search.feature]
    return find_nearest_neighbours(descriptors, search.queries, search.references, groups)


def compare_pairs(shards: _Shards, features: tuple[str, ...], pairs: np.ndarray) -> PairSimilarities:
    return _load_index(shards, features).compare_pairs(pairs)


@functools.lru_cache(maxsize=1)
def _load_index(shards: _Shards, features: tuple[str, ...]) -> SimilarityIndex:
    return SimilarityIndex(_read_features(shards, features))


def _release_index() -> None:
    _load_index.cache_clear()


def _read_features(shards: _Shards, names: Iterable[str]) -> dict[str, np.ndarray]:
    features: dict[str, np.ndarray] = {}
    for arrays in read_entries(shards.entries, "indices", *names):
        indices = arrays.pop("indices")
        for name, values in arrays.items():
            if name not in features:
                features[name] = np.zeros((shards.image_count, *values.shape[1:]), values.dtype)
            features[name][indices] = values
    return features
