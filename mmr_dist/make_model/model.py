"""The make-model recogniser: a classifier, its labels, and the calibration of its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.core.crops import get_image_rect
from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Arrays
from mmr_dist.core.results import Prediction, RankedLabel, Rect
from mmr_dist.make_model.calibration import ScoreCalibration
from mmr_dist.make_model.classifier import CropClassifier, CropScores
from mmr_dist.make_model.embedding_classifier import FEATURES_TAG, EmbeddingClassifier
from mmr_dist.make_model.framing import compute_front_region
from mmr_dist.make_model.keypoint_classifier import KeypointClassifier
from mmr_dist.make_model.settings import Proportions

MAX_CLASSES = 10_000
_MAX_PLATE_COORDINATE = 1e6  # pixels

# By the bundle parameter `features`.
_CLASSIFIERS: Mapping[str, type[CropClassifier]] = {
    "unsigned-rootsift-1": KeypointClassifier,
    FEATURES_TAG: EmbeddingClassifier,
}


class _Parameters(BaseModel):
    """The parameters that all classifiers share. The classifier validates the others."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    labels: list[str] = Field(min_length=2, max_length=MAX_CLASSES)
    takes_plates: bool
    plate: Proportions
    calibration: ScoreCalibration


class ClassScores(NamedTuple):
    """The calibrated scores of one crop. Arrays are aligned with `labels`."""

    raw_scores: np.ndarray
    closed_set_probabilities: np.ndarray  # sum to 1
    open_set_score: float
    known_probability: float  # that the crop is of a known class
    is_known: bool  # whether the trained thresholds accept the best class

    @property
    def scores(self) -> np.ndarray:
        return self.closed_set_probabilities * self.known_probability


@dataclass(frozen=True)
class MakeModelRecogniser:
    kind: ClassVar[str] = "make-model"

    labels: tuple[str, ...]
    classifier: CropClassifier
    calibration: ScoreCalibration
    proportions: Proportions
    takes_plates: bool  # whether the training boxes were plates

    @property
    def masked_plate_region(self) -> Rect | None:
        """The area that the classifier ignores, in fractions of a crop's size: the plate and a margin."""
        return self.classifier.masked_region

    def predict(
        self,
        rgb: np.ndarray,
        *,
        min_score: float | None = None,
        min_size: int | None = None,
        plate: Rect | None = None,
    ) -> list[Prediction]:
        """Classify the whole image, or the front around `plate`. `min_score` replaces the trained thresholds."""
        if min_size is not None:
            raise InputError("A make-model bundle classifies one front and has no minimum size. Leave that option out.")
        region = get_image_rect(rgb) if plate is None else self.compute_front_region(plate, rgb.shape)
        return [self.build_prediction(self.score_regions(rgb, [region])[0], region, min_score)]

    def compute_front_region(self, plate: Rect, shape: tuple[int, ...]) -> Rect:
        """Return the front around `plate`, which must lie in an image of `shape` (height, width)."""
        x, y, width, height = plate
        if not (all(abs(coordinate) < _MAX_PLATE_COORDINATE for coordinate in plate) and width > 0 and height > 0):
            raise InputError(f"The plate {tuple(plate)} is not a box. Give X, Y, width and height in pixels.")
        if x >= shape[1] or y >= shape[0] or x + width <= 0 or y + height <= 0:
            raise InputError(
                f"The plate {tuple(plate)} lies outside the {shape[1]}x{shape[0]} image. "
                "Give X, Y, width and height in the pixels of the upright image."
            )
        return compute_front_region(Rect(*plate), self.proportions)

    def score_regions(self, image: np.ndarray, regions: Sequence[Rect]) -> list[ClassScores]:
        """Classify one or more regions of an RGB or grey image."""
        return self.calibrate_scores(self.classifier.score_regions(image, regions))

    def calibrate_scores(self, scores: CropScores) -> list[ClassScores]:
        """Apply the calibration and the thresholds to a classifier's scores, such as held-out ones."""
        calibration = self.calibration
        columns = (
            scores.class_scores,
            calibration.compute_closed_set_probabilities(scores.class_scores),
            scores.open_set_scores.tolist(),
            calibration.compute_known_probability(scores.open_set_scores).tolist(),
            calibration.decide(*scores)[1].tolist(),
        )
        return [ClassScores(*row) for row in zip(*columns, strict=True)]

    def build_prediction(
        self, class_scores: ClassScores, box: Rect, min_score: float | None = None, top_k: int | None = None
    ) -> Prediction:
        scores = class_scores.scores.tolist()
        order = np.argsort(-class_scores.raw_scores, kind="stable")[:top_k].tolist()
        ranking = tuple(RankedLabel(self.labels[class_index], scores[class_index]) for class_index in order)
        best = ranking[0]
        is_known = class_scores.is_known if min_score is None else best.score >= min_score
        return Prediction(box, best.score, best.label if is_known else None, ranking)

    def describe_region(self, image: np.ndarray, region: Rect) -> np.ndarray:
        """Return an appearance vector of `region`, for clustering."""
        return self.classifier.describe_region(image, region)

    def to_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, classifier_parameters = self.classifier.to_state()
        parameters = _Parameters(
            labels=list(self.labels),
            takes_plates=self.takes_plates,
            plate=self.proportions,
            calibration=self.calibration,
        )
        return arrays, classifier_parameters | parameters.model_dump(mode="json")

    @classmethod
    def from_state(cls, arrays: Arrays, parameters: Mapping[str, Any]) -> Self:
        validated = _Parameters.model_validate(parameters)
        class_count = len(validated.labels)
        if len(set(validated.labels)) < class_count:
            raise InputError("two models have the same label")
        classifier_parameters = validated.model_extra or {}
        features = str(classifier_parameters.get("features"))
        if features not in _CLASSIFIERS:
            raise InputError(f"'features' is {features!r}, not one of {', '.join(_CLASSIFIERS)}")
        classifier = _CLASSIFIERS[features].from_state(arrays, classifier_parameters, class_count)
        return cls(tuple(validated.labels), classifier, validated.calibration, validated.plate, validated.takes_plates)
