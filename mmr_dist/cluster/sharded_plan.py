"""Assign feature ranges to workers, using only as many shards as speed or memory justifies."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from mmr_dist.boosting.sample_cache import MAX_CACHED_FRACTION
from mmr_dist.boosting.settings import BoostSettings

# With fewer matrix values than this to search per tree level, communication costs a shard more than computation.
MIN_VALUES_PER_SHARD = 200_000_000
_SUBSAMPLED_READ_COST = 8  # relative to a sequential read, because subsampled columns are scattered in memory
_BYTES_PER_SAMPLE = 100  # scores, weights and their working copies
# Dask starts to spill at 60% of a worker's limit, which makes rounds many times slower.
USABLE_MEMORY_FRACTION = 0.5


@dataclass(frozen=True)
class ShardPlacement:
    features: range
    worker: str | None  # a preference: the shard is placed elsewhere if this worker is unavailable


def estimate_matrix_bytes(features: int, samples: int) -> int:
    return int((features * (1 + MAX_CACHED_FRACTION) + _BYTES_PER_SAMPLE) * samples)


def plan_shards(
    shape: tuple[int, int], settings: BoostSettings, workers: Mapping[str, Mapping[str, Any]], shards: int | None = None
) -> list[ShardPlacement]:
    """Partition a (features, samples) matrix over `workers` (scheduler info), in proportion to their memory.

    `shards` is the requested shard count. It is increased if the matrix would not fit in memory.
    """
    features, samples = shape
    required_bytes = estimate_matrix_bytes(features, samples) / USABLE_MEMORY_FRACTION
    limits = {address: worker["memory_limit"] or required_bytes for address, worker in workers.items()}  # 0 is no limit
    by_memory = sorted(limits, key=lambda address: (-limits[address], address))
    memory = np.array([limits[address] for address in by_memory])
    insufficient_count = int(np.sum(np.cumsum(memory) < required_bytes))
    threads = sum(worker["nthreads"] for worker in workers.values())
    searched = min(samples, _SUBSAMPLED_READ_COST * settings.search_samples or samples)
    efficient_count = min(threads, int(features * settings.feature_fraction * searched / MIN_VALUES_PER_SHARD))
    count = min(max(shards or efficient_count, min(insufficient_count + 1, len(workers)), 1), features)

    assigned_workers: list[str | None] = [None] * count
    sizes = np.ones(count)
    if workers:
        worker_indices = np.arange(count) % len(workers)
        assigned_workers = [by_memory[worker_index] for worker_index in worker_indices]
        sizes = memory[worker_indices] / np.bincount(worker_indices)[worker_indices]
    edges = [0, *np.rint(features * np.cumsum(sizes) / sizes.sum()).astype(int).tolist()]
    return [
        ShardPlacement(range(low, high), assigned_worker)
        for (low, high), assigned_worker in zip(pairwise(edges), assigned_workers, strict=True)
        if high > low
    ]


def find_single_shard_workers(
    shape: tuple[int, int], settings: BoostSettings, workers: Mapping[str, Mapping[str, Any]], shards: int | None = None
) -> list[str]:
    """Return the workers with memory for two such matrices, or an empty list if the matrix should be sharded."""
    if len(plan_shards(shape, settings, workers, shards)) > 1:
        return []
    required_bytes = 2 * estimate_matrix_bytes(*shape) / USABLE_MEMORY_FRACTION
    return sorted(
        address for address, worker in workers.items() if (worker["memory_limit"] or required_bytes) >= required_bytes
    )
