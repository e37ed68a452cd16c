import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mmr_dist.svm.sampling import bootstrap_stratified, cap_counts, subsample_stratified

STRATA = np.repeat([0, 1, 3], [500, 1, 30])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(0, 50), min_size=1, max_size=6), st.integers(0, 200))
def test_cap_counts_uses_highest_cap_within_budget(requested, budget):
    cap = max((top for top in range(1, 51) if np.minimum(requested, top).sum() <= budget), default=1)
    np.testing.assert_array_equal(cap_counts(np.array(requested), budget), np.minimum(requested, cap))


def test_a_subsample_keeps_small_classes_whole():
    assert np.bincount(STRATA[subsample_stratified(STRATA, 100, np.random.default_rng(0))]).tolist() == [69, 1, 0, 30]


def test_bootstrap_samples_every_class_with_replacement():
    counts = bootstrap_stratified(STRATA, 0.8, 10_000, np.random.default_rng(0))
    assert np.bincount(STRATA, counts).tolist() == [400, 1, 0, 24]
    assert counts.max() > 1
    assert bootstrap_stratified(STRATA, 0.8, 100, np.random.default_rng(0)).sum() == 100
