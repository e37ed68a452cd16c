"""Confidence intervals that account for correlation between the images of a group."""

from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist

import numpy as np

from mmr_dist.core.hashing import create_rng
from mmr_dist.data.dataset import Sample
from mmr_dist.data.deduplication.grouping import DisjointSets
from mmr_dist.data.labels import get_group_key

Interval = tuple[float, float]
type GroupIds = Mapping[str, int]  # the result of `find_groups`, by sample URI

CONFIDENCE = 0.95
_BOOTSTRAP_RESAMPLES = 200


def assign_units(samples: Sequence[Sample], groups: GroupIds | None = None) -> np.ndarray:
    """Return a zero-based id for each sample, equal for samples that are not independent.

    `groups` are the splitter's. Without them, only the `group` values and the file are compared.
    """
    if groups is None:
        sets = DisjointSets(len(samples))
        sets.merge_equal_keys([[sample.uri, *map(get_group_key, sample.groups)] for sample in samples])
        group_ids = sets.roots.tolist()
    else:
        group_ids = [groups[sample.uri] for sample in samples]
    unit_ids: dict[int, int] = {}
    return np.array([unit_ids.setdefault(group_id, len(unit_ids)) for group_id in group_ids], np.intp)


def compute_wilson_interval(proportion: float, count: float) -> Interval:
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    centre = (proportion * count + z * z / 2) / (count + z * z)
    half_width = z / (count + z * z) * (max(0.0, proportion * (1 - proportion)) * count + z * z / 4) ** 0.5
    return max(0.0, min(proportion, centre - half_width)), min(1.0, max(proportion, centre + half_width))


def compute_proportion_interval(successes: np.ndarray, units: np.ndarray) -> Interval:
    """Return Wilson's interval at the effective sample size implied by the variance between `units`."""
    proportion, count = float(successes.mean()), len(successes)
    residuals = np.bincount(units, successes - proportion)
    variance = float(residuals @ residuals) / count**2
    effective_count = min(count, proportion * (1 - proportion) / variance) if variance > 1e-20 else len(residuals)
    return compute_wilson_interval(proportion, effective_count)


def compute_bootstrap_interval(statistic: Callable[[np.ndarray], float], unit_count: int) -> Interval:
    """Return the percentile interval of `statistic`, which takes the number of times each unit was resampled."""
    rng = create_rng(0, "bootstrap")
    estimates = [
        statistic(np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count))
        for _ in range(_BOOTSTRAP_RESAMPLES)
    ]
    low, high = np.quantile(estimates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    return low, high
