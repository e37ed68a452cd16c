"""The graph of a make-model recogniser: either classifier, then the calibration."""

from typing import NamedTuple

from mmr_dist.bundle.onnx_export.builder import Classification, Tensor
from mmr_dist.bundle.onnx_export.embeddings import score_embeddings
from mmr_dist.bundle.onnx_export.images import BoxTensors, crop_image
from mmr_dist.bundle.onnx_export.keypoints import score_keypoints
from mmr_dist.make_model.embedding_classifier import EmbeddingClassifier
from mmr_dist.make_model.keypoint_classifier import KeypointClassifier
from mmr_dist.make_model.model import MakeModelRecogniser


class CalibratedScores(NamedTuple):
    closed_set_probabilities: Tensor  # (labels,)
    known_probability: Tensor  # a scalar
    open_set_score: Tensor  # a scalar


def classify_crop(model: MakeModelRecogniser, rgb: Tensor) -> Classification:
    origin = rgb.graph.add_constant(0.0)
    calibrated = score_region(model, rgb, BoxTensors(origin, origin, rgb.get_length(1), rgb.get_length(0)))
    scores = calibrated.closed_set_probabilities * calibrated.known_probability
    is_known = calibrated.open_set_score >= float(model.calibration.threshold)
    return Classification(scores, is_known & (scores.reduce("Max") >= float(model.calibration.min_score)))


def score_region(model: MakeModelRecogniser, rgb: Tensor, region: BoxTensors) -> CalibratedScores:
    """`rgb` is uint8 (height, width, 3)."""
    classifier, calibration = model.classifier, model.calibration
    if isinstance(classifier, KeypointClassifier):
        class_scores, open_set_score = score_keypoints(classifier, rgb, region)
    else:
        assert isinstance(classifier, EmbeddingClassifier)
        class_scores, open_set_score = score_embeddings(classifier, crop_image(rgb, region))
    known_probability = ((open_set_score - float(calibration.midpoint)) * float(calibration.slope)).apply("Sigmoid")
    closed_set_probabilities = (class_scores * float(calibration.sharpness)).apply("Softmax")
    return CalibratedScores(closed_set_probabilities, known_probability, open_set_score)
