import os
import signal
from pathlib import Path

import numpy as np
import pytest

from mmr_dist.cluster import workers
from mmr_dist.cluster.workers import (
    ClusterError,
    check_workers,
    connect_to_scheduler,
    create_worker_check,
    get_worker_info,
)
from mmr_dist.core.errors import InputError
from mmr_dist.core.progress import observe_progress
from mmr_dist.core.storage import Directory
from mmr_dist.store import leases
from tests.s3_server import find_free_port


def compute_square(number, call_log):
    with open(call_log, "a") as file:
        print(number, file=file)
    return {"square": np.array(number**2)}


def kill_worker_once(number, marker):
    if number == 2 and not Path(marker).exists():
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return {"number": np.array(number)}


def raise_input_error():
    raise InputError("bad data")


def test_cached_task_is_not_recomputed(run, tmp_path):
    call_log = str(tmp_path / "task-log")
    run.map("First", compute_square, [(number, call_log) for number in (1, 2, 2)])
    updates = []
    with observe_progress(lambda progress: updates.append((progress.done, progress.reused, progress.ended))):
        entries = run.map("Second", compute_square, [(number, call_log) for number in (3, 2, 1)])
    assert [entry.read("square") for entry in entries] == [9, 4, 1]
    assert sorted(Path(call_log).read_text().split()) == ["1", "2", "3"]
    assert updates[-1] == (3, 2, True)


def test_killed_worker_is_replaced_and_its_task_retried(run, tmp_path):
    entries = run.map("Dying", kill_worker_once, [(number, str(tmp_path / "died")) for number in range(5)])
    assert [entry.read("number") for entry in entries] == [0, 1, 2, 3, 4]
    assert (tmp_path / "died").exists()
    run.client.wait_for_workers(2, timeout=60)


def test_task_error_propagates_to_caller(run):
    with pytest.raises(InputError, match="bad data"):
        run.call("Refusing", raise_input_error)


def test_memory_error_names_requirement_and_limit(run):
    run.require_memory(1_000_000, "")
    with pytest.raises(InputError, match=r"needs 1000000\.0 GB .* the limit is .* Use fewer\."):
        run.require_memory(10**15, "Use fewer.")


@pytest.fixture
def store(tmp_path):
    with leases.hold_run_lease(Directory.from_location(tmp_path)):
        yield Directory.from_location(tmp_path)


def test_valid_workers_pass_the_check(run, store):
    run.worker_check = create_worker_check(store, __file__)
    check_workers(run.client, run.worker_check)
    assert run.get_result(run.submit("sum", sum, [1, 2])) == 3


def test_check_names_workers_without_storage_access(client, store):
    for description, worker_check in [
        ("the store", create_worker_check(store / "elsewhere", __file__)),
        ("the images", create_worker_check(store, store.get_uri("elsewhere/a.jpg"))),
    ]:
        with pytest.raises(ClusterError, match=f"cannot see {description}") as raised:
            check_workers(client, worker_check)
        assert all(address in str(raised.value) for address in get_worker_info(client))


def test_worker_with_version_mismatch_is_rejected(run, store, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "get_source_version", lambda: "newer")
    run.worker_check = create_worker_check(store, __file__)
    pattern = r"tls://\S+ runs another version of mmr_dist \(\w+, not newer\)"
    with pytest.raises(ClusterError, match=pattern):
        check_workers(run.client, run.worker_check)
    with pytest.raises(ClusterError, match=pattern):  # as if it had joined after that check
        run.call("Squaring", compute_square, 2, str(tmp_path / "task-log"))
    assert not (tmp_path / "task-log").exists()


def test_waiting_for_workers_times_out(scheduler):
    with pytest.raises(ClusterError, match="No worker joined"), connect_to_scheduler(scheduler, 3, timeout=1.5):
        pass


def test_unreachable_scheduler_error_names_address():
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with (
        pytest.raises(ClusterError, match=f"No Dask scheduler answers at {address}"),
        connect_to_scheduler(address, 1, 0.3),
    ):
        pass
