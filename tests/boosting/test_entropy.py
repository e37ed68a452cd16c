import numpy as np
from scipy.stats import entropy

from mmr_dist.boosting.adaboost import boost
from mmr_dist.boosting.entropy import WeightHistory, compute_weight_entropy
from mmr_dist.boosting.settings import BoostSettings
from tests.boosting.reference import make_problem


def test_entropy_matches_manual_calculation():
    # The mean is 1, so bins lie at 0 and 4. A weight of 2 is half in each, and 1 is a quarter in the second.
    weights = np.array([[0, 2, 1, 1, 0, 0, 4, 0], [0, 2, 1, 1, 4, 0, 0, 0]], np.float32)
    quarter = entropy([3, 1], base=2)
    np.testing.assert_allclose(compute_weight_entropy(weights, 500, "mean"), [0, 1, quarter, quarter, 1, 0, 1, 0])
    assert compute_weight_entropy(weights, 4, "largest").tolist() == [0, 0, 0, 0, 1, 0, 1, 0]


def test_entropy_matches_reference_histogram():
    weights, bins = np.random.default_rng(0).lognormal(0, 2, (20, 100)), 5
    counts = np.zeros((100, bins + 1))
    for (round_, sample), weight in np.ndenumerate(weights):
        lower, upper_fraction = divmod(min(weight / weights[round_].mean() / 4, bins - 1), 1)
        counts[sample, int(lower) : int(lower) + 2] += 1 - upper_fraction, upper_fraction
    np.testing.assert_allclose(
        compute_weight_entropy(weights, bins, "mean"), entropy(counts, base=2, axis=1), atol=1e-8
    )
    plain = [entropy(np.histogram(column, 50, (0, weights.max()))[0], base=2) for column in weights.T]
    np.testing.assert_allclose(compute_weight_entropy(weights, 50, "largest"), plain, atol=1e-8)


def test_entropy_separates_easy_and_hard_samples():
    binned, labels = make_problem(features=16, samples=60_000, strength=0.7)
    history = WeightHistory(labels)
    result = boost(binned, labels, BoostSettings(rounds=20), observe=history)

    assert history.weights.shape == (20, labels.sum())
    assert history.weights.max() < 1 / 500  # so equal bins on [0, 1] would give nothing but zeros
    is_right = result.scores[labels][np.argsort(compute_weight_entropy(history.weights, 500, "mean"))] > 0
    assert is_right[:5000].mean() > 0.95
    assert is_right[-5000:].mean() < 0.7
