import numpy as np

from mmr_dist.logo.augmentation import AugmentationPlan, plan_augmentation
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.svm.sampling import NO_CLASS


def test_in_a_large_set_only_rare_classes_get_copies():
    labels = np.repeat([0, 1], [9000, 5])
    plan = plan_augmentation(labels, LogoSettings(), np.random.default_rng(0))
    assert set(plan.copy_counts[labels == 0]) == {0} and set(plan.copy_counts[labels == 1]) == {31}
    assert plan.negative_counts.sum() == 1000


def test_class_ignores_its_own_rotated_negatives():
    plan = AugmentationPlan(copy_counts=np.array([1, 0]), negative_counts=np.array([1, 1]))
    targets = plan.create_targets(np.array([0, 1]))
    assert plan.image_indices.tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert targets.labels.tolist() == [0, 0, 0, NO_CLASS, 1, 1, NO_CLASS]
    assert np.multiply(*targets.encode_one_vs_rest(0)).tolist() == [1, 1, 0, -1, -1, -1, -1]


def test_oversampling_stops_at_the_commonest_class():
    labels = np.repeat([0, 1, 2], [20, 10, 2])
    plan = plan_augmentation(labels, LogoSettings(), np.random.default_rng(0))
    assert np.bincount(labels, 1 + plan.copy_counts).tolist() == [160, 160, 64]
