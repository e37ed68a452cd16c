import numpy as np
import pytest

from mmr_dist.boosting.working_set import compute_resampling_rounds, sample_working_set


@pytest.mark.parametrize("score_std", [0, 1, 6])
def test_working_set_estimates_the_exponential_loss(score_std):
    rng = np.random.default_rng(0)
    scores = rng.normal(-5, score_std, 100_000)
    indices, weights = sample_working_set(scores, 4000, rng)
    assert 3400 < len(indices) < 4200
    assert weights.sum() == pytest.approx(1, rel=0.1)
    assert weights @ np.exp(scores[indices]) == pytest.approx(np.exp(scores).mean(), rel=0.05)


def test_working_set_holds_every_hard_negative():
    scores = np.where(np.arange(50_000) % 100, -10.0, 0.0)
    indices, _ = sample_working_set(scores, 2000, np.random.default_rng(0))
    assert np.count_nonzero(scores[indices] == 0) == 500


@pytest.mark.parametrize(
    ("rounds", "expected"), [(1, [0, 1]), (255, [0, 255]), (256, [0, 128, 256]), (768, [0, 128, 384, 768])]
)
def test_resampling_rounds_cover_all_rounds(rounds, expected):
    assert compute_resampling_rounds(rounds) == expected
