import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmr_dist.boosting.adaboost import Booster
from mmr_dist.boosting.search import LocalSearcher
from mmr_dist.boosting.settings import BoostSettings
from mmr_dist.boosting.splits import NO_FEATURE, TOTAL_WEIGHT, TreeLevel
from tests.boosting.reference import ExhaustiveSearcher, PartitionedSearcher, make_problem

CRITERIA = ["error", "gini"]


def make_root_level(weights, features, criterion="error"):
    return TreeLevel(np.array(weights, np.int32), np.zeros(len(weights), np.uint8), 1, np.arange(features), criterion)


@pytest.mark.parametrize(("criterion", "cost"), [("error", 200), ("gini", 333)])
def test_split_matches_manual_calculation(criterion, cost):
    binned = np.array([[7, 7, 7, 7], [10, 20, 30, 40]], np.uint8)
    splits = LocalSearcher(binned).search(make_root_level([-400, 200, -100, 300], 2, criterion))
    assert (splits.costs[0], splits.features[0], splits.thresholds[0]) == (cost, 1, 10)
    assert np.unpackbits(splits.goes_right, count=4).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_ties_go_to_the_lowest_feature_then_the_lowest_threshold(criterion):
    binned = np.zeros((200, 4), np.uint8)
    binned[37:] = [10, 20, 30, 40]
    splits = LocalSearcher(binned).search(make_root_level([-500, 500, -500, 500], 200, criterion))
    assert (splits.features[0], splits.thresholds[0]) == (37, 10)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(("row", "weights"), [([5, 5, 5], [3, -4, 2]), ([1, 2, 3], [3, 4, 2]), ([1, 2, 3], [0, 0, 0])])
def test_node_without_improving_split_is_not_split(criterion, row, weights):
    splits = LocalSearcher(np.array([row], np.uint8)).search(
        make_root_level(np.array(weights) * 100_000_007, 1, criterion)
    )
    assert (splits.features[0], splits.thresholds[0], splits.goes_right[0]) == (NO_FEATURE, 255, 0)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    seed=st.integers(0, 2**32),
    features=st.sampled_from([1, 3, 9, 70]),
    samples=st.sampled_from([1, 2, 9, 50, 1500]),
    values=st.sampled_from([2, 3, 256]),
    spread=st.sampled_from([0, 1, 4]),
    node_count=st.sampled_from([1, 2, 4]),
    criterion=st.sampled_from(CRITERIA),
    cuts=st.lists(st.integers(0, 70), max_size=4),
)
def test_any_sharding_finds_the_splits_of_an_exhaustive_search(
    seed, features, samples, values, spread, node_count, criterion, cuts
):
    random = np.random.default_rng(seed)
    labels = random.random(samples) < 0.4
    noise = random.integers(values, size=(features, samples))
    is_telling = random.random((features, samples)) < random.random((features, 1)) ** 3
    distinct = np.where(is_telling, labels * (values - 1), noise).astype(np.uint8)
    binned = distinct[random.integers(features, size=features)]  # repeated features tie
    candidates = np.union1d(np.flatnonzero(random.random(features) < 0.8), [features - 1])
    searcher = PartitionedSearcher(binned, [cut % features for cut in cuts])
    for _ in range(3):  # later searches meet hot columns that were chosen for other weights
        weights = np.exp(spread * random.normal(size=samples))
        weights = np.rint(np.where(labels, 1, -1) * weights / weights.sum() * TOTAL_WEIGHT).astype(np.int32)
        nodes = random.integers(node_count, size=samples).astype(np.uint8)
        level = TreeLevel(weights, nodes, node_count, candidates, criterion)
        np.testing.assert_equal(vars(searcher.search(level)), vars(ExhaustiveSearcher(binned).search(level)))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_pruning_skips_much_of_the_matrix_and_changes_no_tree(criterion):
    binned, labels = make_problem(features=128, samples=6000, strength=1)
    untouched = binned.copy()
    options = BoostSettings(rounds=25, depth=2, leaves="real", criterion=criterion)
    searcher = LocalSearcher(binned)
    pruned, plain = Booster(searcher, labels, options), Booster(ExhaustiveSearcher(binned), labels, options)
    for _ in range(options.rounds):
        pruned.run_round()
        plain.run_round()
    np.testing.assert_equal(pruned.get_result().to_arrays(), plain.get_result().to_arrays())
    assert searcher.values_read < 0.6 * binned.size * options.rounds * options.depth
    np.testing.assert_array_equal(binned, untouched)


@pytest.mark.parametrize("matrix", [np.zeros((2, 3)), np.zeros(3, np.uint8), np.zeros((0, 3), np.uint8)])
def test_searcher_requires_uint8_matrix(matrix):
    with pytest.raises(ValueError, match="uint8 matrix"):
        LocalSearcher(matrix)
