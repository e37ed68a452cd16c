"""Boosting features of a keypoint: its similarity in one positive image minus that in one negative image.

Descriptor values hardly predict the class, and aggregated similarities would make most keypoints equally easy to
classify. With one image pair per feature, a keypoint is easy only if it separates every pair.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmr_dist.make_model.matching import SearchConfig, match_areas
from mmr_dist.make_model.one_vs_rest import OneVsRestSet

PAIR_COUNT = 32
_BINS_PER_SIMILARITY = 127


@dataclass(frozen=True)
class MatchFeatures:
    """Covers every keypoint of the pool. The columns of held-out samples are filled too and must not be used."""

    binned: np.ndarray  # uint8 (PAIRS, keypoints); 128 is no difference
    positions: np.ndarray  # float32 (keypoints, 2): mean matched position over the positives


def compute_match_features(samples: OneVsRestSet, search: SearchConfig, folds: Sequence[int]) -> list[MatchFeatures]:
    """Returns the features with each of `folds` held out. Matching dominates the cost and runs once."""
    keypoints = samples.pool.keypoints
    matches = [match_areas(view.dense, keypoints, search) for view in samples.views]
    similarity, matched_positions = (np.array(column) for column in zip(*matches, strict=True))
    sample_indices = np.array([view.sample_index for view in samples.views])
    is_other_group = samples.groups[sample_indices][:, None] != samples.groups[samples.pool.sample_indices]
    is_other_sample = np.arange(len(sample_indices))[:, None] != samples.pool.sample_indices
    features = []
    for fold in folds:
        positives, negatives = samples.split_views(fold)
        if not len(positives) or not len(negatives):
            features.append(
                MatchFeatures(np.full((PAIR_COUNT, len(keypoints.positions)), 128, np.uint8), keypoints.positions)
            )
            continue
        # A class with a single group falls back to that group's mirror images and near-duplicates.
        is_valid = np.where(
            is_other_group[positives].any(axis=0), is_other_group[positives], is_other_sample[positives]
        )
        difference = _tile_similarities(similarity[positives], is_valid) - _tile_similarities(
            similarity[negatives], is_other_group[negatives]
        )
        binned = np.clip(np.rint(128 + _BINS_PER_SIMILARITY * difference), 0, 255).astype(np.uint8)
        features.append(MatchFeatures(binned, matched_positions[positives].mean(axis=0, dtype=np.float32)))
    return features


def _tile_similarities(similarity: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Tiles (views, keypoints) similarities to PAIR_COUNT rows. Invalid entries get the mean of the valid ones."""
    mean = similarity.sum(axis=0, where=is_valid) / np.maximum(is_valid.sum(axis=0), 1)
    return np.where(is_valid, similarity, mean)[np.arange(PAIR_COUNT) % len(similarity)]
