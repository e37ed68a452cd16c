"""Boosting a stored matrix on the cluster: on one worker if it is small, sharded by feature if it is large."""

import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mmr_dist.boosting.adaboost import Booster, BoostingResult
from mmr_dist.boosting.settings import BoostSettings
from mmr_dist.boosting.splits import Searcher
from mmr_dist.boosting.trees import Trees
from mmr_dist.boosting.weights import compute_initial_weights
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.cluster.sharded_plan import estimate_matrix_bytes, plan_shards
from mmr_dist.cluster.sharded_search import BoostingStats, Shard, ShardedSearcher
from mmr_dist.cluster.sharded_tiles import TiledMatrix, TileGrid
from mmr_dist.cluster.workers import get_worker_info
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.progress import ProgressTask
from mmr_dist.store.cache import CacheEntry

CHECKPOINT_SECONDS = 10.0
_TIME_SLICE_SECONDS = 1.0  # between reports of progress
_RESULTS, _CHECKPOINTS = "boosting", "boosting.checkpoints"
_MEMORY_HINT = "Use fewer features or samples, or add workers or memory."


@dataclass(frozen=True)
class ShardedBoostingResult(BoostingResult):
    stats: BoostingStats  # nondeterministic, so it must not be stored in the model


@dataclass(frozen=True)
class _BoostingProblem:
    labels: np.ndarray
    settings: BoostSettings
    weights: np.ndarray | None
    seed: int
    start: BoostingResult | None


def require_matrix_memory(run: TaskRunner, features: int, samples: int, hint: str = _MEMORY_HINT) -> None:
    """Raise if the matrix would exceed the workers' memory. Call it before computing the matrix."""
    run.require_memory(estimate_matrix_bytes(features, samples), hint)


