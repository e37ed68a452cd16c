"""Replay the task traces of bundles on simulated clusters: `python -m benchmarks.scaling BUNDLE|TRACE.json...`.

Train the same job with one worker and with two, into empty homes, and give both bundles: each replay is then printed
beside the time that was measured. A replay keeps the recorded tasks, so boosting is not sharded any further, and it
assumes that storage keeps up with the workers.
"""

import heapq
import sys
import tempfile
import time
from graphlib import TopologicalSorter
from pathlib import Path

from mmr_dist.bundle.references import resolve_bundle
from mmr_dist.cluster.runner import open_local_runner
from mmr_dist.core.trace import TRACE_FILE, TaskTrace

WORKER_COUNTS = (1, 2, 4, 16, 64)


def measure_task_overhead(task_count: int = 200) -> float:
    """Return the seconds for which Dask leaves a worker idle between two tasks."""
    with tempfile.TemporaryDirectory() as directory, open_local_runner(directory, 1) as run:
        for _ in range(2):  # the first pass warms up
            start_time = time.perf_counter()
            list(run.iter_completed([run.submit("empty", int) for _ in range(task_count)]))
        return (time.perf_counter() - start_time) / task_count


def replay_trace(trace: TaskTrace, worker_count: int, task_overhead: float) -> float:
    """Return the run's seconds if each task goes to the first free worker, and the driver does one thing at a time."""
    sorter = TopologicalSorter({index: group.dependencies for index, group in enumerate(trace.groups)})
    sorter.prepare()
    worker_free_times, driver_free_time = [0.0] * worker_count, 0.0
    end_times: dict[int, float] = {}
    ready: list[tuple[float, int]] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, (max(map(end_times.get, trace.groups[index].dependencies), default=0.0), index))
        ready_time, index = heapq.heappop(ready)
        end_times[index] = driver_free_time = max(ready_time, driver_free_time) + trace.groups[index].driver_seconds
        for task in trace.groups[index].tasks:
            end_time = max(worker_free_times[0], driver_free_time) + task_overhead + task.seconds
            heapq.heapreplace(worker_free_times, end_time)
            end_times[index] = max(end_times[index], end_time)
        sorter.done(index)
    return max(end_times.values())


def main(references: list[str]) -> None:
    task_overhead = measure_task_overhead()
    print(f"Measured scheduler overhead: {task_overhead * 1e3:.1f} ms per task")
    for reference in references:
        is_file = reference.endswith(".json")
        content = Path(reference).read_bytes() if is_file else resolve_bundle(reference, None).read(TRACE_FILE)
        trace = TaskTrace.model_validate_json(content)
        tasks = [task for group in trace.groups for task in group.tasks]
        print(
            f"{reference}: measured {trace.seconds:.1f} s on {len({task.worker for task in tasks})} worker(s); "
            f"{len(tasks):,} tasks took {sum(task.seconds for task in tasks):.1f} s, "
            f"and the driver {sum(group.driver_seconds for group in trace.groups):.1f} s"
        )
        seconds = {count: replay_trace(trace, count, task_overhead) for count in WORKER_COUNTS}
        for count in WORKER_COUNTS:
            print(f"  simulated on {count}: {seconds[count]:.1f} s, {seconds[1] / seconds[count]:.1f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
