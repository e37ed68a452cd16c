"""Filter responses of stored windows, computed on the workers: the binned filter pool, tiles and decision scores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmr_dist.boosting.binning import Binning
from mmr_dist.boosting.trees import Trees
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.model import Arrays
from mmr_dist.detector.filter_pool import sample_filters
from mmr_dist.detector.filters import Filters, compute_window_responses
from mmr_dist.detector.window import Window
from mmr_dist.stages.detector.windows import WindowSelection, read_windows
from mmr_dist.store.cache import CacheEntry

_BINNING_BATCH_SIZE = 8192
# Windows per batch, sized so that their integral images fit the CPU cache.
_WINDOW_BATCH_SIZE = 128


def build_filter_pool(window: Window, shapes: str, count: int, sample: Sequence[WindowSelection], seed: int) -> Arrays:
    filters, windows = sample_filters(window, shapes, count, create_rng(seed, "filters")), read_windows(sample)
    binnings = [
        Binning.fit(compute_window_responses(windows, filters[start : start + _BINNING_BATCH_SIZE]))
        for start in range(0, len(filters), _BINNING_BATCH_SIZE)
    ]
    steps, offsets = np.hstack([(binning.steps, binning.offsets) for binning in binnings])
    return {**vars(filters), "steps": steps, "offsets": offsets}


def read_filter_pool(pool: CacheEntry) -> tuple[Filters, Binning]:
    arrays = pool.read_all()
    return Filters(arrays["boxes"], arrays["weights"], arrays["variance"]), Binning(arrays["steps"], arrays["offsets"])


def compute_response_tile(block: Sequence[WindowSelection], pool: CacheEntry, count: int) -> Arrays:
    """Return the (count, windows) uint8 responses of the pool's first `count` filters."""
    return {"binned": _compute_binned_responses(block, pool, np.arange(count))}


def score_windows(block: Sequence[WindowSelection], pool: CacheEntry, trees: Trees) -> Arrays:
    """Return each window's decision score under `trees`, evaluating only the filters that they use."""
    filter_indices, features = np.unique(trees.features, return_inverse=True)
    return {"scores": replace(trees, features=features).score(_compute_binned_responses(block, pool, filter_indices))}


def _compute_binned_responses(
    block: Sequence[WindowSelection], pool: CacheEntry, filter_indices: np.ndarray
) -> np.ndarray:
    filters, binning = read_filter_pool(pool)
    filters, binning, windows = filters[filter_indices], binning[filter_indices], read_windows(block)
    binned = np.empty((len(filters), len(windows)), np.uint8)
    for start in range(0, len(windows), _WINDOW_BATCH_SIZE):
        batch = slice(start, start + _WINDOW_BATCH_SIZE)
        binned[:, batch] = binning.apply(compute_window_responses(windows[batch], filters))
    return binned
