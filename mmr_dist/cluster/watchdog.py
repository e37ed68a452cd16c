"""Detects workers that are paused, unresponsive or absent while a run waits for its tasks."""

import time
import uuid
from collections import Counter
from typing import Any

from distributed import Client

from mmr_dist.cluster.workers import ClusterError, format_worker, get_worker_info, translate_scheduler_errors
from mmr_dist.core.progress import report_message

POLL_INTERVAL_SECONDS = 2.0
# Polls are counted instead of seconds, so that a delay in the driver or the scheduler is not blamed on a worker.
_MAX_STALLED_POLLS = 10


class WorkerWatchdog:
    def __init__(self, client: Client, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._last_poll_time = self._last_healthy_time = time.monotonic()
        self._last_heartbeats: dict[str, float] = {}
        self._stalled_polls: Counter[str] = Counter()
        self._moved_keys: set[str] = set()

    def poll(self) -> None:
        """Move this client's tasks off stalled workers, or raise ClusterError if no worker can run them."""
        if time.monotonic() - self._last_poll_time < POLL_INTERVAL_SECONDS:
            return
        workers = get_worker_info(self._client)
        self._last_poll_time = time.monotonic()
        self._stalled_polls = Counter(
            {
                address: self._stalled_polls[address] + 1
                for address, worker in workers.items()
                if _is_idle_and_paused(worker) or worker["last_seen"] == self._last_heartbeats.get(address)
            }
        )
        self._last_heartbeats = {address: worker["last_seen"] for address, worker in workers.items()}
        stalled = [address for address, count in self._stalled_polls.items() if count >= _MAX_STALLED_POLLS]
        if len(stalled) < len(workers):
            self._last_healthy_time = time.monotonic()
            for address in stalled:
                self._move_tasks(address, workers[address])
        else:
            self._report_outage(workers)

    def _move_tasks(self, address: str, worker: dict[str, Any]) -> None:
        """Remove the worker, as Dask's own heartbeat timeout would later, if it has tasks or data of this client."""
        client, action = self._client, "Waiting for it"
        with translate_scheduler_errors():
            assigned_keys = set(client.processing([address]).get(address, ()))
            if not (assigned_keys | set(client.has_what([address]).get(address, ()))) & set(client.futures):
                return
            # A task that holds the GIL stops the heartbeats of any worker, so it is moved only once.
            if _is_idle_and_paused(worker) or not assigned_keys & self._moved_keys:
                self._moved_keys |= assigned_keys
                stimulus_id, action = f"stalled-{uuid.uuid4().hex}", "Moving its tasks"
                assert client.scheduler
                client.sync(client.scheduler.unregister, address=address, stimulus_id=stimulus_id, expected=True)
            elif self._stalled_polls[address] > _MAX_STALLED_POLLS:
                return
        report_message(f"The worker {_describe_stall(address, worker)}. {action}.")

    def _report_outage(self, stalled_workers: dict[str, dict[str, Any]]) -> None:
        causes = "; ".join(_describe_stall(address, worker) for address, worker in stalled_workers.items())
        if stalled_workers and all(map(_is_idle_and_paused, stalled_workers.values())):
            raise ClusterError(
                f"No worker can run tasks: {causes}. Raise --memory-limit, then run the same command to resume."
            )
        if stalled_workers and min(self._stalled_polls.values()) == _MAX_STALLED_POLLS:
            report_message(f"The worker {causes}. Waiting up to {self._timeout:.0f} s.")
        if time.monotonic() - self._last_healthy_time > self._timeout:
            raise ClusterError(
                f"The cluster has had no worker for {self._timeout:.0f} s{f' ({causes})' if causes else ''}. "
                "Start some, then run the same command to resume."
            )


def _is_idle_and_paused(worker: dict[str, Any]) -> bool:
    """A paused worker finishes its current task, which may free enough memory for it to resume."""
    return worker["status"] == "paused" and not worker["metrics"].get("task_counts", {}).get("executing")


def _describe_stall(address: str, worker: dict[str, Any]) -> str:
    name = format_worker(address, worker["name"])
    if not _is_idle_and_paused(worker):
        return f"{name} has stopped sending heartbeats"
    used, limit = worker["metrics"].get("memory", 0) / 1e9, (worker["memory_limit"] or 0) / 1e9
    return f"{name} is paused, using {used:.2f} GB of its memory limit of {limit:.2f} GB"
