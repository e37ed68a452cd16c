import numpy as np
import pytest
from sklearn.svm import SVC

from mmr_dist.svm.ensembles import (
    cluster_negatives,
    count_subsets,
    fit_subset,
    merge_solutions,
    sample_subset,
    undersample_negatives,
)
from mmr_dist.svm.grid_search import Hyperparameters
from mmr_dist.svm.predictor import SvmEnsemble
from mmr_dist.svm.settings import SvmSettings
from tests.svm.synthetic import create_blobs

HYPERPARAMETERS = Hyperparameters(0.2, (1, 2, 4))


def fit_predictor(features, targets, settings):
    rng = np.random.default_rng(0)
    subsets = [sample_subset(targets, settings, rng) for _ in range(count_subsets(settings))]
    members = merge_solutions(
        [fit_subset(features, targets, counts, HYPERPARAMETERS, settings, rng) for counts in subsets]
    )
    return SvmEnsemble.from_solution(features, members, HYPERPARAMETERS.gamma), subsets


def test_merged_bags_give_the_decision_values_of_separate_scikit_learn_svms():
    features, targets = create_blobs()
    queries, _ = create_blobs(seed=1)
    predictor, bags = fit_predictor(features, targets, SvmSettings(members=3))
    values = predictor.compute_decision_values(queries)
    for member, counts in enumerate(bags):
        for label, c_value in enumerate(HYPERPARAMETERS.c_values):
            peer = SVC(C=c_value, gamma=HYPERPARAMETERS.gamma).fit(
                features.repeat(counts, 0), targets.labels.repeat(counts) == label
            )
            np.testing.assert_allclose(values[:, member, label], peer.decision_function(queries), atol=5e-3)
    assert len(np.unique(predictor.support, axis=0)) == len(predictor.support)


@pytest.mark.parametrize(("name", "members"), [("single", 1), ("k-means", 3), ("under-sampling", 10), ("bagging", 10)])
def test_each_ensemble_has_distinct_estimators_and_fits_training_data(name, members):
    features, targets = create_blobs(spread=0.3)
    predictor, _ = fit_predictor(features, targets, SvmSettings(ensemble=name))
    assert len(np.unique(predictor.biases, axis=0)) == members
    assert np.mean(predictor.compute_decision_values(features).mean(axis=1).argmax(axis=1) == targets.labels) > 0.95


def test_subset_size_is_limited_by_svm_rows():
    _, targets = create_blobs(count_per_class=200)
    for name in ("single", "bagging"):
        assert sample_subset(targets, SvmSettings(ensemble=name, svm_rows=120), np.random.default_rng(0)).sum() == 120


def test_k_means_assigns_one_negative_cluster_per_estimator():
    features, targets = create_blobs(classes=4, spread=0.05)
    masks = cluster_negatives(features, targets.labels > 0, SvmSettings(), np.random.default_rng(0))
    assert sorted(targets.labels[member].tolist() for member in masks) == [[1] * 30, [2] * 30, [3] * 30]


@pytest.mark.parametrize(("fraction", "count"), [(0.5, 30), (0.75, 45), (0.85, 51)])
def test_under_sampling_selects_requested_fraction_of_negatives(fraction, count):
    features, targets = create_blobs()
    negative = targets.labels > 0
    masks = undersample_negatives(features, negative, SvmSettings(negative_share=fraction), np.random.default_rng(0))
    assert masks.sum(axis=1).tolist() == [count] * 10 and not masks[:, ~negative].any()
