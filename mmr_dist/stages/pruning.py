"""Removes old versions and cache entries. Each model name has its own store, so leases never block other names."""

import posixpath
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from mmr_dist.bundle.registry import Registry, check_name
from mmr_dist.core.storage import Directory
from mmr_dist.data import files
from mmr_dist.ingest.batch_index import INDEX_TASK_NAME
from mmr_dist.ingest.batches import IMAGES_DIRECTORY, decode_file_records, ingest_batch, is_current_batch_store
from mmr_dist.store import leases
from mmr_dist.store.cache import CorruptEntryError, FeatureStore, get_task_name

_STORES_DIRECTORY = "stores"


@dataclass(frozen=True)
class PruneResult:
    name: str
    versions: list[int]
    freed_bytes: int
    store_in_use: bool  # a run holds a lease, so nothing was removed
    versioned_bucket: bool = False  # the bucket retains deleted objects, so no space is freed


def get_store_directory(home: Directory, name: str) -> Directory:
    return home / _STORES_DIRECTORY / check_name(name)


def list_prunable_names(registry: Registry) -> list[str]:
    stores = registry.home / _STORES_DIRECTORY
    return sorted(
        {*registry.list_names(), *(name for name in stores.list_names() if (stores / name).exists(leases.STORE_MARKER))}
    )


def prune_model(
    registry: Registry, name: str, keep: int, *, dry_run: bool = False, keep_cache: bool = False
) -> PruneResult:
    """Remove old versions of `name` and, unless `keep_cache`, all cache entries except the reusable image batches."""
    store = get_store_directory(registry.home, name)
    lease = nullcontext(not leases.is_lease_held(store, "run")) if dry_run else leases.hold_prune_lease(store)
    with lease as is_unused:
        return _prune_model(registry, name, keep, store, is_unused, dry_run=dry_run, keep_cache=keep_cache)


def _prune_model(
    registry: Registry, name: str, keep: int, store: Directory, is_unused: bool, *, dry_run: bool, keep_cache: bool
) -> PruneResult:
    # A run may be about to test or promote any version, so its lease also protects the versions.
    if not is_unused:
        return PruneResult(name, [], 0, store_in_use=True)
    sizes = {
        version: Directory.from_location(registry.get_uri(name, version)).compute_size()
        for version in registry.list_removable_versions(name, keep)
    }
    versions = list(sizes) if dry_run else registry.remove(name, sizes, why=f"pruned to the newest {keep}")
    freed_bytes = sum(sizes[version] for version in versions)
    reports = registry.home / "reports" / name  # `mmr evaluate` writes them, and they hold photos
    for report in reports.list_names():
        if report.startswith(tuple(f"{name}-{version}-" for version in versions)):
            freed_bytes += len(reports.read(report))
            if not dry_run:
                reports.remove(report)
    for directory in [] if keep_cache else _find_stale_directories(store):
        freed_bytes += directory.compute_size()
        if not dry_run:
            # The commit marker is removed first, so that an interruption leaves no partial entry marked as complete.
            parent, _, last = directory.url.rpartition("/")
            Directory.from_location(parent).remove(f"{last}.json")
            directory.remove()
    is_versioned = store.retains_deleted_files()
    return PruneResult(name, versions, 0 if is_versioned else freed_bytes, False, is_versioned)


def _find_stale_directories(store: Directory) -> list[Directory]:
    """Entries computed from a whole dataset may contain data of any image, and a changed dataset never reuses them."""
    if not store.exists(leases.STORE_MARKER):
        return []
    stale = [
        store / task_name
        for task_name in store.list_names()
        if task_name not in (IMAGES_DIRECTORY, leases.LEASES_DIRECTORY, leases.STORE_MARKER)
    ]
    for batches in (store / IMAGES_DIRECTORY / name for name in (store / IMAGES_DIRECTORY).list_names()):
        stale += _find_stale_batches(batches) if is_current_batch_store(batches) else [batches]
    return stale


def _find_stale_batches(directory: Directory) -> list[Directory]:
    """Return the batches that are uncommitted, or contain an image that has since been deleted or changed."""
    task_name, records = get_task_name(ingest_batch), {}
    for batch in FeatureStore(directory).list_entries(task_name):
        with suppress(CorruptEntryError):
            records[batch.key] = [file for file in decode_file_records(batch.read("files")) if not file.error_message]
    file_versions = _get_file_versions(file.uri for batch_files in records.values() for file in batch_files)
    valid_keys = {
        key
        for key, batch_files in records.items()
        if batch_files and all(file_versions.get(file.uri) == file.file_version for file in batch_files)
    }
    stale_keys = {name.removesuffix(".json") for name in (directory / task_name).list_names()} - valid_keys
    return [directory / task_name / key for key in stale_keys] + [directory / INDEX_TASK_NAME] * bool(stale_keys)


def _get_file_versions(uris: Iterable[str]) -> dict[str, str]:
    uris = set(uris)
    # On S3, listing a directory is far cheaper than one request per file.
    directories = {posixpath.dirname(uri) for uri in uris if files.is_remote(uri)}
    file_infos = [file for directory in directories for file in files.list_files(directory)]
    file_infos += filter(None, (files.stat_file(uri) for uri in uris if not files.is_remote(uri)))
    return {file.uri: file.version for file in file_infos}
