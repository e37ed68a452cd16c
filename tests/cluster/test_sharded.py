import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from dask.sizeof import sizeof

from mmr_dist.boosting.adaboost import boost
from mmr_dist.boosting.settings import BoostSettings
from mmr_dist.boosting.splits import TreeLevel
from mmr_dist.cluster import sharded_plan
from mmr_dist.cluster.runner import open_local_runner
from mmr_dist.cluster.sharded import boost_tiles, require_matrix_memory
from mmr_dist.cluster.sharded_plan import ShardPlacement
from mmr_dist.cluster.sharded_search import Shard, ShardedSearcher
from mmr_dist.cluster.sharded_tiles import TiledMatrix
from mmr_dist.cluster.workers import get_worker_info
from mmr_dist.core.errors import InputError
from mmr_dist.core.progress import observe_progress
from mmr_dist.store.cache import CorruptEntryError
from tests.boosting.reference import ExhaustiveSearcher, assert_results_equal, make_problem

BINNED, LABELS = make_problem()
SETTINGS = BoostSettings(rounds=8, depth=2, leaves="real", criterion="gini", feature_fraction=0.5, search_samples=300)


class Interrupted(Exception):
    pass


def store_tiles(run, part):
    record = run.store.get_entry("tile", part)
    record.write({"binned": part})
    return record


@pytest.fixture
def tiles(run):
    """A block of samples in one tile, and another in two."""
    return [
        store_tiles(run, BINNED[:, :250]),
        [store_tiles(run, BINNED[:15, 250:]), store_tiles(run, BINNED[15:, 250:])],
    ]


def call_at_round(number, action):
    def watcher(stage):
        if stage.done == number and not stage.ended:
            action()

    return observe_progress(watcher)


def interrupt():
    raise Interrupted


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def list_loaded_shards(run):
    return {key: holders for key, holders in run.client.who_has().items() if key.startswith("shard") and holders}


@pytest.mark.parametrize("shards", [None, 2, 3])
def test_any_number_of_shards_gives_the_local_result(run, tiles, shards):
    weights = np.linspace(1, 2, len(LABELS))
    result = boost_tiles(replace(run, seed=7), "Boosting", tiles, LABELS, SETTINGS, weights=weights, shards=shards)
    assert_results_equal(result, boost(BINNED, LABELS, SETTINGS, weights=weights, seed=7))
    assert result.stats.shards == (shards or 1)
    wait_until(lambda: not list_loaded_shards(run))


@pytest.fixture
def no_work_stealing(client):
    """A test's shard is so small that Dask may copy it to an idle worker, which then needs the weights again."""

    async def set_stealing(is_enabled, dask_scheduler):
        stealing = dask_scheduler.extensions["stealing"]
        await (stealing.start() if is_enabled else stealing.stop())

    client.run_on_scheduler(set_stealing, False)
    yield
    client.run_on_scheduler(set_stealing, True)


@pytest.mark.usefixtures("no_work_stealing")
def test_large_matrix_is_sharded_and_weights_are_sent_once_per_round(run, tiles, monkeypatch):
    monkeypatch.setattr(sharded_plan, "MIN_VALUES_PER_SHARD", 1000)
    holders = set()
    with call_at_round(SETTINGS.rounds, lambda: holders.update(*list_loaded_shards(run).values())):
        stats = boost_tiles(run, "Boosting", tiles, LABELS, SETTINGS).stats
    assert holders == set(get_worker_info(run.client))
    assert stats.bytes_per_round == 2 * (len(LABELS) * (4 + SETTINGS.depth) + 20 * 8)
    assert 0 < stats.serial_seconds < stats.seconds


def test_result_is_cached_by_inputs(run, tiles):
    first = boost_tiles(run, "Boosting", tiles, LABELS, SETTINGS)
    again = boost_tiles(run, "Boosting", tiles, LABELS, SETTINGS, shards=2)
    assert_results_equal(again, first)
    assert (again.stats.rounds, run.progress_tasks[-1].reused) == (0, 8)
    assert boost_tiles(run, "Boosting", tiles, ~LABELS, SETTINGS).stats.rounds == 8
    assert boost_tiles(replace(run, seed=1), "Boosting", tiles, LABELS, SETTINGS).stats.rounds == 8


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_an_interrupted_job_repeats_only_the_round_after_its_checkpoint(run, tiles, before, after):
    with pytest.raises(Interrupted), call_at_round(4, interrupt):
        boost_tiles(run, "Boosting", tiles, LABELS, SETTINGS, shards=before, checkpoint_seconds=0)
    assert len(run.store.list_entries("boosting.checkpoints")) == 1
    result = boost_tiles(run, "Boosting", tiles, LABELS, SETTINGS, shards=after)
    assert (run.progress_tasks[-1].reused, result.stats.rounds) == (3, 5)
    assert_results_equal(result, boost(BINNED, LABELS, SETTINGS))
    assert not run.store.list_entries("boosting.checkpoints")


