"""Split search over shards of features that stay on the workers.

A shard is a Dask future that was loaded from the store, so Dask loads it again elsewhere if its worker dies.
"""

import functools
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from distributed import Future, KilledWorker

from mmr_dist.boosting.search import LocalSearcher
from mmr_dist.boosting.splits import Splits, TreeLevel
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.cluster.sharded_plan import ShardPlacement, estimate_matrix_bytes
from mmr_dist.cluster.sharded_tiles import TiledMatrix
from mmr_dist.cluster.workers import ClusterError, get_worker_info, translate_scheduler_errors

_GATHER_TIMEOUT_SECONDS = 5


@dataclass
class BoostingStats:
    """Time and traffic of the rounds computed in this run. Loading the matrix is timed separately."""

    shards: int = 0
    rounds: int = 0
    seconds: float = 0.0
    parallel_seconds: float = 0.0  # spent waiting for the slowest shard's own work
    loading_seconds: float = 0.0
    bytes_sent: int = 0  # of arrays, to all shards together

    @property
    def serial_seconds(self) -> float:
        """The driver's work and the round trips, which more workers do not shorten."""
        return self.seconds - self.parallel_seconds

    @property
    def bytes_per_round(self) -> float:
        return self.bytes_sent / max(1, self.rounds)


class Shard:
    """A feature range of the matrix on a worker. It caches the current tree's weights, so they are sent once."""

    def __init__(self, matrix: TiledMatrix, features: range) -> None:
        self.searcher = LocalSearcher(matrix.read(features), features.start)
        self._tree = -1
        self._level: TreeLevel | None = None

    def __sizeof__(self) -> int:
        # Dask uses this size for work stealing, and would copy an apparently small shard to any idle worker.
        return estimate_matrix_bytes(*self.searcher.shape)

    def search(self, tree: int, level: TreeLevel) -> tuple[Splits, float]:
        """Return the splits and the search time in seconds."""
        started = time.perf_counter()
        self._tree, self._level = tree, level
        return self.searcher.search(level), time.perf_counter() - started

    def search_deeper(self, tree: int, nodes: np.ndarray, node_count: int) -> tuple[Splits, float] | None:
        """Search with the cached weights. Return None if the shard was reloaded after `tree` began."""
        if self._level is None or self._tree != tree:
            return None
        return self.search(tree, replace(self._level, nodes=nodes, node_count=node_count))


class ShardedSearcher:
    def __init__(self, run: TaskRunner, matrix: TiledMatrix) -> None:
        self.stats = BoostingStats()
        self._run, self._matrix = run, matrix
        self._shards: dict[ShardPlacement, Future] = {}
        self._tree = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self._matrix.shape

    def load_shards(self, plan: Sequence[ShardPlacement]) -> None:
        """Release the shards that are not in `plan`, then load the missing ones."""
        started = time.perf_counter()
        for placement in set(self._shards) - set(plan):
            self._shards.pop(placement).release()
        self._shards = {placement: self._shards.get(placement) or self._submit_shard(placement) for placement in plan}
        list(self._run.iter_completed(list(self._shards.values())))
        self.stats.shards = len(plan)
        self.stats.loading_seconds += time.perf_counter() - started

    def release(self) -> None:
        while self._shards:
            self._shards.popitem()[1].release()

    def search(self, level: TreeLevel) -> Splits:
        responses: list[tuple[Splits, float] | None] = [None]
        if level.node_count == 1:
            self._tree += 1
        else:
            responses = self.map_shards(
                Shard.search_deeper, tree=self._tree, nodes=level.nodes, node_count=level.node_count
            )
            self.stats.bytes_sent += len(responses) * level.nodes.nbytes
        if None in responses:
            responses = self.map_shards(Shard.search, tree=self._tree, level=level)
            self.stats.bytes_sent += len(responses) * (
                level.weights.nbytes + level.nodes.nbytes + level.features.nbytes
            )
        valid_responses = [response for response in responses if response]
        if len(valid_responses) != len(self._shards):
            raise ClusterError(
                f"Only {len(valid_responses)} of {len(self._shards)} shards responded. "
                "Run the same command again to resume."
            )
        self.stats.parallel_seconds += max(seconds for _, seconds in valid_responses)
        return Splits.merge_best([splits for splits, _ in valid_responses], level)

    def map_shards(self, function: Callable[..., Any], **arguments: Any) -> list[Any]:
        """Call `function(shard, **arguments)` on each shard's worker. Results are in feature order."""
        call = functools.partial(function, **arguments)
        keys = [self._run.trace.create_task_key("boosting") for _ in self._shards]
        with warnings.catch_warnings(), translate_scheduler_errors():
            warnings.filterwarnings("ignore", "Sending large graph")  # the weights of millions of samples
            futures = self._run.client.map(call, list(self._shards.values()), key=keys)
        with self._run.trace.record_wait(keys):
            return self._gather_results(futures)

    def _submit_shard(self, placement: ShardPlacement) -> Future:
        return self._run.submit("shard", Shard, self._matrix, placement.features, preferred_worker=placement.worker)

    def _gather_results(self, futures: list[Future]) -> list[Any]:
        """Like Client.gather, but raises instead of blocking forever if the cluster loses all its workers."""
        client = self._run.client
        gather = functools.partial(client.gather, futures, asynchronous=True)
        while True:
            try:
                return client.sync(gather, callback_timeout=_GATHER_TIMEOUT_SECONDS)
            except TimeoutError, CancelledError, KilledWorker:
                list(self._run.iter_completed(futures))  # keeps waiting, or raises an error that names the cause
            except OSError:
                get_worker_info(client)  # raises if the scheduler connection was lost
                raise
