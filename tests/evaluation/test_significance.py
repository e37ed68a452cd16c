from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest

from mmr_dist.evaluation.significance import SignFlipResult, compute_tarone_threshold, run_sign_flip_test


@pytest.mark.parametrize(("lost", "gained"), [(5, 0), (9, 3), (2, 7), (1300, 1200)])
def test_single_objects_match_the_binomial_test(lost, gained):
    differences = np.repeat([1, -1, 0], [lost, gained, 20])
    result = run_sign_flip_test(differences, np.arange(len(differences)))
    assert result.p_value == pytest.approx(binomtest(lost, lost + gained, alternative="greater").pvalue, rel=0.05)


def test_groups_match_the_enumeration_of_all_signs():
    rng = np.random.default_rng(0)
    differences, units = rng.choice([-1, 0, 1, 1], 40), rng.integers(8, size=40)
    sums = np.bincount(units, differences)
    expected = np.mean([sums @ signs >= sums.sum() for signs in product([-1, 1], repeat=len(sums))])
    assert run_sign_flip_test(differences, units).p_value == pytest.approx(expected)


def test_tarone_counts_only_tests_that_can_reach_the_threshold():
    results = [SignFlipResult(1, 0.001)] * 2 + [SignFlipResult(1, 0.25)] * 100
    assert compute_tarone_threshold(results, 0.05) == 0.025
