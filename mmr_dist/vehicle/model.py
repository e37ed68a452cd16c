"""The fitted vehicle pipeline: detect each vehicle, score its model and logo, and apply the decision rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Arrays, Model
from mmr_dist.core.results import Prediction, Rect
from mmr_dist.data.images import convert_to_grey
from mmr_dist.detector.model import Detector
from mmr_dist.logo.model import LogoClassifier
from mmr_dist.make_model.model import MakeModelRecogniser
from mmr_dist.vehicle.decision_rule import DecisionRule
from mmr_dist.vehicle.fusion import ClassifierScores, ScoreFusion
from mmr_dist.vehicle.local_detection import find_box_containing, has_truncated_vehicle, refine_plate_box
from mmr_dist.vehicle.logo_localization import LogoSearchArea, crop_centre_strip, crop_logo
from mmr_dist.vehicle.results import ClassifiedVehicle
from mmr_dist.vehicle.taxonomy import LabelTaxonomy
from mmr_dist.vehicle.verification import AMBIGUOUS_WIDTH_RATIO, DecisionThresholds, Verification, Verifier

PLATE_REQUIRED_MESSAGE = (
    "This bundle was trained on plate boxes and has no detector. Give the car's plate as X,Y,W,H (--plate)."
)

_RetryScale = Annotated[float, Field(ge=0.5, le=2)]


class _VehicleParameters(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    # Version of the logo search and fusion algorithms that the parameters were fitted for.
    method: Literal["chain-1"]
    labels: list[str]
    makes: list[str | None]  # of each label
    registrations: tuple[tuple[str, str], ...]
    badge_area: LogoSearchArea | None
    fusion: ScoreFusion
    thresholds: DecisionThresholds
    retry_scales: tuple[_RetryScale, ...] = Field((0.95, 1.05), max_length=4)  # the default is that of 0.1.0 bundles
    detector: dict[str, Any] | None
    make_model: dict[str, Any]
    logo: dict[str, Any] | None


@dataclass(frozen=True)
class VehicleRecogniser:
    kind: ClassVar[str] = "vehicle"

    detector: Detector | None  # None if it was trained on plate boxes
    make_model: MakeModelRecogniser
    logo: LogoClassifier | None  # None if the logo step is disabled; the search area is then None too
    logo_area: LogoSearchArea | None
    decision_rule: DecisionRule
    retry_scales: tuple[float, ...] = ()  # box scales to try for a classifier that does not align boxes itself

    @property
    def labels(self) -> tuple[str, ...]:
        return self.taxonomy.models

    @property
    def makes(self) -> tuple[str, ...]:
        return self.taxonomy.makes

    @property
    def takes_plates(self) -> bool:
        """Whether every image needs a plate box. A bundle with a detector accepts one too."""
        return self.detector is None

    @property
    def taxonomy(self) -> LabelTaxonomy:
        return self.decision_rule.taxonomy

    @property
    def verifier(self) -> Verifier:
        return Verifier(self.taxonomy, self.decision_rule.thresholds)

    def predict(
        self,
        rgb: np.ndarray,
        *,
        min_score: float | None = None,
        min_size: int | None = None,
        plate: Rect | None = None,
    ) -> list[Prediction]:
        """Return a prediction for every vehicle at least `min_size` wide, or for the one around `plate`.

        A vehicle's score is that of its best model. Below `min_score` the model is unknown.
        """
        cars = self._classify_vehicles(rgb, plate, min_size, min_score)
        return sorted(cars, key=lambda car: -car.score)

    def verify(self, rgb: np.ndarray, expect: str, *, plate: Rect | None = None) -> Verification:
        """Whether the widest car, or the one with this plate, is the expected model or make."""
        return self.verify_predictions(self._classify_vehicles(rgb, plate), rgb, expect, plate)

    def verify_predictions(
        self, cars: Sequence[ClassifiedVehicle], rgb: np.ndarray, expect: str, plate: Rect | None
    ) -> Verification:
        """As `verify`, given the result of `predict` with this `plate` and no other option."""
        verification = self.verifier.verify_claim(cars, expect)
        if plate is not None or self.detector is None:
            return verification
        car, reason = verification.car, verification.reason
        if car is None:
            size = self.detector.parameters.min_size
            return replace(verification, reason=f"{reason} The bundle finds fronts from {size:.0f} px wide.")
        if verification.verdict == "mismatch" and has_truncated_vehicle(
            self.detector, rgb, car.box, AMBIGUOUS_WIDTH_RATIO * car.box.width, self.verifier.thresholds.truncation
        ):
            reason += " But the side of the photo cuts off another car, which may be the one that is meant."
            return replace(verification, verdict="unsure", reason=reason)
        return verification

    def score_crops(self, rgb: np.ndarray, boxes: Sequence[Rect]) -> ClassifierScores:
        """Run both classifiers on one or more boxes of an image."""
        assessments = self.make_model.score_regions(rgb, boxes)
        logo_scores = np.zeros((len(boxes), len(self.makes)))
        if self.logo and self.logo_area:
            grey = convert_to_grey(rgb)
            strips = [crop_centre_strip(grey, front).pixels for front in boxes]
            logo_scores = self.logo.scores([crop_logo(strip, self.logo_area.find_logo(strip)) for strip in strips])
        return ClassifierScores(
            np.array([a.closed_set_probabilities for a in assessments]),
            np.array([a.known_probability for a in assessments]),
            logo_scores,
        )

    def _locate_vehicles(self, rgb: np.ndarray, min_size: int | None, plate: Rect | None) -> list[tuple[Rect, float]]:
        """Return each vehicle's box and the probability that it is a vehicle."""
        if plate is not None:
            if min_size is not None:
                raise InputError("A plate says where the car is, so no size is searched. Give --plate or --min-size.")
            return [(self._locate_plate_vehicle(rgb, plate), 1)]
        if self.detector is None:
            raise InputError(PLATE_REQUIRED_MESSAGE)
        return [(detection.box, detection.score) for detection in self.detector.predict(rgb, min_size=min_size)]

    def _locate_plate_vehicle(self, rgb: np.ndarray, plate: Rect) -> Rect:
        front = self.make_model.compute_front_region(plate, rgb.shape)
        if self.detector is None:
            return front
        if self.make_model.classifier.aspect is None:  # trained on boxes of any shape, so possibly on whole cars
            return find_box_containing(self.detector, rgb, plate) or front
        return refine_plate_box(self.detector, rgb, front, plate)

    def _classify_vehicles(
        self, rgb: np.ndarray, plate: Rect | None, min_size: int | None = None, min_score: float | None = None
    ) -> list[ClassifiedVehicle]:
        cars: list[ClassifiedVehicle] = []
        thresholds = self.decision_rule.thresholds
        for box, detection_score in self._locate_vehicles(rgb, min_size, plate):
            scores = self._score_best_scale(rgb, box)
            if detection_score >= thresholds.detection or scores.known_probability.item() >= thresholds.confirmation:
                cars += self.decision_rule(scores, [box], min_score)
        min_width = thresholds.background_width * rgb.shape[1] if plate is None else 0
        return [replace(car, is_background=car.box.width < min_width) for car in cars]

    def _score_best_scale(self, rgb: np.ndarray, box: Rect) -> ClassifierScores:
        """Score `box`. If it is rejected, return the best accepted one of its `retry_scales` instead."""
        scores = self.score_crops(rgb, [box])
        if not self.retry_scales or self.decision_rule.accepts_scores(scores).item():
            return scores
        rescaled = self.score_crops(rgb, [_scale_box(box, factor) for factor in self.retry_scales])
        is_accepted = self.decision_rule.accepts_scores(rescaled)
        best = (rescaled.known_probability * is_accepted).argmax(keepdims=True)
        return rescaled[best] if is_accepted.any() else scores

    def describe_region(self, image: np.ndarray, region: Rect) -> np.ndarray:
        """Return an appearance vector of `region`, for clustering."""
        return self.make_model.describe_region(image, region)

    def to_state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays: dict[str, np.ndarray] = {}
        components: dict[str, Any] = {}
        for name in ("detector", "make_model", "logo"):
            component_arrays, components[name] = (
                component.to_state() if (component := getattr(self, name)) else ({}, None)
            )
            arrays |= {f"{name}.{key}": array for key, array in component_arrays.items()}
        parameters = _VehicleParameters(
            method="chain-1",
            labels=list(self.labels),
            makes=list(self.taxonomy.make_by_model.values()),
            registrations=self.taxonomy.registrations,
            badge_area=self.logo_area,
            fusion=self.decision_rule.fusion,
            thresholds=self.decision_rule.thresholds,
            retry_scales=self.retry_scales,
            **components,
        )
        return arrays, parameters.model_dump(mode="json")

    @classmethod
    def from_state(cls, arrays: Arrays, parameters: Mapping[str, Any]) -> Self:
        validated = _VehicleParameters.model_validate(parameters)

        def load_component[Part: Model](name: str, kind: type[Part]) -> Part:
            component_arrays = {
                key.removeprefix(f"{name}."): array for key, array in arrays.items() if key.startswith(f"{name}.")
            }
            return kind.from_state(component_arrays, getattr(validated, name))

        make_model = load_component("make_model", MakeModelRecogniser)
        if tuple(validated.labels) != make_model.labels or len(validated.makes) != len(validated.labels):
            raise InputError("its labels, its makes and its recogniser's labels are inconsistent")
        taxonomy = LabelTaxonomy(dict(zip(validated.labels, validated.makes, strict=True)), validated.registrations)
        logo = None if validated.logo is None else load_component("logo", LogoClassifier)
        if logo and (logo.labels != taxonomy.makes or not validated.badge_area):
            raise InputError("its logo classifier has no search area, or its labels differ from the models' makes")
        detector = None if validated.detector is None else load_component("detector", Detector)
        return cls(
            detector,
            make_model,
            logo,
            validated.badge_area,
            DecisionRule(taxonomy, validated.fusion, validated.thresholds),
            validated.retry_scales,
        )


def _scale_box(box: Rect, factor: float) -> Rect:
    """Scale `box` about its centre."""
    x, y, width, height = box
    return Rect(x + width * (1 - factor) / 2, y + height * (1 - factor) / 2, width * factor, height * factor)
