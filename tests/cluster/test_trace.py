import time

import numpy as np
import pytest

from benchmarks.scaling import replay_trace
from mmr_dist.cluster.concurrency import run_concurrently
from mmr_dist.core.trace import TaskGroup, TaskSpan, TaskTrace


def sleep_briefly(_key):
    time.sleep(0.02)
    return {"result": np.zeros(1)}


def test_trace_records_durations_and_dependencies_across_threads(run):
    run.map("First", sleep_briefly, [(1,), (2,), (3,)])
    run_concurrently(lambda: run.call("Left", sleep_briefly, 4), lambda: run.call("Right", sleep_briefly, 5))
    time.sleep(0.05)
    run.map("Last", sleep_briefly, [(1,), (6,)])

    *groups, _ = run.build_trace().groups
    summary = {
        group.title: (len(group.tasks), {groups[index].title for index in group.dependencies}) for group in groups
    }
    assert summary == {
        "First": (3, set()),
        "Left": (1, {"First"}),
        "Right": (1, {"First"}),
        "Last": (1, {"Left", "Right"}),
    }
    assert all(task.seconds >= 0.02 for group in groups for task in group.tasks)
    assert groups[-1].driver_seconds >= 0.05


@pytest.mark.parametrize(("worker_count", "expected"), [(1, 14), (2, 8), (64, 5)])
def test_replay_parallelizes_only_the_tasks(worker_count, expected):
    tasks = [TaskSpan(worker=0, start=0, seconds=2.5)] * 4
    groups = [
        TaskGroup(title="", dependencies=[], driver_start=0, driver_seconds=1, tasks=tasks),
        TaskGroup(title="", dependencies=[0], driver_start=0, driver_seconds=1),
    ]
    assert replay_trace(TaskTrace(seconds=14, groups=groups), worker_count, task_overhead=0.5) == expected
