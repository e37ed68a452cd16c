"""Each process's LRU cache of crops. Successive stages read the same ones, at about three S3 requests each."""

import threading
from collections import OrderedDict
from collections.abc import Collection

from mmr_dist.core.crops import Crop
from mmr_dist.ingest.crop_storage import CropLocation, read_crops
from mmr_dist.store.cache import CacheEntry

_MAX_BYTES = 256 << 20
_ENTRY_OVERHEAD_BYTES = 1024


class CropCache:
    """A batch is immutable and its key is never reused, so a cached crop cannot be stale."""

    def __init__(self, max_bytes: int = _MAX_BYTES) -> None:
        self._crops: OrderedDict[tuple[str, CropLocation], Crop] = OrderedDict()
        self._free_bytes, self._lock = max_bytes, threading.Lock()

    def read_crops(self, batch: CacheEntry, locations: Collection[CropLocation]) -> dict[CropLocation, Crop]:
        """Like `crop_storage.read_crops`. The caller may modify the pixels."""
        with self._lock:
            cached = {each: crop for each in locations if (crop := self._crops.get((batch.key, each)))}
        crops = cached | read_crops(batch, (location for location in locations if location not in cached))
        with self._lock:
            for location, crop in crops.items():
                self._insert_crop((batch.key, location), crop)
        return {location: Crop(crop.pixels.copy(), crop.region) for location, crop in crops.items()}

    def _insert_crop(self, key: tuple[str, CropLocation], crop: Crop) -> None:
        if key not in self._crops:
            self._crops[key] = Crop(crop.pixels.copy(), crop.region)  # a view would keep all the rows that were read
            self._free_bytes -= crop.pixels.nbytes + _ENTRY_OVERHEAD_BYTES
        self._crops.move_to_end(key)
        while self._free_bytes < 0:
            self._free_bytes += self._crops.popitem(last=False)[1].pixels.nbytes + _ENTRY_OVERHEAD_BYTES
