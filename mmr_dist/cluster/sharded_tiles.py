"""A uint8 matrix in the store. It is computed by sample and read by feature, so it is kept as tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mmr_dist.store.cache import CacheEntry

TileGrid = Sequence[CacheEntry | Sequence[CacheEntry]]


@dataclass(frozen=True)
class MatrixTile:
    record: CacheEntry
    features: range
    samples: range


@dataclass(frozen=True)
class TiledMatrix:
    tiles: tuple[MatrixTile, ...]
    name: str  # of the (features, samples) array in each record
    shape: tuple[int, int]

    @classmethod
    def from_grid(cls, grid: TileGrid, name: str) -> Self:
        """`grid` has an entry for each block of samples: one record, or several that partition its features."""
        tiles, heights, samples = [], set(), range(0)
        for block in grid:
            records = [block] if isinstance(block, CacheEntry) else block
            shapes = [record.get_shape(name) for record in records]
            if len({width for _, width in shapes}) != 1:
                raise ValueError(f"The tiles of one block must hold the same samples, but have the shapes {shapes}.")
            features, samples = range(0), range(samples.stop, samples.stop + shapes[0][1])
            for record, (height, _) in zip(records, shapes, strict=True):
                features = range(features.stop, features.stop + height)
                tiles.append(MatrixTile(record, features, samples))
            heights.add(features.stop)
        if len(heights) != 1:
            raise ValueError(f"Every block of samples must have the same features, not {sorted(heights)} of them.")
        return cls(tuple(tiles), name, (heights.pop(), samples.stop))

    def read(self, features: range) -> np.ndarray:
        """Return the rows in `features`, for all samples."""
        binned = np.empty((len(features), self.shape[1]), np.uint8)
        for tile in self.tiles:
            low, high = max(features.start, tile.features.start), min(features.stop, tile.features.stop)
            if low < high and tile.samples:
                rows = tile.record.read_rows(self.name, slice(low - tile.features.start, high - tile.features.start))
                destination = binned[
                    low - features.start : high - features.start, tile.samples.start : tile.samples.stop
                ]
                np.copyto(destination, rows, casting="no")
        return binned
