"""A Dask preload that logs every task that starts and optionally kills a worker once per task function."""

import os
import signal
from pathlib import Path

from mmr_dist.cluster import runner, sharded


def create_environment(directory, *, kill=False):
    Path(directory).mkdir()
    return {
        "DASK_DISTRIBUTED__WORKER__PRELOAD": repr([__file__]),
        "FAULT_DIRECTORY": str(directory),
        "KILL": "1" * kill,
    }


def list_started_tasks(directory):
    return Path(directory, "started-tasks").read_text().splitlines()


def list_killed_task_names(directory):
    return {path.name for path in Path(directory).iterdir()} - {"started-tasks"}


def dask_setup(worker):
    directory = Path(os.environ["FAULT_DIRECTORY"])
    compute, grow = runner.compute_entry, sharded._run_rounds_on_shard

    def kill_worker_once(task_name):
        if os.environ["KILL"]:
            try:
                (directory / task_name).touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

    def compute_with_faults(entry, task_function, task_arguments):
        def logged_task(*arguments):
            with (directory / "started-tasks").open("a") as task_log:
                print(runner.get_task_name(task_function), entry.key, file=task_log)
            arrays = task_function(*arguments)
            kill_worker_once(runner.get_task_name(task_function))
            return arrays

        compute(entry, logged_task, task_arguments)

    def grow_with_faults(*arguments, **keywords):
        kill_worker_once("boosting")
        return grow(*arguments, **keywords)

    runner.compute_entry, sharded._run_rounds_on_shard = compute_with_faults, grow_with_faults
