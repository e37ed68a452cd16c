"""The graph of the keypoint classifier and its view search."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mmr_dist.bundle.onnx_export.alignment import RegionContext, estimate_roll, fit_homography, sharpen_horizontally
from mmr_dist.bundle.onnx_export.builder import Tensor
from mmr_dist.bundle.onnx_export.descriptors import compute_dense_descriptors
from mmr_dist.bundle.onnx_export.image_quality import compute_match_weights
from mmr_dist.bundle.onnx_export.images import BoxTensors, crop_and_resize, resize_image
from mmr_dist.bundle.onnx_export.matching import AreaMatcher, Template
from mmr_dist.make_model import keypoint_classifier as reference
from mmr_dist.make_model import view_search
from mmr_dist.make_model.framing import compute_frame_size
from mmr_dist.make_model.keypoint_classifier import KeypointClassifier, create_search_config

_MIN_SCORE = -1e9  # of a template that was not matched
_ASPECT_OCTAVES, _ASPECT_STEPS = 4, 60  # the range and the resolution per octave of the table of frame sizes


class _View(NamedTuple):
    homography: Tensor
    dense: Tensor
    scores: Tensor  # per template


def score_keypoints(classifier: KeypointClassifier, rgb: Tensor, region: BoxTensors) -> tuple[Tensor, Tensor]:
    """Return the (labels,) class scores and the open-set score of `region`."""
    graph, extractor = rgb.graph, classifier.extractor
    frame = resize_image(_extract_front(rgb, region), *(graph.add_constant(float(side)) for side in extractor.size))
    scorer = _ViewScorer(classifier)
    view = scorer.score_view(graph.add_constant(np.eye(3)), frame)
    scores = _reduce_to_classes(classifier, view.scores)

    def search_views() -> list[Tensor]:
        context = RegionContext.from_region(rgb, region, extractor.size)
        return [context.score_gain * _reduce_to_classes(classifier, scorer.search_views(context, view))]

    if classifier.align:
        is_uncertain = _compute_open_set_score(scores) < reference.CONFIDENT_SCORE
        (scores,) = graph.add_conditional(is_uncertain, search_views, [scores])
    return scores, _compute_open_set_score(scores)


@dataclass(frozen=True)
class _ViewScorer:
    classifier: KeypointClassifier

    @cached_property
    def _matcher(self) -> AreaMatcher:
        grid = self.classifier.extractor.grid
        return AreaMatcher(grid, create_search_config(self.classifier.matcher, grid, self.classifier.reach))

    def score_view(
        self,
        homography: Tensor,
        frame: Tensor,
        templates: Tensor | None = None,
        is_brightened: Tensor | None = None,
        sharpen: bool = False,
    ) -> _View:
        """Match the `templates`, by default all of them, in `frame`."""
        graph, offsets = frame.graph, self.classifier.offsets
        indices = templates or graph.add_constant(np.arange(len(offsets)))
        dense = compute_dense_descriptors(self.classifier.extractor, sharpen_horizontally(frame) if sharpen else frame)
        weights = graph.add_constant(np.ones(np.prod(self.classifier.extractor.grid)))
        if is_brightened:
            (weights,) = graph.add_conditional(is_brightened, lambda: [compute_match_weights(frame)], [weights])

        def score_template(position: Tensor) -> list[Tensor]:
            template = Template.from_index(self.classifier.keypoints, indices.take(position))
            return [self._matcher.score_template(dense, template, weights)]

        (similarities,) = graph.add_loop(indices.apply("Size"), score_template)
        scores = graph.add_node("ScatterElements", np.full(len(offsets), _MIN_SCORE), indices, similarities)
        return _View(homography, dense, scores - offsets)

    def search_views(self, context: RegionContext, best: _View) -> Tensor:
        """Return each template's best score over the views. `best` starts as the unwarped view."""
        graph, identity = best.scores.graph, best.homography

        def add_view(best: _View, homography: Tensor, templates: Tensor | None = None) -> _View:
            return _merge_views(
                best, self.score_view(homography, context.warp(homography), templates, context.is_brightened)
            )

        def update_if(condition: Tensor, build_view: Callable[[], _View]) -> _View:
            return _View(*graph.add_conditional(condition, build_view, best))

        def add_keystone_view(index: Tensor, *best: Tensor) -> _View:
            matrices = [[[1, 0, 0], [0, view_search.KEYSTONE_HEIGHT, 0], [k, 0, 1]] for k in view_search.KEYSTONES]
            shear = roll.apply("Tan") * _create_unit_matrix(1, 0)
            homography = graph.add_constant(np.array(matrices)).take(index) + shear
            return add_view(_View(*best), homography, shortlist)

        def add_sharpened_view() -> _View:
            view = self.score_view(
                best.homography, context.warp(best.homography), shortlist, context.is_brightened, sharpen=True
            )
            return _merge_views(best, view)

        best = update_if(context.is_brightened, lambda: add_view(best, identity))
        roll = estimate_roll(context.warp(identity))
        generator = _create_unit_matrix(1, 0) - _create_unit_matrix(0, 1)
        rotation = roll.apply("Cos") * np.diag([1.0, 1, 0]) + roll.apply("Sin") * generator + _create_unit_matrix(2, 2)
        best = update_if(abs(roll) > view_search.MIN_ROLL, lambda: add_view(best, rotation))
        shortlist = best.scores.find_largest(min(view_search.SHORTLIST_SIZE, len(self.classifier.offsets)))[1]
        keystone_count = (best.scores.reduce("Max") < view_search.GOOD_SCORE).select(len(view_search.KEYSTONES), 0)
        best = self._refine_view(context, _View(*graph.add_loop(keystone_count, add_keystone_view, best)), shortlist)
        return update_if(best.scores.reduce("Max") < view_search.GOOD_SCORE, add_sharpened_view).scores

    def _refine_view(self, context: RegionContext, best: _View, shortlist: Tensor) -> _View:
        """Add up to two views, each aligned to the best template by the matches in the view before it."""
        template = Template.from_index(self.classifier.keypoints, best.scores.argmax())

        def add_aligned_view(_: Tensor, __: Tensor, homography: Tensor, dense: Tensor, *best: Tensor) -> list[Tensor]:
            similarity, matched = self._matcher.match_template(dense, template, view_search.ALIGNMENT_RADIUS)
            correction = fit_homography(template.positions, matched, similarity, context.frame_size)
            homography = homography @ correction
            view = self.score_view(homography, context.warp(homography), shortlist, context.is_brightened)
            is_large = abs(correction - np.eye(3)).reduce("Max") >= view_search.SMALL_CORRECTION
            return [is_large, homography, view.dense, *_merge_views(_View(*best), view)]

        has_keypoints = template.positions.get_length(0) >= float(view_search.MIN_ALIGNMENT_KEYPOINTS)
        state = [has_keypoints, best.homography, best.dense, *best]
        return _View(*shortlist.graph.add_loop(2, add_aligned_view, state, lambda is_pending, *_: is_pending)[3:])


