"""Expiring leases that make training runs and pruning of one store mutually exclusive.

Each party writes its own lease before it checks for the other's, so at least one of them detects a race.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from mmr_dist.core.progress import ProgressTask
from mmr_dist.core.storage import Directory

LEASES_DIRECTORY = "leases"
STORE_MARKER = ".mmr-store"  # a directory without this file was not created by a run and is never pruned
LEASE_SECONDS = 300.0  # lifetime after the last renewal; exceeds the expected clock skew between hosts

LeaseRole = Literal["run", "prune"]


@contextmanager
def hold_run_lease(store: Directory) -> Iterator[None]:
    """Hold a run lease, waiting until no prune lease is held."""
    with _hold_lease(store, "run"):
        store.write(STORE_MARKER, b"")
        progress = ProgressTask("Waiting for pruning to end", 1)
        while is_lease_held(store, "prune"):
            time.sleep(0.2)
            progress.advance(0)
        if progress.seconds:
            progress.end()
        yield


@contextmanager
def hold_prune_lease(store: Directory) -> Iterator[bool]:
    """Hold a prune lease, which blocks new runs. Yield whether no run is using the store."""
    with _hold_lease(store, "prune"):
        yield not is_lease_held(store, "run")


def is_lease_held(store: Directory, role: LeaseRole) -> bool:
    leases = store / LEASES_DIRECTORY
    held = False
    for name in leases.list_names():
        if name.startswith(role):
            with suppress(FileNotFoundError):
                if time.time() < _parse_expiry(leases.read(name)):
                    held = True
                else:
                    leases.remove(name)
    return held


def _parse_expiry(lease: bytes) -> float:
    try:
        return float(lease)
    except ValueError:
        return 0.0


@contextmanager
def _hold_lease(store: Directory, role: LeaseRole) -> Iterator[None]:
    name = f"{LEASES_DIRECTORY}/{role}-{uuid.uuid4().hex}"
    released = threading.Event()

    def renew_lease() -> None:
        store.write(name, str(time.time() + LEASE_SECONDS).encode())

    def renew_until_released() -> None:
        while not released.wait(LEASE_SECONDS / 10):
            with suppress(Exception):  # nine more renewals are attempted before the lease expires
                renew_lease()

    renew_lease()
    renewer = threading.Thread(target=renew_until_released, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(Exception):  # a lease that cannot be removed expires
            store.remove(name)
