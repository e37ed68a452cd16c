"""Compares image pairs by their thumbnails to detect near-duplicates and similar views."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from mmr_dist.data.deduplication.alignment import align_pairs
from mmr_dist.data.deduplication.search import DESCRIPTORS, extract_features, find_nearest_neighbours
from mmr_dist.data.deduplication.thumbnails import OBJECT, SCENE, THUMBNAIL_SIZE

_MIN_DUPLICATE_CORRELATION = 0.985
_MAX_DUPLICATE_PATCH_ERROR = 0.2
_MAX_REENCODED_PATCH_ERROR = 0.02  # only re-encoded or rescaled
_TILE_SIZE = 8
_MIN_STATIC_TILES = 3  # of 16
_MIN_STATIC_CORRELATION = 0.95
_PAIR_BATCH_SIZE = 8192
_IMAGE_BATCH_SIZE = 512


class PairSimilarities(NamedTuple):
    """Arrays with one value per pair."""

    is_duplicate: np.ndarray  # the same image: shifted, rescaled, mirrored, recompressed or brightness-adjusted
    scene_correlation: np.ndarray  # of the whole images
    object_correlation: np.ndarray  # of the largest boxes; 0 if not computed
    has_static_background: np.ndarray  # the unaligned backgrounds match, which indicates a fixed camera

    @classmethod
    def concatenate(cls, blocks: Sequence[PairSimilarities]) -> PairSimilarities:
        empty = (np.zeros(0, dtype) for dtype in (bool, np.float32, np.float32, bool))
        return cls(*map(np.concatenate, zip(empty, *blocks, strict=True)))


class NeighbourSearch(NamedTuple):
    feature: str
    queries: np.ndarray
    references: np.ndarray


class SimilarityIndex:
    def __init__(self, features: dict[str, np.ndarray]) -> None:
        """`features` has `has_object`, and `scene.NAME` and `object.NAME` for each array of `extract_features`."""
        self.features, self.has_object = features, features["has_object"]
        self._views = ("scene", "object") if self.has_object.any() else ("scene",)

    @staticmethod
    def from_thumbnails(thumbnails: Iterable[np.ndarray], count: int) -> SimilarityIndex:
        """Index `count` results of `create_thumbnails` in batches, without holding a copy of them."""
        template = extract_features(np.zeros((1, THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8))
        features = {"has_object": np.zeros(count, bool)} | {
            f"{view}.{name}": np.zeros((count, *array.shape[1:]), array.dtype)
            for view in ("scene", "object")
            for name, array in template.items()
        }
        for number, batch in enumerate(map(np.array, batched(thumbnails, _IMAGE_BATCH_SIZE, strict=False))):
            rows = slice(number * _IMAGE_BATCH_SIZE, (number + 1) * _IMAGE_BATCH_SIZE)
            features["has_object"][rows] = has_object = batch[:, OBJECT].any(axis=(1, 2))
            for view, plane in (("scene", SCENE), ("object", OBJECT))[: 1 + has_object.any()]:
                for name, values in extract_features(batch[:, plane]).items():
                    features[f"{view}.{name}"][rows] = values
        return SimilarityIndex(features)

    @property
    def compared_features(self) -> tuple[str, ...]:
        """The names of the features that `compare_pairs` reads."""
        return "has_object", *(f"{view}.{name}" for view in self._views for name in ("coarse", "fine"))

    def find_candidate_pairs(self, queries: np.ndarray, references: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return sorted (pairs, 2) indices, lower first, of possibly similar images from different groups."""
        has_object, count = self.has_object, len(self.has_object)
        images = {
            "scene": (queries, references),
            "object": (queries[has_object[queries]], references[has_object[references]]),
        }
        searches = [NeighbourSearch(f"{view}.{name}", *images[view]) for view in self._views for name in DESCRIPTORS]
        codes = [pairs.min(axis=1) * count + pairs.max(axis=1) for pairs in self._run_searches(searches, groups)]
        return np.stack(np.divmod(np.unique(np.concatenate(codes)), count), axis=1)

    def compare_pairs(self, pairs: np.ndarray) -> PairSimilarities:
        scene_correlation, patch_error = self._align_pairs("scene", pairs).T
        is_duplicate = (scene_correlation >= _MIN_DUPLICATE_CORRELATION) & (patch_error <= _MAX_DUPLICATE_PATCH_ERROR)
        is_static, object_correlation = np.zeros(len(pairs), bool), np.zeros(len(pairs), np.float32)
        if "object" in self._views:
            has_object = self.has_object[pairs]
            is_static = _detect_static_background(self.features["scene.fine"], pairs) & has_object.any(axis=1)
            needs_comparison = (is_static | is_duplicate) & has_object.all(axis=1)
            object_correlation[needs_comparison] = self._align_pairs("object", pairs[needs_comparison])[:, 0]
            is_duplicate &= (
                ~has_object.any(axis=1)
                | (object_correlation >= _MIN_DUPLICATE_CORRELATION)
                | (patch_error <= _MAX_REENCODED_PATCH_ERROR)
            )
        return PairSimilarities(is_duplicate, scene_correlation, object_correlation, is_static)

    def _align_pairs(self, view: str, pairs: np.ndarray) -> np.ndarray:
        return align_pairs(self.features[f"{view}.coarse"], self.features[f"{view}.fine"], pairs)

    def _run_searches(self, searches: Sequence[NeighbourSearch], groups: np.ndarray) -> list[np.ndarray]:
        return [
            find_nearest_neighbours(self.features[feature], queries, references, groups)
            for feature, queries, references in searches
        ]


def _detect_static_background(thumbnails: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return whether each pair has enough tiles that correlate without alignment."""
    is_static = np.zeros(len(pairs), bool)
    grid_size = THUMBNAIL_SIZE // _TILE_SIZE
    for start in range(0, len(pairs), _PAIR_BATCH_SIZE):
        tiles = thumbnails[pairs[start : start + _PAIR_BATCH_SIZE]].reshape(
            -1, 2, grid_size, _TILE_SIZE, grid_size, _TILE_SIZE
        )
        tiles = tiles.swapaxes(3, 4).reshape(-1, 2, grid_size**2, _TILE_SIZE**2).astype(np.float32)
        tiles -= tiles.mean(axis=3, keepdims=True)
        energies = np.einsum("pitk,pitk->pit", tiles, tiles) + _TILE_SIZE**2
        correlations = np.einsum("ptk,ptk->pt", tiles[:, 0], tiles[:, 1]) / np.sqrt(energies.prod(axis=1))
        is_static[start : start + _PAIR_BATCH_SIZE] = (correlations > _MIN_STATIC_CORRELATION).sum(
            axis=1
        ) >= _MIN_STATIC_TILES
    return is_static
