import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mmr_dist.logo.pca import fit_projection, sum_moments
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.svm.sampling import SampleTargets

MATRICES = (np.random.default_rng(0).normal(1, 1, (40, 6, 5)) * np.arange(1, 6)).astype(np.float32)


def fit_test_projection(matrices, **settings):
    moments = sum_moments(matrices, np.ones((1, len(matrices)), bool))
    targets = SampleTargets.from_labels(np.arange(len(matrices)) % 2)
    return fit_projection(moments[0], matrices, targets, LogoSettings(**{"whitening": False} | settings))


def test_sums_of_blocks_add_up_to_the_sums_of_a_subset():
    masks = np.arange(40)[None] % 3 > 0
    first, second = sum_moments(MATRICES[:15], masks[:, :15]), sum_moments(MATRICES[15:], masks[:, 15:])
    np.testing.assert_allclose(first + second, sum_moments(MATRICES[masks[0]], masks[:, masks[0]]), atol=1e-3)


def test_axes_are_the_singular_vectors_of_the_centred_rows_and_columns():
    projection = fit_test_projection(MATRICES, components=2, row_components=3)
    centred = MATRICES - MATRICES.mean(axis=0)
    of_rows = np.linalg.svd(centred.reshape(-1, 5))[2][:2]
    of_columns = np.linalg.svd(centred.transpose(0, 2, 1).reshape(-1, 6))[2][:3]
    np.testing.assert_allclose(np.abs(of_rows @ projection.column_axes), np.eye(2), atol=1e-4)
    np.testing.assert_allclose(np.abs(projection.row_axes @ of_columns.T), np.eye(3), atol=1e-4)


def test_paper_features_keep_every_row_and_span_zero_to_one():
    features = fit_test_projection(MATRICES, components=2, row_components=0, scaling="each")(MATRICES)
    assert features.shape == (40, 12)
    np.testing.assert_allclose([features.min(axis=0), features.max(axis=0) - 1], 0, atol=1e-6)


@pytest.mark.parametrize("whitening", [False, True])
def test_scaling_together_makes_the_mean_squared_distance_one(whitening):
    features = fit_test_projection(MATRICES, whitening=whitening)(MATRICES)
    assert cdist(features, features, "sqeuclidean").mean() == pytest.approx(1, abs=1e-4)


def test_whitening_keeps_the_principal_subspace():
    scaled = fit_test_projection(MATRICES)(MATRICES)
    projection = fit_test_projection(MATRICES, whitening=True, whitened_features=4)
    assert projection(MATRICES).shape == (40, projection.feature_count) == (40, 4)
    np.testing.assert_allclose(np.linalg.svd(scaled)[2][4:] @ projection.whitening, 0, atol=1e-3)


@pytest.mark.parametrize("scaling", ["each", "together"])
def test_identical_images_are_not_divided_by_zero(scaling):
    same = MATRICES[[0, 0, 0]]
    np.testing.assert_allclose(fit_test_projection(same, scaling=scaling, whitening=True)(same), 0, atol=1e-4)
