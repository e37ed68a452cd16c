"""The Zarr feature store: a cache of each task's arrays, keyed by a hash of the task's code and arguments.

<task name>/<key>.json               the commit marker, written last: the only proof that the task completed
<task name>/<key>/<attempt>/<array>  one Zarr array. Each attempt has its own directory, so no chunk has two writers.
"""

import functools
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import SuffixByteRequest
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, StorePath

from mmr_dist.core.errors import MmrError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.model import Arrays
from mmr_dist.core.storage import S3_OPTIONS, Directory
from mmr_dist.core.versions import find_code_dependencies, get_code_version

# Small chunks make reading a few rows cheap; a cap on their number keeps a large array to few requests.
_MIN_CHUNK_BYTES = 1 << 19
_MAX_CHUNK_COUNT = 32
_TASK_MODULE_PREFIXES = ("mmr_dist.", "mmr_dist.stages.")  # omitted from task names
_MAX_REBUILDS_PER_ENTRY = 3
MAX_CONCURRENT_READS = 8
# By default Zarr reads a missing chunk as zeros, and fetches up to 1 MiB between two requested chunks of a shard.
_READ_CONFIG: Any = {"read_missing_chunks": False, "sharding_coalesce_max_gap_bytes": 0}


class RowChunkedArray(np.ndarray):
    """Marks an array to be stored as one Zarr shard with a chunk per row, so that a read fetches only its rows."""


class CorruptEntryError(MmrError):
    """A cache entry was missing or corrupt. Its commit marker has been removed, so a rerun recomputes it."""


@dataclass(frozen=True)
class CacheEntry:
    """A reference to one task's arrays. Equality and hashes depend on `key` only, not on `directory`."""

    directory: Directory = field(compare=False)
    key: str

    def exists(self) -> bool:
        return self.directory.exists(self._marker_name)

    def write(self, arrays: Arrays) -> None:
        """Write and commit `arrays`. Idempotent and safe under concurrency: the first attempt to commit wins."""
        attempt = f"{self.key}/{uuid.uuid4().hex[:12]}"
        committed = False
        try:
            array_metadata = {
                name: _write_array(self.directory / attempt / name, array) for name, array in arrays.items()
            }
            marker = {"attempt": attempt, "arrays": array_metadata, "checksum": compute_digest(attempt, array_metadata)}
            committed = self.directory.create(self._marker_name, json.dumps(marker).encode())
        finally:
            if not committed and not self._is_committed_attempt(attempt):
                self.directory.remove(attempt)

    def remove(self) -> None:
        self.directory.remove(self._marker_name)
        self.directory.remove(self.key)

    def get_shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._read_marker()["arrays"][name]["shape"])

    def read(self, name: str) -> np.ndarray:
        return self._read_array(self._read_marker(), name, None)

    def read_rows(self, name: str, rows: slice | np.ndarray) -> np.ndarray:
        """Read `rows` of the first axis, fetching only the chunks that contain them."""
        return self._read_array(self._read_marker(), name, rows)

    def open_rows(self, name: str) -> Callable[[np.ndarray], np.ndarray]:
        """Return `read_rows` for `name`, which reads the commit marker and a remote shard's index only once."""
        return self._open_array(self._read_marker(), name)

    def read_all(self, *names: str) -> dict[str, np.ndarray]:
        """Read the arrays `names`, or by default all of them."""
        marker = self._read_marker()
        return {name: self._read_array(marker, name, None) for name in names or marker["arrays"]}

    @property
    def _marker_name(self) -> str:
        return f"{self.key}.json"

    def _is_committed_attempt(self, attempt: str) -> bool:
        try:
            return attempt.encode() in self.directory.read(self._marker_name)
        except OSError:
            return False

    def _read_marker(self) -> dict[str, Any]:
        try:
            marker = json.loads(self.directory.read(self._marker_name))
            if marker["checksum"] == compute_digest(marker["attempt"], marker["arrays"]):
                return marker
        except FileNotFoundError, ValueError, KeyError, TypeError:
            pass
        self.directory.remove(self._marker_name)
        raise self._create_corruption_error()

    def _read_array(self, marker: dict[str, Any], name: str, rows: slice | np.ndarray | None) -> np.ndarray:
        return self._open_array(marker, name)(rows)

    def _open_array(self, marker: dict[str, Any], name: str) -> Callable[[slice | np.ndarray | None], np.ndarray]:
        path = StorePath(_open_zarr_store(self.directory / marker["attempt"] / name))
        # The commit marker's copy of the metadata is checksummed; the array's own zarr.json is not.
        array = zarr.Array.from_dict(path, marker["arrays"][name]).with_config(_READ_CONFIG)
        return functools.partial(self._read_selection, marker["attempt"], array)

    def _read_selection(self, attempt: str, array: zarr.Array, rows: slice | np.ndarray | None) -> np.ndarray:
        try:
            return np.asarray(array[...] if rows is None else array.oindex[rows])
        except (FileNotFoundError, ValueError, RuntimeError) as error:  # missing chunk, CRC mismatch, Blosc error
            if self._is_committed_attempt(attempt):
                self.directory.remove(self._marker_name)
            self.directory.remove(attempt)
            raise self._create_corruption_error() from error

    def _create_corruption_error(self) -> CorruptEntryError:
        return CorruptEntryError(
            f"The cache entry {self.directory.get_uri(self.key)} is missing or corrupt. "
            "Check the disk or bucket, then run the same command again."
        )


