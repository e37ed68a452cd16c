import numpy as np

from mmr_dist.svm.whitening import fit_within_class_whitening


def test_within_class_covariance_becomes_isotropic():
    rng, labels = np.random.default_rng(0), np.arange(4000) % 2
    features = rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 3)) + 50 * labels[:, None]

    covariance = np.cov((features @ fit_within_class_whitening(features, labels, 0))[labels == 0].T)

    np.testing.assert_allclose(covariance / covariance[0, 0], np.eye(3), atol=0.1)


def test_one_sample_per_class_gives_identity():
    np.testing.assert_allclose(fit_within_class_whitening(np.eye(3), np.arange(3), 1), np.eye(3), atol=1e-6)
