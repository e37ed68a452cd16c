"""Removes the cache entries that a run did not use, which may hold pixels or features of deleted images."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np

from mmr_dist.store import leases
from mmr_dist.store.cache import CorruptEntryError, FeatureStore

_USAGE_TASK_NAME = "usage"
_MAX_CONCURRENT_REMOVALS = 8


def save_usage(store: FeatureStore, run_key: str, exclude: str) -> None:
    """Record the entries used so far, outside the subdirectory `exclude`, for runs that skip the fit of `run_key`."""
    entry = store.get_entry(_USAGE_TASK_NAME, run_key)
    paths = sorted(path for path in _get_used_paths(store) if not path.startswith(f"{exclude}/"))
    entry.remove()
    entry.write({"paths": np.frombuffer(json.dumps(paths).encode(), np.uint8)})


def restore_usage(store: FeatureStore, run_key: str) -> None:
    """Mark as used the entries that `save_usage` recorded for `run_key`."""
    with suppress(CorruptEntryError):
        paths = json.loads(store.get_entry(_USAGE_TASK_NAME, run_key).read("paths").tobytes())
        store.used_uris.update(map(store.directory.get_uri, paths))


def remove_unused_entries(store: FeatureStore) -> None:
    """Remove every entry that was not used through `store`, unless another run holds a lease on its directory."""
    root, used_paths = store.directory, _get_used_paths(store) | {leases.LEASES_DIRECTORY}
    parents = {str(parent) for path in used_paths for parent in PurePosixPath(path).parents}

    def clean_directory(parent: str) -> None:
        directory, prefix = (root, "") if parent == "." else (root / parent, f"{parent}/")
        names = {name for name in directory.list_names() if prefix + name not in parents}
        unused = {name for name in names if prefix + name.removesuffix(".json") not in used_paths}
        # Commit markers go first, so that an interruption leaves no partial entry marked as complete.
        markers = {name for name in unused if name.endswith(".json")}
        directory.remove_children(markers)
        directory.remove_children(unused - markers)

    with leases.hold_prune_lease(root) as is_idle, ThreadPoolExecutor(_MAX_CONCURRENT_REMOVALS) as pool:
        if is_idle and root.exists(leases.STORE_MARKER):
            list(pool.map(clean_directory, parents))


def _get_used_paths(store: FeatureStore) -> set[str]:
    return {uri.removeprefix(f"{store.directory.url}/") for uri in store.used_uris}