def test_corrupt_tile_is_reported(run, tiles, tmp_path):
    next(tmp_path.glob(f"**/{tiles[0].key}/*/binned/c.*")).write_bytes(b"rubbish")
    with pytest.raises(CorruptEntryError, match=tiles[0].key):
        boost_tiles(run, "Boosting", tiles, LABELS, SETTINGS, shards=2)
    assert not tiles[0].exists()


def test_a_shard_that_was_loaded_again_in_mid_tree_is_sent_the_weights_again(run, tiles):
    searcher = ShardedSearcher(run, TiledMatrix.from_grid(tiles, "binned"))
    weights = np.where(LABELS, 2000, -1000).astype(np.int32)
    root = TreeLevel(weights, np.zeros(len(LABELS), np.uint8), 1, np.arange(len(BINNED)), "error")
    searcher.load_shards([ShardPlacement(range(10), None), ShardPlacement(range(10, 40), None)])
    below = replace(root, nodes=np.unpackbits(searcher.search(root).goes_right), node_count=2)
    searcher.load_shards(
        [ShardPlacement(range(10), None), ShardPlacement(range(10, 30), None), ShardPlacement(range(30, 40), None)]
    )
    np.testing.assert_equal(vars(searcher.search(below)), vars(ExhaustiveSearcher(BINNED).search(below)))
    searcher.release()


def test_shard_reports_its_size_to_dask(tiles):
    assert sizeof(Shard(TiledMatrix.from_grid(tiles, "binned"), range(40))) > BINNED.nbytes


def test_matrix_exceeding_worker_memory_is_rejected(run):
    with pytest.raises(InputError, match=r"needs 12501\.0 GB .* the limit is .* Lower `filters`"):
        require_matrix_memory(run, 1_000_000, 10_000_000, "Lower `filters`.")


def test_tiles_and_labels_must_fit_together(run, tiles):
    with pytest.raises(ValueError, match="same features"):
        boost_tiles(run, "Boosting", [tiles[0], tiles[1][0]], LABELS, SETTINGS)
    with pytest.raises(ValueError, match="same samples"):
        boost_tiles(run, "Boosting", [[tiles[0], tiles[1][0]]], LABELS, SETTINGS)
    with pytest.raises(ValueError, match="250 samples"):
        boost_tiles(run, "Boosting", tiles[:1], LABELS, SETTINGS)


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_a_killed_worker_costs_no_round_and_its_replacement_takes_a_shard(tmp_path, shards):
    with open_local_runner(tmp_path, workers=2) as run:
        processes, holders = run.client.run(os.getpid), set()

        def kill_a_holder():
            os.kill(processes[next(iter(list_loaded_shards(run).values()))[0]], signal.SIGKILL)

        def await_replacement():
            wait_until(lambda: set(get_worker_info(run.client)) - set(processes))

        with (
            call_at_round(2, kill_a_holder),
            call_at_round(4, await_replacement),
            call_at_round(7, lambda: holders.update(*list_loaded_shards(run).values())),
        ):
            tiles = [store_tiles(run, BINNED)]
            result = boost_tiles(run, "Boosting", tiles, LABELS, SETTINGS, shards=shards, checkpoint_seconds=0)
    assert_results_equal(result, boost(BINNED, LABELS, SETTINGS))
    assert result.stats.rounds == SETTINGS.rounds
    assert len(holders) == shards


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_a_worker_killed_in_the_middle_of_a_round_changes_nothing(tmp_path, shards):
    settings = SETTINGS.model_copy(update={"rounds": 40 if shards == 2 else 2000})
    with open_local_runner(tmp_path, workers=2) as run, ThreadPoolExecutor(1) as killer:
        processes = run.client.run(os.getpid)

        def kill_a_holder():
            wait_until(lambda: len(list_loaded_shards(run)) == shards)
            victim = processes[next(iter(list_loaded_shards(run).values()))[0]]
            time.sleep(0.4)
            os.kill(victim, signal.SIGKILL)
            return run.progress_tasks[-1].done

        killed_at = killer.submit(kill_a_holder)
        result = boost_tiles(run, "Boosting", [store_tiles(run, BINNED)], LABELS, settings, shards=shards)
    assert killed_at.result() < settings.rounds
    assert_results_equal(result, boost(BINNED, LABELS, settings))
