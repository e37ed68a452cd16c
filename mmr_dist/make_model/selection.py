"""Selects and refines the keypoints that represent one class."""

from typing import NamedTuple

import numpy as np

from mmr_dist.make_model.entropy import rank_by_entropy
from mmr_dist.make_model.keypoint_classifier import create_search_config
from mmr_dist.make_model.match_features import MatchFeatures
from mmr_dist.make_model.matching import KeypointSets, SearchConfig, match_areas, pool_similarities
from mmr_dist.make_model.one_vs_rest import ANCHOR_SPACING, OneVsRestSet, order_by_spacing
from mmr_dist.make_model.settings import MakeModelSettings

_CANDIDATES_PER_SELECTED = 4
_MIN_CANDIDATES = 128
_SHORTLIST_FRACTION = 0.65
_CANDIDATE_SPACING = 3.0
_CORRELATION_LENGTH = 7.0  # grid steps; closer keypoints tend to lie on one part, which a facelift or glare changes
_EMPIRICAL_COVARIANCE_WEIGHT = 0.25
_REFINEMENT_ITERATIONS = 2
_NEGATIVE_WEIGHT = 0.7
_NEGATIVE_INVERSE_TEMPERATURE = 15.0
# Descriptors averaged over few images are noisy and score lower. Scaling them up removes the bias against rare classes.
_SINGLE_IMAGE_NOISE = 0.6


class SelectedKeypoints(NamedTuple):
    """The keypoints that represent one class, anchors first."""

    pool_indices: np.ndarray
    descriptors: np.ndarray  # float32 (selected, dimensions)
    positions: np.ndarray  # float32 (selected, 2)
    offset: float  # the mean score of the negatives


class SelectionResult(NamedTuple):
    selected: SelectedKeypoints
    pool: np.ndarray  # pool indices of the positive training keypoints
    entropy: np.ndarray  # aligned with `pool`

    @property
    def is_selected(self) -> np.ndarray:
        return np.isin(self.pool, self.selected.pool_indices)


class _ViewMatches(NamedTuple):
    similarity: np.ndarray  # (views, keypoints)
    positions: np.ndarray  # (views, keypoints, 2)
    descriptors: np.ndarray  # (views, keypoints, dimensions): each view's descriptors at `positions`


def select_class_keypoints(
    samples: OneVsRestSet, features: MatchFeatures, held_out: int, settings: MakeModelSettings, rng: np.random.Generator
) -> SelectionResult:
    """Excludes the fold `held_out`. Selects nothing if no positive keypoint or no negative remains."""
    positives, negatives = ([samples.views[view].dense for view in subset] for subset in samples.split_views(held_out))
    usable = np.flatnonzero(samples.get_training_mask(held_out)[samples.pool.sample_indices] & bool(negatives))
    is_positive = samples.is_positive[samples.pool.sample_indices[usable]]
    ranking = rank_by_entropy(
        features.binned[:, usable], is_positive, settings.rounds, settings.bins, settings.bin_scale
    )
    pool = usable[is_positive]
    orders = {
        "lowest-entropy": ranking.order,
        "highest-entropy": ranking.order[::-1],
        "random": rng.permutation(len(pool)),
    }
    order = pool[orders[settings.selection]]
    descriptors = samples.pool.sift if settings.matcher == "nearest" else samples.pool.keypoints.descriptors
    if settings.matcher == "nearest" or not len(pool):
        head = order[: settings.count_selected(len(pool))]
        selected = SelectedKeypoints(head, descriptors[head].astype(np.float32), features.positions[head], 0.0)
    else:
        search = create_search_config(settings.matcher, samples.extractor.grid, settings.reach)
        selected = _select_for_area_matching(
            order, descriptors, features.positions, positives, negatives, search, settings
        )
    return SelectionResult(selected, pool, ranking.entropy)


def _select_for_area_matching(
    order: np.ndarray,
    descriptors: np.ndarray,
    positions: np.ndarray,
    positives: list[np.ndarray],
    negatives: list[np.ndarray],
    search: SearchConfig,
    settings: MakeModelSettings,
) -> SelectedKeypoints:
    count = settings.count_selected(len(order))
    should_spread = settings.spread and settings.selection != "random" and count < len(order)
    selected = _shortlist_candidates(order, positions, count) if should_spread else order[:count]
    selected = selected[order_by_spacing(positions[selected], ANCHOR_SPACING)]
    descriptors, positions = descriptors[selected], positions[selected]
    if settings.refine:
        descriptors, positions, positive_matches, negative_matches = _refine_descriptors(
            descriptors, positions, positives, negatives, search
        )
    elif should_spread:
        positive_matches, negative_matches = (
            _match_views(views, descriptors, positions, search) for views in (positives, negatives)
        )
    if should_spread:
        positive_similarity, negative_similarity = (
            np.einsum("vkd,kd->vk", subset.descriptors, descriptors) for subset in (positive_matches, negative_matches)
        )
        chosen = _select_complementary(
            positive_similarity, negative_similarity, positions, columns=positives[0].shape[1], count=count
        )
        selected, descriptors, positions = selected[chosen], descriptors[chosen], positions[chosen]
    image_count = len(positives) / 2  # the views include mirror images
    descriptors = descriptors * np.float32(np.sqrt(1 + _SINGLE_IMAGE_NOISE / image_count))
    similarity = _match_views(negatives, descriptors, positions, search).similarity
    offset = pool_similarities(similarity.ravel(), np.arange(len(negatives)).repeat(count), len(negatives)).mean()
    return SelectedKeypoints(selected, descriptors, positions, float(offset))


