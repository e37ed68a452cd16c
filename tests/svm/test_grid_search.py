import numpy as np
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC

from mmr_dist.svm.grid_search import Hyperparameters, score_grid, select_hyperparameters
from mmr_dist.svm.settings import SvmSettings
from tests.svm.synthetic import create_blobs

SETTINGS = SvmSettings(gammas=(0.05, 0.5), costs=(0.5, 4, 32))


def test_errors_are_those_of_scikit_learns_grid_search():
    features, targets = create_blobs(count_per_class=20)
    folds = np.arange(60) // 20
    errors = sum(score_grid(features, targets, folds != fold, 3, SETTINGS)["errors"] for fold in range(3))
    for label in range(3):
        search = GridSearchCV(SVC(), {"C": SETTINGS.costs, "gamma": SETTINGS.gammas}, cv=PredefinedSplit(folds))
        accuracy = search.fit(features, targets.labels == label).cv_results_["mean_test_score"]
        np.testing.assert_allclose(errors[:, :, label], 60 * (1 - accuracy.reshape(3, 2).T), atol=1e-6)


def test_classes_absent_from_training_are_not_scored():
    features, targets = create_blobs(count_per_class=10)
    training = (np.arange(30) < 15) & (targets.labels != 2)
    assert score_grid(features, targets, training, 3, SETTINGS)["scored"].tolist() == [5, 5, 0]


def create_totals(errors, losses, scored):
    by_class = {"errors": errors, "losses": losses}
    return {name: np.moveaxis(values, 0, 2) for name, values in by_class.items()} | {"scored": np.array(scored)}


def test_gamma_is_shared_and_c_minimizes_errors_then_loss():
    errors = np.array([[[0, 9, 9], [3, 2, 1]], [[9, 9, 9], [2, 2, 3]]])
    losses = np.array([[[0, 0, 0], [0, 0, 99]], [[0, 0, 0], [5, 4, 0]]])
    assert select_hyperparameters(create_totals(errors, losses, [4, 4]), SETTINGS) == Hyperparameters(0.5, (32, 4))


def test_class_without_validation_samples_uses_pooled_c():
    errors = np.array([[[5, 1, 5], [9, 9, 9]], [[0, 3, 3], [0, 0, 0]]])
    assert select_hyperparameters(create_totals(errors, errors, [4, 0]), SETTINGS) == Hyperparameters(0.05, (4, 4))
