import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

from mmr_dist.boosting.adaboost import Booster, BoostingResult, boost
from mmr_dist.boosting.entropy import WeightHistory
from mmr_dist.boosting.settings import BoostSettings
from mmr_dist.core.errors import InputError
from tests.boosting.reference import PartitionedSearcher, assert_results_equal, make_problem

DETECTOR_LIKE = {"depth": 3, "leaves": "real", "feature_fraction": 0.25, "search_samples": 200, "max_weight": 0.01}


def test_discrete_round_matches_manual_calculation():
    binned, labels = np.array([[1, 2, 3, 4, 5]], np.uint8), np.array([0, 0, 1, 1, 0])
    history = WeightHistory()
    trees = boost(binned, labels, BoostSettings(rounds=1), weights=np.ones(5), observe=history).trees
    assert trees.thresholds.tolist() == [[2]]
    np.testing.assert_allclose(trees.votes, [[-np.log(2), np.log(2)]])  # the error is 1/5
    np.testing.assert_allclose(history.weights, [[1 / 8, 1 / 8, 1 / 8, 1 / 8, 1 / 2]], rtol=1e-6)


def test_real_leaf_values_are_smoothed_log_odds():
    binned, labels = np.array([[1, 2, 3, 4, 5]], np.uint8), np.array([0, 0, 1, 1, 0])
    options = BoostSettings(rounds=1, leaves="real", smoothing=0.1, shrinkage=0.5)
    votes = boost(binned, labels, options, weights=np.ones(5)).trees.votes
    np.testing.assert_allclose(votes, [[np.log(0.1 / 0.5) / 4, np.log(0.5 / 0.3) / 4]], rtol=1e-6)


@pytest.mark.parametrize(("depth", "shrinkage"), [(1, 1.0), (2, 1.0), (2, 0.5)])
def test_discrete_adaboost_matches_scikit_learn(depth, shrinkage):
    binned, labels = make_problem(strength=0.5)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(labels))
    options = BoostSettings(rounds=20, depth=depth, criterion="gini", shrinkage=shrinkage)
    ours = boost(binned, labels, options, weights=weights)
    tree = DecisionTreeClassifier(max_depth=depth)
    peer = AdaBoostClassifier(tree, n_estimators=20, learning_rate=shrinkage, random_state=0)
    peer.fit(binned.T, labels, weights)
    assert ours.trees.features[:, 0].tolist() == [tree.tree_.feature[0] for tree in peer.estimators_]
    votes = [np.where(tree.predict(binned.T), 0.5, -0.5) for tree in peer.estimators_]
    np.testing.assert_allclose(ours.scores, peer.estimator_weights_ @ votes, atol=1e-5)


@pytest.mark.parametrize("options", [{}, DETECTOR_LIKE])
def test_resumed_boosting_equals_uninterrupted_boosting(options):
    binned, labels = make_problem()
    first = boost(binned, labels, BoostSettings(rounds=50, **options), seed=3)
    stored = BoostingResult.from_arrays(first.to_arrays())
    whole = BoostSettings(rounds=75, **options)
    assert_results_equal(boost(binned, labels, whole, seed=3, start=stored), boost(binned, labels, whole, seed=3))


def test_feature_sampling_depends_on_seed_not_sharding():
    binned, labels = make_problem()
    options = BoostSettings(rounds=20, **DETECTOR_LIKE)
    sharded = Booster(PartitionedSearcher(binned, [1, 2, 25]), labels, options, seed=1)
    for _ in range(options.rounds):
        sharded.run_round()
    assert_results_equal(sharded.get_result(), boost(binned, labels, options, seed=1))
    assert not np.array_equal(
        sharded.get_result().trees.features, boost(binned, labels, options, seed=2).trees.features
    )


@pytest.mark.parametrize("depth", [1, 2, 5, 8])
def test_the_trees_give_the_training_scores(depth):
    binned, labels = make_problem()
    result = boost(binned, labels, BoostSettings(rounds=6, depth=depth, leaves="real", criterion="gini"))
    assert result.trees.depth == depth
    np.testing.assert_array_equal(result.trees.score(binned), result.scores)


def test_two_levels_learn_what_stumps_cannot():
    binned = np.random.default_rng(0).integers(256, size=(6, 1000), dtype=np.uint8)
    labels = (binned[1] > 100) ^ (binned[4] > 100)
    stumps, trees = (boost(binned, labels, BoostSettings(rounds=30, depth=depth)).scores > 0 for depth in (1, 2))
    assert np.mean(stumps == labels) < 0.75
    assert np.mean(trees == labels) > 0.99


@pytest.mark.parametrize("leaves", ["discrete", "real"])
def test_separable_data_gives_finite_leaf_values(leaves):
    binned, labels = make_problem(features=4, samples=30)
    binned[2] = labels
    result = boost(binned, labels, BoostSettings(rounds=300, depth=2, leaves=leaves))
    assert (result.trees.features == 2).all()
    assert np.abs(result.trees.votes).max() < 5
    assert ((result.scores > 0) == labels).all()


@pytest.mark.parametrize("leaves", ["discrete", "real"])
def test_constant_features_give_uninformative_trees(leaves):
    result = boost(np.full((3, 10), 9, np.uint8), np.arange(10) < 3, BoostSettings(rounds=4, depth=2, leaves=leaves))
    assert (result.trees.thresholds == 255).all()
    np.testing.assert_allclose(result.scores, 0, atol=1e-9)


def test_a_sample_without_weight_changes_nothing():
    binned, labels = make_problem()
    weights, options = np.arange(len(labels)) < 400, BoostSettings(rounds=20, depth=2)
    part = boost(binned[:, :400], labels[:400], options, weights=weights[:400]).trees
    whole = boost(binned, labels, options, weights=weights).trees
    np.testing.assert_array_equal(whole.features, part.features)
    np.testing.assert_allclose(whole.votes, part.votes, rtol=1e-5)


def test_subsampled_search_matches_full_search_accuracy():
    binned, labels = make_problem(samples=12_000, strength=0.6)

    def accuracy(search_samples):
        options = BoostSettings(rounds=100, leaves="real", shrinkage=0.3, search_samples=search_samples)
        trees = boost(binned[:, :6000], labels[:6000], options).trees
        return np.mean((trees.score(binned[:, 6000:]) > 0) == labels[6000:])

    assert 0 < abs(accuracy(1000) - accuracy(0)) < 0.01


def test_weight_cap_improves_accuracy_under_label_noise():
    binned, truth = make_problem(samples=6000, strength=2)
    labels = (truth ^ (np.random.default_rng(0).random(6000) < 0.03))[:1000]

    def mistakes(max_weight):
        options = BoostSettings(rounds=100, leaves="real", max_weight=max_weight)
        trees = boost(binned[:, :1000], labels, options).trees
        return np.count_nonzero((trees.score(binned[:, 1000:]) > 0) != truth[1000:])

    assert mistakes(0.003) < mistakes(1) / 2


def test_invalid_arguments_are_rejected():
    binned, labels = make_problem(features=2, samples=6)
    options = BoostSettings(rounds=2)
    with pytest.raises(InputError, match="0 positive and 6 negative"):
        boost(binned, np.zeros(6), options)
    with pytest.raises(ValueError, match="6 samples"):
        boost(binned, labels[:5], options)
    with pytest.raises(ValueError, match="starting weight"):
        boost(binned, labels, options, weights=np.full(6, np.nan))
    with pytest.raises(ValueError, match="same depth"):
        boost(binned, labels, BoostSettings(depth=2), start=boost(binned, labels, options))
