"""Searches warped views of a region for the one that a template matches best."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mmr_dist.make_model.alignment import (
    RegionContext,
    create_rotation,
    estimate_roll,
    fit_homography,
    sharpen_horizontally,
)
from mmr_dist.make_model.descriptors import DescriptorExtractor
from mmr_dist.make_model.image_quality import compute_match_weights
from mmr_dist.make_model.matching import KeypointSets, SearchConfig, match_areas, pool_similarities

MIN_ROLL = np.radians(3)  # the pose search covers less
KEYSTONES = (-0.15, 0.15)  # the hypotheses for a camera to either side
KEYSTONE_HEIGHT = 0.85
GOOD_SCORE = 0.25  # a view with this template score needs no further hypothesis
SHORTLIST_SIZE = 32  # templates that are matched in the views after the roll is corrected
ALIGNMENT_RADIUS = 3  # grid steps
MIN_ALIGNMENT_KEYPOINTS = 16
SMALL_CORRECTION = 0.06  # in every entry of a homography; a larger one is refined once more


class _View(NamedTuple):
    homography: np.ndarray
    dense: np.ndarray
    scores: np.ndarray  # per template; -inf for one that was not matched


@dataclass(frozen=True)
class TemplateMatcher:
    extractor: DescriptorExtractor
    keypoints: KeypointSets  # one set per template
    offsets: np.ndarray
    config: SearchConfig

    def score_templates(
        self, dense: np.ndarray, templates: np.ndarray | None = None, grid_weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each template's pooled similarity minus its offset; -inf for those not in `templates`."""
        if templates is None or len(templates) == len(self.offsets):
            keypoints, templates = self.keypoints, np.arange(len(self.offsets))
        else:
            keypoints = self.keypoints.select_sets(templates)
        similarity, matched = match_areas(dense, keypoints, self.config)
        weights = None if grid_weights is None else grid_weights[matched[:, 1], matched[:, 0]]
        scores = np.full(len(self.offsets), -np.inf)
        scores[templates] = pool_similarities(similarity, keypoints.set_indices, len(templates), weights)
        return scores - self.offsets

    def search_views(self, context: RegionContext, dense: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return each template's best score over the views.

        `dense` and `scores` are those of the unwarped region. A template that scores -inf there is ignored.
        """
        is_candidate = np.isfinite(scores)
        views = [_View(np.eye(3), dense, scores)]
        templates = None

        def add_view(homography: np.ndarray, sharpen: bool = False) -> None:
            pixels = context.warp(homography)
            dense = self.extractor.compute_dense_descriptors(sharpen_horizontally(pixels) if sharpen else pixels)
            grid_weights = compute_match_weights(pixels.astype(np.float32)) if context.is_brightened else None
            scores = self.score_templates(dense, templates, grid_weights)
            views.append(_View(homography, dense, np.where(is_candidate, scores, -np.inf)))

        def get_best_view() -> _View:
            return max(views, key=lambda view: view.scores.max())

        if context.is_brightened:
            add_view(np.eye(3))
        roll = estimate_roll(context.warp(np.eye(3)))
        if abs(roll) > MIN_ROLL:
            add_view(create_rotation(roll))
        templates = np.sort(np.argsort(-np.max([view.scores for view in views], axis=0))[:SHORTLIST_SIZE])
        if get_best_view().scores.max() < GOOD_SCORE:
            for keystone in KEYSTONES:
                add_view(np.array([[1, 0, 0], [np.tan(roll), KEYSTONE_HEIGHT, 0], [keystone, 0, 1]]))
        view = get_best_view()
        keypoints = self.keypoints.select_sets(view.scores.argmax(keepdims=True))
        if len(keypoints.positions) >= MIN_ALIGNMENT_KEYPOINTS:
            for _ in range(2):
                correction = self._fit_correction(view.dense, keypoints)
                add_view(view.homography @ correction)
                view = views[-1]
                if np.abs(correction - np.eye(3)).max() < SMALL_CORRECTION:
                    break
        if get_best_view().scores.max() < GOOD_SCORE:
            add_view(get_best_view().homography, sharpen=True)
        return np.max([view.scores for view in views], axis=0)

    def _fit_correction(self, dense: np.ndarray, keypoints: KeypointSets) -> np.ndarray:
        similarity, matched = match_areas(dense, keypoints, self.config._replace(search_radius=ALIGNMENT_RADIUS))
        return fit_homography(keypoints.positions, matched, similarity, self.extractor.size)
