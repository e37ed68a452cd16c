"""Exact paired tests, for comparing two models on the same images."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_MAX_EXACT_TOTAL = 2000  # above this sum of absolute differences, the normal approximation replaces the convolution


class SignFlipResult(NamedTuple):
    p_value: float
    min_p_value: float  # the p-value if every nonzero difference had been positive


def run_sign_flip_test(differences: np.ndarray, units: np.ndarray) -> SignFlipResult:
    """Test whether the integer `differences` sum to more than chance, flipping the signs of whole `units`.

    With one object per unit, this is the exact one-sided McNemar test.
    """
    sums = np.bincount(units, differences).astype(np.int64)
    magnitudes = np.abs(sums[sums != 0])
    total, min_p_value = int(magnitudes.sum()), 0.5 ** len(magnitudes)
    if total > _MAX_EXACT_TOTAL:
        p_value = NormalDist().cdf(-sums.sum() / math.sqrt(magnitudes @ magnitudes))
        return SignFlipResult(max(p_value, min_p_value), min_p_value)
    probabilities = np.zeros(total + 1)  # of each sum of the positive differences
    probabilities[0] = 1
    for magnitude in magnitudes.tolist():
        probabilities = (probabilities + np.roll(probabilities, magnitude)) / 2
    return SignFlipResult(float(probabilities[sums[sums > 0].sum() :].sum()), min_p_value)


def compute_tarone_threshold(results: Sequence[SignFlipResult], alpha: float) -> float:
    """Return the p-value threshold that bounds the family-wise error rate of `results` by `alpha`.

    Tarone's correction is Bonferroni's, counting only the tests with enough differences to reach the threshold.
    """
    min_p_values = np.array([result.min_p_value for result in results])
    count = 1
    while np.count_nonzero(min_p_values <= alpha / count) > count:
        count += 1
    return alpha / count