def _merge_views(best: _View, view: _View) -> _View:
    """Return the view with the higher maximum, and each template's better score."""
    is_better = view.scores.reduce("Max") > best.scores.reduce("Max")
    homography, dense = is_better.graph.add_conditional(is_better, lambda: view[:2], best[:2])
    return _View(homography, dense, best.scores.maximum(view.scores))


def _create_unit_matrix(row: int, column: int) -> np.ndarray:
    return np.outer(np.eye(3)[row], np.eye(3)[column])


def _extract_front(rgb: Tensor, region: BoxTensors) -> Tensor:
    step_count = _ASPECT_OCTAVES * _ASPECT_STEPS
    sizes = [compute_frame_size(2 ** ((step + 0.5) / _ASPECT_STEPS)) for step in range(-step_count, step_count)]
    steps = (region.width.maximum(1.0) / region.height.maximum(1.0)).apply("Log") * (_ASPECT_STEPS / np.log(2))
    index = (steps + float(step_count)).clip(0.0, len(sizes) - 1.0).astype(np.int64)
    size = rgb.graph.add_constant(np.array(sizes, float)).take(index)
    return crop_and_resize(rgb, region, size.take(0), size.take(1))


def _reduce_to_classes(classifier: KeypointClassifier, template_scores: Tensor) -> Tensor:
    class_count = classifier.class_count
    scores = template_scores.graph.add_node(
        "ScatterElements",
        np.full(class_count, _MIN_SCORE),
        classifier.template_classes,
        template_scores,
        reduction="max",
    )
    if not classifier.align:
        return scores
    cohort_sum = scores.reduce("Sum") - scores.find_largest(2)[0].reduce("Sum")
    return scores - (cohort_sum / (class_count - 2.0 + reference.COHORT_PRIOR_COUNT)).maximum(
        reference.MIN_COHORT_SCORE
    )


def _compute_open_set_score(class_scores: Tensor) -> Tensor:
    best_two = class_scores.find_largest(2)[0]
    return best_two.take(0) - reference.RUNNER_UP_WEIGHT * best_two.take(1).apply("Relu")
