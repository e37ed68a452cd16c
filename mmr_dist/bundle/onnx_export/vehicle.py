"""The graph of a vehicle model after detection: both classifiers, score fusion and the decision rule."""

import numpy as np

from mmr_dist.bundle.onnx_export.builder import Classification, Tensor, concatenate
from mmr_dist.bundle.onnx_export.images import BoxTensors
from mmr_dist.bundle.onnx_export.logo import score_logo
from mmr_dist.bundle.onnx_export.logo_localization import crop_logo
from mmr_dist.bundle.onnx_export.make_model import CalibratedScores, score_region
from mmr_dist.vehicle.decision_rule import DEMOTION_FACTOR
from mmr_dist.vehicle.fusion import EPSILON, SCORE_OFFSET, ScoreFusion
from mmr_dist.vehicle.model import VehicleRecogniser


def classify_vehicle(model: VehicleRecogniser, rgb: Tensor, box: Tensor) -> tuple[Classification, Tensor]:
    """Return the classification of the car in `box`, and its make's index, or -1."""
    graph, front = rgb.graph, BoxTensors(*map(box.take, range(4)))
    thresholds, makes = model.decision_rule.thresholds, model.makes
    # Runtimes handle empty tensors inconsistently, so a model without makes gets one that no label belongs to.
    membership = model.taxonomy.membership.astype(float) if makes else np.zeros((len(model.labels), 1))

    def score_box(box: BoxTensors) -> list[Tensor]:
        """Return the known probability, or -1 if the box is rejected, then the model, make and logo scores."""
        calibrated = score_region(model.make_model, rgb, box)
        if model.logo and model.logo_area:
            logo_scores = score_logo(model.logo, crop_logo(model.logo_area, rgb, box))
        else:
            logo_scores = graph.add_constant(np.zeros(membership.shape[1]))
        model_scores, make_scores = _fuse_scores(model.decision_rule.fusion, calibrated, logo_scores, membership)
        known = calibrated.known_probability
        is_accepted = (model_scores.reduce("Max") >= float(thresholds.model)) & (known >= float(thresholds.known))
        return [is_accepted.select(known, -1.0), model_scores, make_scores, logo_scores]

    def keep_better_scale(index: Tensor, *best: Tensor) -> list[Tensor]:
        factor = graph.add_constant(model.retry_scales).take(index)
        x, y, width, height = front
        margin = (1.0 - factor) / 2.0
        scaled = score_box(BoxTensors(x + width * margin, y + height * margin, width * factor, height * factor))
        return [(scaled[0] > best[0]).select(*pair) for pair in zip(scaled, best, strict=True)]

    results = score_box(front)
    if model.retry_scales:
        results = graph.add_loop((results[0] < 0.0).select(len(model.retry_scales), 0), keep_better_scale, results)
    acceptance, model_scores, make_scores, logo_scores = results

    is_known, best_score, best_make = acceptance >= 0.0, model_scores.reduce("Max"), make_scores.argmax()
    evidence = logo_scores.maximum(model_scores @ membership).take(best_make)
    has_make = (make_scores.reduce("Max") >= float(thresholds.make)) & (evidence >= float(thresholds.make_evidence))
    has_only_make = has_make & is_known.apply("Not") & bool(makes)
    in_make = graph.add_constant(membership.T > 0).take(best_make)
    best_in_make = in_make.select(model_scores, 0.0).reduce("Max")
    is_demoted = has_only_make & (best_score > best_in_make) & in_make.apply("Not")
    scores = is_demoted.select(model_scores * (DEMOTION_FACTOR * best_in_make / best_score), model_scores)
    make_by_model = graph.add_constant(np.where(membership.any(axis=1), membership.argmax(axis=1), -1))
    make_index = is_known.select(make_by_model.take(model_scores.argmax()), has_only_make.select(best_make, -1))
    return Classification(scores, is_known), make_index


def _fuse_scores(
    fusion: ScoreFusion, calibrated: CalibratedScores, logo_scores: Tensor, membership: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Return the posteriors of the models and of the makes."""
    probabilities, known, _ = calibrated
    model_count, make_count = membership.shape
    log_logo_scores = (logo_scores + SCORE_OFFSET).apply("Log")
    penalties = (log_logo_scores - log_logo_scores.reduce("Max")) @ membership.T
    models = (probabilities * known + EPSILON).apply("Log") + float(fusion.badge_for_model) * penalties
    resemblance = (probabilities @ membership + SCORE_OFFSET).apply("Log")
    makes = float(fusion.badge_for_make) * log_logo_scores + float(fusion.resemblance) * resemblance
    open_set = concatenate([makes, makes.graph.add_constant([float(fusion.unknown_make)])]).apply("Softmax")
    unknown_models = ((1.0 - known) * open_set + EPSILON).apply("Log") + float(fusion.unknown_model)
    outcomes = concatenate([models, unknown_models]).apply("Softmax")
    known_models = outcomes.take(np.arange(model_count))
    return known_models, (known_models @ membership + outcomes.take(model_count + np.arange(make_count))).minimum(1.0)
