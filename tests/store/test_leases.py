import threading
import time

from mmr_dist.core.storage import Directory
from mmr_dist.store import leases


def test_run_lease_blocks_pruning(tmp_path):
    store = Directory.from_location(tmp_path)
    with leases.hold_run_lease(store), leases.hold_prune_lease(store) as is_unused:
        assert not is_unused
    with leases.hold_prune_lease(store) as is_unused:
        assert is_unused


def test_expired_lease_is_removed(tmp_path):
    store = Directory.from_location(tmp_path)
    store.write("leases/run-dead", str(time.time() - 1).encode())
    with leases.hold_prune_lease(store) as is_unused:
        assert is_unused
    assert (store / "leases").list_names() == []


def test_held_lease_is_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.5)
    store = Directory.from_location(tmp_path)
    with leases.hold_run_lease(store):
        (name,) = (store / "leases").list_names()
        first = store.read(f"leases/{name}")
        while store.read(f"leases/{name}") == first:
            time.sleep(0.01)
        assert float(store.read(f"leases/{name}")) > float(first)


def test_prune_lease_blocks_run_until_released(tmp_path):
    store, order = Directory.from_location(tmp_path), []

    def run():
        with leases.hold_run_lease(store):
            order.append("run")

    runner = threading.Thread(target=run)
    with leases.hold_prune_lease(store):
        runner.start()
        runner.join(0.3)
        order.append("pruned")
    runner.join()
    assert order == ["pruned", "run"]
