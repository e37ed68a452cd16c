from hypothesis import example, given, settings
from hypothesis import strategies as st

from mmr_dist.boosting.settings import BoostSettings
from mmr_dist.cluster.sharded_plan import estimate_matrix_bytes, find_single_shard_workers, plan_shards

GB = 10**9
EVERYTHING, FEW_FEATURES = BoostSettings(), BoostSettings(feature_fraction=1 / 64)


def make_workers(*memory, threads=1):
    return {f"worker-{index}": {"memory_limit": limit, "nthreads": threads} for index, limit in enumerate(memory)}


def get_shard_sizes(plan):
    return [(placement.worker, len(placement.features)) for placement in plan]


def test_small_search_uses_one_shard_and_large_search_uses_all_threads():
    workers = make_workers(16 * GB, 16 * GB, threads=2)
    assert len(plan_shards((20_000, 100_000), BoostSettings(search_samples=2000), workers)) == 1
    assert get_shard_sizes(plan_shards((20_000, 100_000), FEW_FEATURES, workers)) == [("worker-0", 20_000)]
    assert (
        get_shard_sizes(plan_shards((20_000, 100_000), EVERYTHING, workers))
        == [("worker-0", 5000), ("worker-1", 5000)] * 2
    )


def test_single_shard_workers_need_memory_for_two_matrices():
    workers = make_workers(16 * GB, 3 * GB, 0)
    assert find_single_shard_workers((20_000, 50_000), FEW_FEATURES, workers) == ["worker-0", "worker-2"]
    assert find_single_shard_workers((20_000, 50_000), EVERYTHING, workers) == []


def test_memory_limit_overrides_requested_shard_count():
    workers = make_workers(1 * GB, 2 * GB, GB // 2)
    assert get_shard_sizes(plan_shards((18_000, 50_000), FEW_FEATURES, workers, shards=1)) == [
        ("worker-1", 12_000),
        ("worker-0", 6000),
    ]


def test_cluster_without_workers_gets_a_plan():
    assert get_shard_sizes(plan_shards((10, 10), EVERYTHING, {})) == [(None, 10)]


@settings(derandomize=True, deadline=None, database=None)
@example(features=40_000, memory=[0, GB], shards=2)
@given(
    features=st.integers(1, 50_000),
    memory=st.lists(st.sampled_from([0, GB, 3 * GB, 8 * GB]), min_size=1, max_size=6),
    shards=st.none() | st.integers(1, 12),
)
def test_every_feature_is_in_one_shard_and_no_worker_is_overfilled(features, memory, shards):
    workers, samples = make_workers(*memory), 100_000
    plan = plan_shards((features, samples), FEW_FEATURES, workers, shards)
    assert [feature for placement in plan for feature in placement.features] == list(range(features))
    if not all(memory) or estimate_matrix_bytes(features, samples) <= sum(memory) / 2:
        for address, details in workers.items():
            held = sum(size for worker, size in get_shard_sizes(plan) if worker == address)
            own_bytes = estimate_matrix_bytes(held, samples) - estimate_matrix_bytes(0, samples)
            assert not details["memory_limit"] or own_bytes <= details["memory_limit"] / 2
