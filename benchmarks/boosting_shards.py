"""Boosting one large matrix on one worker and on two: python -m benchmarks.boosting_shards DATA

The figures are wall-clock times, so nothing else may run meanwhile.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.boosting_data import CarWindows
from mmr_dist.boosting.settings import BoostSettings
from mmr_dist.cluster.runner import TaskRunner, open_local_runner
from mmr_dist.cluster.sharded import ShardedBoostingResult, boost_tiles
from mmr_dist.core.hashing import compute_digest
from mmr_dist.store.cache import CacheEntry

_TILE_SAMPLES = 10_000


def store_tiles(run: TaskRunner, binned: np.ndarray) -> list[CacheEntry]:
    tiles = []
    for start in range(0, binned.shape[1], _TILE_SAMPLES):
        tiles.append(run.store.get_entry("tiles", binned.shape, start))
        tiles[-1].write({"binned": binned[:, start : start + _TILE_SAMPLES]})
    return tiles


def boost_without_cache(
    run: TaskRunner, tiles: list[CacheEntry], labels: np.ndarray, rounds: int, shards: int
) -> ShardedBoostingResult:
    for record in run.store.list_entries("boosting"):
        record.remove()
    settings = BoostSettings(rounds=rounds, depth=2, leaves="real", criterion="gini", shrinkage=0.3)
    return boost_tiles(run, "Boosting", tiles, labels, settings, shards=shards)


def compare_shard_counts(run: TaskRunner, binned: np.ndarray, labels: np.ndarray, rounds: int) -> None:
    tiles = store_tiles(run, binned)
    one, two = (boost_without_cache(run, tiles, labels, rounds, shards) for shards in (1, 2))
    print(f"\n{len(binned):,} filters x {len(labels):,} windows, {rounds} trees of depth 2")
    print(f"same arrays: {compute_digest(one.to_arrays()) == compute_digest(two.to_arrays())}")
    for stats in (one.stats, two.stats):
        print(
            f"{stats.shards} working: loading {stats.loading_seconds:.1f} s, "
            f"{stats.seconds / rounds * 1000:.0f} ms a round, {one.stats.seconds / stats.seconds:.2f} times as fast"
        )
    stats = two.stats
    print(f"serial: {stats.serial_seconds / rounds * 1000:.0f} ms a round, {stats.serial_seconds / stats.seconds:.0%}")
    print(f"sent: {stats.bytes_per_round / 2 / 1e6:.2f} MB a round to each worker")
    for workers in (8, 64):
        seconds = stats.serial_seconds + stats.parallel_seconds * 2 / workers
        print(f"predicted for {workers} workers: at most {one.stats.seconds / seconds:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory that holds cars/train/positives and backgrounds")
    parser.add_argument("--filters", type=int, default=20_000)
    parser.add_argument("--negatives", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=24)
    arguments = parser.parse_args()
    binned, labels = CarWindows(arguments.data, arguments.filters).mined(arguments.negatives)
    with tempfile.TemporaryDirectory() as home, open_local_runner(home, workers=2) as run:
        boost_without_cache(run, store_tiles(run, binned[:32]), labels, 8, 2)  # loads the kernels on both workers
        compare_shard_counts(run, binned, labels, arguments.rounds)


if __name__ == "__main__":
    main()
