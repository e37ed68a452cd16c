import os
import signal

import numpy as np
import pytest
from distributed import Status

from mmr_dist.cluster import runner, watchdog
from mmr_dist.cluster.runner import open_local_runner
from mmr_dist.cluster.workers import ClusterError
from mmr_dist.core.progress import observe_progress

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_polls(monkeypatch):
    for module in (runner, watchdog):
        monkeypatch.setattr(module, "POLL_INTERVAL_SECONDS", 0.5)


def pause_worker(dask_worker):
    dask_worker.status = Status.paused


def wrap_number(number):
    return {"number": np.array(number)}


def test_stopped_worker_is_named_and_its_task_is_moved(tmp_path):
    titles = []
    with open_local_runner(tmp_path, 2) as run, observe_progress(lambda progress: titles.append(progress.title)):
        address, process_id = run.client.run(os.getpid).popitem()
        os.kill(process_id, signal.SIGSTOP)
        assert run.get_result(run.submit("sum", sum, [1, 2], preferred_worker=address)) == 3
    assert any(f"{address} has stopped sending heartbeats. Moving" in title for title in titles)


def test_only_worker_that_stays_stopped_is_named_and_times_out(tmp_path):
    with open_local_runner(tmp_path, 1) as run:
        run.worker_timeout = 2
        address, process_id = run.client.run(os.getpid).popitem()
        os.kill(process_id, signal.SIGSTOP)
        with pytest.raises(ClusterError, match=f"{address} has stopped sending heartbeats"):
            run.call("Wrapping", wrap_number, 1)


def test_task_of_paused_worker_completes_elsewhere(tmp_path):
    with open_local_runner(tmp_path, 2) as run:
        address = min(run.client.nthreads())
        held = run.submit("held", list, [1, 2], preferred_worker=address)
        run.get_result(held)
        run.client.run(pause_worker, workers=[address])
        total = run.client.submit(sum, held, workers=address, allow_other_workers=True)
        assert run.get_result(total) == 3


def test_run_fails_with_the_cause_when_all_workers_are_paused(tmp_path):
    with open_local_runner(tmp_path, 1) as run:
        run.client.run(pause_worker)
        with pytest.raises(ClusterError, match=r"is paused, using \S+ GB of its memory limit"):
            run.call("Wrapping", wrap_number, 1)
