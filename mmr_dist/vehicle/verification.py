"""Cloned-plate verification: compare the predicted vehicle with its registered make or model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.core.main_object import select_main_prediction
from mmr_dist.vehicle.results import ClassifiedVehicle
from mmr_dist.vehicle.taxonomy import Claim, LabelTaxonomy

Verdict = Literal["match", "mismatch", "unsure"]

# A second vehicle at least this fraction of the widest one's width may be the subject of the claim.
AMBIGUOUS_WIDTH_RATIO = 0.85


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    reason: str
    expect: str
    car: ClassifiedVehicle | None = None  # the vehicle that was verified
    score: float | None = None  # the probability that it satisfies the claim

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "expect": self.expect,
            "score": self.score,
            "object": self.car.to_json() if self.car else None,
        }


class DecisionThresholds(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: float = Field(ge=0, le=1)  # minimum fused score to predict a model
    match: float = Field(0, ge=0, le=1)  # a claim of that model also needs this score to match
    known: float = Field(0, ge=0, le=1)  # minimum probability of a known model, from the recogniser alone
    make: float = Field(ge=0, le=1)  # minimum score to predict the make of an unknown model
    # That make also needs this score from its logo or from its known models: resemblance alone is not sufficient.
    make_evidence: float = Field(0, ge=0, le=1)
    # A detection with a lower score is dropped unless its probability of a known model reaches `confirmation`.
    detection: float = Field(0, ge=0, le=1)
    confirmation: float = Field(0, ge=0, le=1)
    truncation: float = Field(1, ge=0, le=1)  # times the detector's threshold, for a truncated vehicle
    background_width: float = Field(0, ge=0, le=1)  # a narrower detection, as a fraction of the image, is background
    # A mismatch requires the claim's score to be below this fraction of the predicted model's. 0 disables it.
    model_mismatch: float = Field(0, ge=0, le=1)
    make_mismatch: float = Field(0, ge=0, le=1)
    lookalikes: tuple[tuple[str, str], ...] = ()  # (true, predicted) pairs confused in validation
    untested: tuple[str, ...] = ()  # models without validation samples, whose error rate is unknown


@dataclass(frozen=True)
class Verifier:
    """Verifies claims against the output of `predict`, so that one prediction serves any number of claims."""

    taxonomy: LabelTaxonomy
    thresholds: DecisionThresholds

    def verify_claim(self, cars: Sequence[ClassifiedVehicle], expect: str) -> Verification:
        main = select_main_prediction(cars)
        claim = self.taxonomy.resolve_claim(expect)
        if not claim.models and not claim.makes:
            return Verification("unsure", _format_unknown_claim(expect, claim), expect, main)
        if main is None:
            return Verification("unsure", "No car was found.", expect)
        verdict, reason = self._compare_claim(main, claim)
        if verdict == "mismatch" and any(self._could_be_claimed(car, main, claim) for car in cars):
            verdict, reason = "unsure", f"{reason} But another car may be the one that is meant. Give the plate's box."
        return Verification(verdict, reason, expect, main, self._score_claim(main, claim))

    def _could_be_claimed(self, car: ClassifiedVehicle, main: ClassifiedVehicle, claim: Claim) -> bool:
        verdict = self._compare_claim(car, claim)[0]
        return verdict == "match" or (verdict == "unsure" and car.box.width >= AMBIGUOUS_WIDTH_RATIO * main.box.width)

    def _compare_claim(self, car: ClassifiedVehicle, claim: Claim) -> tuple[Verdict, str]:
        predicted_label, score = car.label, self._score_claim(car, claim)
        is_claimed = predicted_label in claim.models or car.make in claim.makes
        is_confirmed = score >= (self.thresholds.make if claim.makes else self.thresholds.match)
        if predicted_label and is_claimed and car.score < self.thresholds.match and not is_confirmed:
            return "unsure", f"The car's model seems to be {predicted_label}, but an untrained model could look alike."
        if predicted_label in claim.models:
            return "match", f"The car's model is {predicted_label}."
        if car.make in claim.makes and claim.has_untrained_model and predicted_label:
            return (
                "unsure",
                f"The car looks like {predicted_label}, of the right make, but the claimed model is not known.",
            )
        if car.make in claim.makes:
            return (
                "match",
                f"The car's model is {predicted_label}." if predicted_label else f"The car's make is {car.make}.",
            )
        if predicted_label is None:
            # The score may be split between the claim's models.
            if not claim.makes and is_confirmed and score >= self.thresholds.model > car.score:
                return "match", f"The car's model is one of {', '.join(sorted(claim.models))}."
            make = f" Its make seems to be {car.make}." if car.make else ""
            return "unsure", f"The car cannot be made out, or is of a model that the bundle does not know.{make}"
        if ambiguity := self._get_ambiguity_reason(car, claim, score):
            return "unsure", f"The car's model seems to be {predicted_label}, but {ambiguity}."
        return "mismatch", f"The car's model is {predicted_label}."

    def _get_ambiguity_reason(self, car: ClassifiedVehicle, claim: Claim, score: float) -> str | None:
        """Return why a vehicle predicted as another model may still satisfy `claim`, or None."""
        make_by_model = self.taxonomy.make_by_model
        if car.is_background:
            return "it is so small in the photo that it may be in the background. Give the plate's box"
        if claim.untrained:
            return f"the claim also covers {', '.join(sorted(claim.untrained))}, which the bundle does not know"
        if claim.makes and car.make is None:
            return "the bundle does not know that model's make"
        if untested := claim.models.intersection(self.thresholds.untested):
            return f"training had too few cars of {', '.join(sorted(untested))} to rule that out"
        for pair in self.thresholds.lookalikes:
            for first, second in (pair, pair[::-1]):
                if first == car.label and (second in claim.models or make_by_model.get(second) in claim.makes):
                    return f"that and {second} were confused in training"
        max_ratio = self.thresholds.make_mismatch if claim.makes else self.thresholds.model_mismatch
        return None if score < max_ratio * car.score else "that is not clear enough for a mismatch"

    def _score_claim(self, car: ClassifiedVehicle, claim: Claim) -> float:
        models = {model for model in claim.models if self.taxonomy.make_by_model[model] not in claim.makes}
        scores = [ranked.score for ranked in car.ranking or () if ranked.label in models]
        return min(1.0, sum(scores) + sum(ranked.score for ranked in car.make_ranking if ranked.label in claim.makes))


def _format_unknown_claim(expect: str, claim: Claim) -> str:
    if claim.untrained:
        return f"'{expect}' stands for {', '.join(sorted(claim.untrained))}, which the bundle was not trained on."
    if not expect.strip():
        return "No expected model or make was given."
    return f"The bundle knows no model, make or registration '{expect}'."
