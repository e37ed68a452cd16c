"""How a batch stores its crops, so that reading one fetches few bytes of any other."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mmr_dist.core.crops import Crop
from mmr_dist.core.results import Rect
from mmr_dist.store.cache import CacheEntry, RowChunkedArray

# Crops are concatenated into one array per size class, whose rows are read separately. A short row wastes
# fewer bytes around a crop, but each row costs Zarr a fixed time.
_ROW_BYTES = {"small_crops": 32 << 10, "large_crops": 128 << 10}
_MIN_LARGE_CROP_BYTES = 128 << 10
# A crop that fills this much of a row starts a new one. The padding compresses to almost nothing.
_MIN_ALIGNED_FRACTION = 0.25


@dataclass(frozen=True, slots=True)
class CropLocation:
    """The location of one crop in its batch."""

    offset: int  # bytes from the start of the array `array_name`
    shape: tuple[int, ...]
    region: Rect

    @property
    def array_name(self) -> str:
        return _get_array_name(self.shape)

    @property
    def rows(self) -> range:
        row_bytes = _ROW_BYTES[self.array_name]
        return range(self.offset // row_bytes, (self.offset + max(1, math.prod(self.shape)) - 1) // row_bytes + 1)


def pack_crops(crops: Sequence[Crop]) -> tuple[dict[str, np.ndarray], list[CropLocation]]:
    """Return a batch's pixel arrays and the location of each of `crops` in them."""
    locations, sizes = [], dict[str, int]()
    for crop in crops:
        name = _get_array_name(crop.pixels.shape)
        offset, row_bytes = sizes.get(name, 0), _ROW_BYTES[name]
        if crop.pixels.size >= _MIN_ALIGNED_FRACTION * row_bytes:
            offset += -offset % row_bytes
        locations.append(CropLocation(offset, crop.pixels.shape, crop.region))
        sizes[name] = offset + crop.pixels.size
    arrays = {
        name: np.zeros((size // _ROW_BYTES[name] + 1, _ROW_BYTES[name]), np.uint8) for name, size in sizes.items()
    }
    for crop, location in zip(crops, locations, strict=True):
        arrays[location.array_name].reshape(-1)[location.offset :][: crop.pixels.size] = crop.pixels.reshape(-1)
    return {name: array.view(RowChunkedArray) for name, array in arrays.items()}, locations


def read_crops(batch: CacheEntry, locations: Iterable[CropLocation]) -> dict[CropLocation, Crop]:
    crops, unique_locations = {}, set(locations)
    for name, row_bytes in _ROW_BYTES.items():
        if selected := [location for location in unique_locations if location.array_name == name]:
            rows = np.unique([row for location in selected for row in location.rows])
            content = _open_rows(batch, name)(rows).reshape(-1)
            for location in selected:
                start = np.searchsorted(rows, location.rows.start) * row_bytes + location.offset % row_bytes
                pixels = content[start : start + math.prod(location.shape)].reshape(location.shape)
                crops[location] = Crop(pixels, location.region)
    return crops


@functools.lru_cache(maxsize=2048)
def _open_rows(batch: CacheEntry, name: str) -> Callable[[np.ndarray], np.ndarray]:
    """A sample has few crops in each batch, so reopening it would triple the requests. Its key is never reused."""
    return batch.open_rows(name)


def _get_array_name(shape: tuple[int, ...]) -> str:
    return "large_crops" if math.prod(shape) >= _MIN_LARGE_CROP_BYTES else "small_crops"