def boost_tiles(
    run: TaskRunner,
    title: str,
    tiles: TileGrid,
    labels: np.ndarray,
    settings: BoostSettings,
    *,
    weights: np.ndarray | None = None,
    start: BoostingResult | None = None,
    name: str = "binned",
    shards: int | None = None,
    worker: str | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> ShardedBoostingResult:
    """Equivalent to `adaboost.boost` on the full matrix with `run.seed`. Cached, and resumes if interrupted.

    `tiles` has an entry for each block of samples, in the order of `labels`: a record whose array `name` is
    (features, samples) uint8, or several that partition the features. `shards` overrides the number of shards,
    and `worker` pins the work to that worker while it is alive. Neither changes the result.
    """
    problem = _BoostingProblem(np.asarray(labels) > 0, settings, weights, run.seed, start)
    result = run.store.get_entry(_RESULTS, tiles, name, problem)
    with run.track_progress(title, settings.rounds - (len(start.trees) if start else 0)) as progress:
        if result.exists():
            state, stats = BoostingResult.from_arrays(result.read_all()), BoostingStats()
            progress.advance(progress.total, reused=True)
        else:
            matrix = TiledMatrix.from_grid(tiles, name)
            if problem.labels.shape != matrix.shape[1:]:
                raise ValueError(
                    f"The tiles hold {matrix.shape[1]} samples, but there are {problem.labels.size} labels."
                )
            compute_initial_weights(problem.labels, weights)  # validates the weights before any shard is loaded
            require_matrix_memory(run, *matrix.shape)
            checkpoints = _CheckpointStore(run, compute_digest(result), checkpoint_seconds)
            state, stats = _boost_with_checkpoints(run, progress, matrix, problem, shards, worker, checkpoints)
            result.write(state.to_arrays())
            checkpoints.remove_before(settings.rounds)
    return ShardedBoostingResult(state.trees, state.scores, stats)


class _CheckpointStore:
    """The stored intermediate states of one boosting problem, keyed by round count."""

    def __init__(self, run: TaskRunner, problem_key: str, seconds: float) -> None:
        self._store, self._prefix, self.seconds = run.store, f"{problem_key}-", seconds

    def load_latest(self) -> BoostingResult | None:
        records = self._list_entries()
        return BoostingResult.from_arrays(records[max(records)].read_all()) if records else None

    def save(self, state: BoostingResult) -> None:
        rounds = len(state.trees)
        with suppress(FileNotFoundError):  # a concurrent run that is further ahead may delete this checkpoint
            CacheEntry(self._store.directory / _CHECKPOINTS, f"{self._prefix}{rounds}").write(state.to_arrays())
        self.remove_before(rounds)

    def remove_before(self, rounds: int) -> None:
        for done, record in self._list_entries().items():
            if done < rounds:
                record.remove()

    def _list_entries(self) -> dict[int, CacheEntry]:
        matching = (record for record in self._store.list_entries(_CHECKPOINTS) if record.key.startswith(self._prefix))
        return {int(record.key.removeprefix(self._prefix)): record for record in matching}


def _boost_with_checkpoints(
    run: TaskRunner,
    progress: ProgressTask,
    matrix: TiledMatrix,
    problem: _BoostingProblem,
    shards: int | None,
    worker: str | None,
    checkpoints: _CheckpointStore,
) -> tuple[BoostingResult, BoostingStats]:
    start = problem.start or BoostingResult(Trees.create_empty(problem.settings.depth), np.zeros(matrix.shape[1]))
    state = checkpoints.load_latest() or start
    progress.advance(len(state.trees) - len(start.trees), reused=True)
    searcher = ShardedSearcher(run, matrix)
    try:
        while progress.done < progress.total:
            # Replan at each checkpoint, to account for workers that have joined or left.
            workers = get_worker_info(run.client)
            workers = {worker: workers[worker]} if worker and worker in workers else workers
            searcher.load_shards(plan_shards(matrix.shape, problem.settings, workers, shards))
            deadline = time.monotonic() + checkpoints.seconds
            while progress.done < progress.total:
                state = _run_time_slice(searcher, problem, state, min(_TIME_SLICE_SECONDS, checkpoints.seconds))
                progress.advance(len(state.trees) - len(start.trees) - progress.done)
                if time.monotonic() >= deadline and progress.done < progress.total:
                    checkpoints.save(state)
                    break
    finally:
        searcher.release()
    return state, searcher.stats


def _run_time_slice(
    searcher: ShardedSearcher, problem: _BoostingProblem, start: BoostingResult, seconds: float
) -> BoostingResult:
    """Run rounds from `start` for about `seconds`. A single shard runs on its worker, with no per-level round trip."""
    stats, started = searcher.stats, time.perf_counter()
    if stats.shards == 1:
        [(state, busy_seconds)] = searcher.map_shards(
            _run_rounds_on_shard, problem=problem, start=start, seconds=seconds
        )
        stats.parallel_seconds += busy_seconds
        stats.bytes_sent += start.scores.nbytes + problem.labels.nbytes
    else:
        state = _run_rounds(searcher, problem, start, seconds)
    stats.rounds += len(state.trees) - len(start.trees)
    stats.seconds += time.perf_counter() - started
    return state


def _run_rounds_on_shard(
    shard: Shard, problem: _BoostingProblem, start: BoostingResult, seconds: float
) -> tuple[BoostingResult, float]:
    started = time.perf_counter()
    return _run_rounds(shard.searcher, problem, start, seconds), time.perf_counter() - started


def _run_rounds(searcher: Searcher, problem: _BoostingProblem, start: BoostingResult, seconds: float) -> BoostingResult:
    """Run at least one round, and continue until `seconds` have elapsed or all rounds are done."""
    deadline = time.monotonic() + seconds
    booster = Booster(
        searcher, problem.labels, problem.settings, weights=problem.weights, seed=problem.seed, start=start
    )
    booster.run_round()
    while booster.rounds < problem.settings.rounds and time.monotonic() < deadline:
        booster.run_round()
    return booster.get_result()
