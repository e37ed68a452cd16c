import os
import signal
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from mmr_dist.bundle.registry import Registry
from mmr_dist.core.errors import InputError, MmrError
from mmr_dist.serve.shared_bundle import SharedBundle
from mmr_dist.serve.worker_pool import WorkerPool
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)
from tests.serve.helpers import wait_until


def get_pid_and_reference(bundle):
    return os.getpid(), bundle.reference


def raise_input_error(bundle):
    raise InputError("not this one")


def get_mapped_inode(bundle):
    """The inode of the file that backs the model's array, or 0 for private memory."""
    address = bundle.model.levels.ctypes.data
    for fields in map(str.split, Path("/proc/self/maps").read_text().splitlines()):
        start, end = (int(text, 16) for text in fields[0].split("-"))
        if start <= address < end:
            return os.getpid(), int(fields[4])
    return None


def kill_process(bundle):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def versions(tmp_path):
    return [SharedBundle.from_bundle(Registry(tmp_path).publish("gate", Brightness()).load()) for _ in range(2)]


def test_tasks_run_in_started_worker_with_requested_version(versions):
    with closing(WorkerPool()) as pool:
        assert pool.run(get_pid_and_reference, versions[0]) == (os.getpid(), "gate:1")
        pool.add_worker(versions[0])
        wait_until(lambda: pool.idle_count)
        with pytest.raises(InputError, match="not this one"):
            pool.run(raise_input_error, versions[0])
        worker_pid, worker_inode = pool.run(get_mapped_inode, versions[0])
        workers, references = zip(
            *(pool.run(get_pid_and_reference, versions[number]) for number in (0, 1, 1, 0)), strict=True
        )

    assert references == ("gate:1", "gate:2", "gate:2", "gate:1")
    assert set(workers) == {worker_pid} != {os.getpid()}
    assert worker_inode == get_mapped_inode(versions[0])[1] == os.fstat(versions[0].file_descriptor).st_ino
    assert not psutil.pid_exists(workers[0])


def test_dead_worker_is_replaced_and_fails_only_its_task(versions):
    bundle = versions[0]
    with closing(WorkerPool()) as pool:
        pool.add_worker(bundle)
        wait_until(lambda: pool.idle_count)
        with pytest.raises(MmrError, match="worker process died"):
            pool.run(kill_process, bundle)
        wait_until(lambda: pool.idle_count)

        idle = psutil.Process(pool.run(get_pid_and_reference, bundle)[0])
        idle.kill()
        wait_until(lambda: idle.status() == psutil.STATUS_ZOMBIE and idle.num_threads() == 1)
        assert pool.run(get_pid_and_reference, bundle) == (os.getpid(), "gate:1")
        wait_until(lambda: pool.idle_count)
        assert pool.run(get_pid_and_reference, bundle)[0] not in (os.getpid(), idle.pid)