def _shortlist_candidates(order: np.ndarray, positions: np.ndarray, count: int) -> np.ndarray:
    """Returns a multiple of `count` candidates from the start of `order`, spatially spread."""
    candidate_count = max(_CANDIDATES_PER_SELECTED * count, _MIN_CANDIDATES)
    head = order[: max(2 * count, round(_SHORTLIST_FRACTION * len(order)))]
    return head[order_by_spacing(positions[head], _CANDIDATE_SPACING)[:candidate_count]]


def _refine_descriptors(
    descriptors: np.ndarray,
    positions: np.ndarray,
    positives: list[np.ndarray],
    negatives: list[np.ndarray],
    search: SearchConfig,
) -> tuple[np.ndarray, np.ndarray, _ViewMatches, _ViewMatches]:
    """Replaces each descriptor by the mean of its positive matches minus a fraction of its hard-negative matches.

    Returns the descriptors, their mean positions, and the positive and negative matches.
    """
    for _ in range(_REFINEMENT_ITERATIONS):
        positive_matches = _match_views(positives, descriptors, positions, search)
        # Weighting by similarity limits the influence of label errors and rare variants.
        descriptors = _normalize_rows(
            np.einsum("vkd,vk->kd", positive_matches.descriptors, np.maximum(positive_matches.similarity, 0.02))
        )
        positions = positive_matches.positions.mean(axis=0, dtype=np.float32)
    negative_matches = _match_views(negatives, descriptors, positions, search)
    weights = np.exp(_NEGATIVE_INVERSE_TEMPERATURE * negative_matches.similarity.mean(axis=1))
    shared = np.einsum("vkd,v->kd", negative_matches.descriptors, weights / weights.sum())
    return _normalize_rows(descriptors - _NEGATIVE_WEIGHT * shared), positions, positive_matches, negative_matches


def _select_complementary(
    positives: np.ndarray, negatives: np.ndarray, positions: np.ndarray, columns: int, count: int
) -> np.ndarray:
    """Greedy forward selection that maximizes the Fisher separation of the summed similarity.

    The covariance from a few dozen views is shrunk towards a prior in which nearby and mirrored positions correlate.
    """
    mean_difference = positives.mean(axis=0) - negatives.mean(axis=0)
    residuals = np.vstack([(subset - subset.mean(axis=0)) / np.sqrt(len(subset)) for subset in (positives, negatives)])
    empirical_variance = np.square(residuals).sum(axis=0)
    prior = (1 - _EMPIRICAL_COVARIANCE_WEIGHT) * empirical_variance.mean() + 1e-9
    mirrored = positions * (-1, 1) + (columns - 1, 0)
    added_variance = _EMPIRICAL_COVARIANCE_WEIGHT * empirical_variance + prior * (
        1 + _compute_spatial_correlation(positions, mirrored) / 2
    )
    chosen: list[int] = []
    total_difference = total_variance = 0.0
    for _ in range(count):
        separation = (total_difference + mean_difference) / np.sqrt(np.maximum(total_variance + added_variance, 1e-12))
        separation[chosen] = -np.inf
        best = int(separation.argmax())
        chosen.append(best)
        total_difference, total_variance = (
            total_difference + mean_difference[best],
            total_variance + added_variance[best],
        )
        correlation = (
            _compute_spatial_correlation(positions, positions[best])
            + _compute_spatial_correlation(positions, mirrored[best]) / 2
        )
        added_variance += 2 * (_EMPIRICAL_COVARIANCE_WEIGHT * (residuals[:, best] @ residuals) + prior * correlation)
    return np.array(chosen)


def _compute_spatial_correlation(positions: np.ndarray, others: np.ndarray) -> np.ndarray:
    dx, dy = (positions - others).T
    return np.exp((dx * dx + dy * dy) / (-2 * _CORRELATION_LENGTH**2))


def _match_views(
    views: list[np.ndarray], descriptors: np.ndarray, positions: np.ndarray, search: SearchConfig
) -> _ViewMatches:
    keypoints = KeypointSets.concatenate([descriptors], [positions])
    similarity, matched_positions = map(
        np.array, zip(*(match_areas(dense, keypoints, search) for dense in views), strict=True)
    )
    matched = np.array(
        [
            dense[view_positions[:, 1], view_positions[:, 0]]
            for dense, view_positions in zip(views, matched_positions, strict=True)
        ]
    )
    return _ViewMatches(similarity, matched_positions, matched)


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return (vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)).astype(np.float32)