@dataclass(frozen=True)
class FeatureStore:
    directory: Directory
    used_uris: set[str] = field(default_factory=set, compare=False)  # the entries that cleanup keeps

    def get_entry(self, task_name: str, *inputs: Any) -> CacheEntry:
        """Return the entry for `task_name` with `inputs`, and mark it as used.

        The key covers the source of the module in `task_name`, of the classes in `inputs`, and of their imports.
        """
        module_names = [prefix + task_name.rpartition(".")[0] for prefix in _TASK_MODULE_PREFIXES]
        code_version = get_code_version(*module_names, *find_code_dependencies(inputs))
        entry = CacheEntry(self.directory / task_name, compute_digest(task_name, code_version, inputs))
        self.mark_used([entry])
        return entry

    def mark_used(self, entries: Iterable[CacheEntry]) -> None:
        self.used_uris.update(entry.directory.get_uri(entry.key) for entry in entries)

    def list_entries(self, task_name: str) -> list[CacheEntry]:
        directory = self.directory / task_name
        return [
            CacheEntry(directory, name.removesuffix(".json"))
            for name in directory.list_names()
            if name.endswith(".json")
        ]


def read_entries(entries: Iterable[CacheEntry], *names: str) -> Iterator[dict[str, np.ndarray]]:
    """Yield `read_all(*names)` of each entry, in order. The reads overlap, which hides the storage's latency."""
    with ThreadPoolExecutor(MAX_CONCURRENT_READS) as pool:
        yield from pool.map(lambda entry: entry.read_all(*names), entries, buffersize=2 * MAX_CONCURRENT_READS)


def get_task_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__.removeprefix('mmr_dist.').removeprefix('stages.')}.{function.__name__}"


def retry_on_corruption[Result](operation: Callable[[], Result], repair: Callable[[], None] | None = None) -> Result:
    """After each CorruptEntryError, call `repair` and retry `operation`, for which valid entries are cache hits."""
    error_messages: list[str] = []
    while True:
        try:
            return operation()
        except CorruptEntryError as error:
            error_messages.append(str(error))
            if error_messages.count(str(error)) > _MAX_REBUILDS_PER_ENTRY:
                raise
        if repair:
            repair()


class _ShardIndexCachingStore(FsspecStore):
    """Keeps the index at the end of each shard that it reads. An attempt's files never change."""

    @functools.cached_property
    def _shard_indexes(self) -> dict[tuple[str, int], Any]:
        return {}

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if not isinstance(byte_range, SuffixByteRequest):
            return await super().get(key, prototype, byte_range)
        if (key, byte_range.suffix) not in self._shard_indexes:
            self._shard_indexes[key, byte_range.suffix] = await super().get(key, prototype, byte_range)
        return self._shard_indexes[key, byte_range.suffix]


def _open_zarr_store(directory: Directory) -> LocalStore | FsspecStore:
    if directory.is_local:
        return LocalStore(directory.url)
    return _ShardIndexCachingStore.from_url(directory.url, storage_options=S3_OPTIONS)


def _write_array(directory: Directory, values: np.ndarray) -> dict[str, Any]:
    shards = values.shape if isinstance(values, RowChunkedArray) else None
    values = np.asarray(values)
    chunks = tuple(max(1, length) for length in values.shape)
    if shards:
        chunks = (1, *chunks[1:])
    elif values.ndim and values.size:
        chunk_count = min(_MAX_CHUNK_COUNT, max(1, values.nbytes // _MIN_CHUNK_BYTES))
        chunks = (-(-len(values) // chunk_count), *chunks[1:])
    array = zarr.create_array(
        _open_zarr_store(directory),
        shape=values.shape,
        dtype=values.dtype,
        chunks=chunks,
        shards=shards,
        compressors=[BloscCodec(cname="lz4", clevel=1), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )
    if values.size:
        array[...] = values
    return json.loads(json.dumps(array.metadata.to_dict(), default=lambda option: option.value))
