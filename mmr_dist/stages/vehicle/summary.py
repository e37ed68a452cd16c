"""The vehicle training summary for the terminal, the manifest and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from mmr_dist.core.results import Prediction
from mmr_dist.data.dataset import Sample
from mmr_dist.evaluation.verification import compute_verification_rates
from mmr_dist.stages.fit_result import FitResult
from mmr_dist.stages.make_model.crops import LabelledCrop
from mmr_dist.stages.vehicle.logos import LogoComponent
from mmr_dist.stages.vehicle.validation import VehicleValidation
from mmr_dist.vehicle.model import VehicleRecogniser
from mmr_dist.vehicle.settings import VehicleSettings

_METHOD = (
    "Cross-validation of the recogniser and the logo on the labelled boxes, keeping near-copies and groups together, "
    "so cars that the detector misses are not counted; the fusion and the thresholds were set once, on these scores."
)
_MIN_CLONE_RECALL = 0.5


@dataclass(frozen=True)
class VehicleComponents:
    crops: Sequence[LabelledCrop]
    detector: FitResult | None
    make_model: FitResult
    logo: LogoComponent | None


def summarise_training(
    model: VehicleRecogniser, components: VehicleComponents, validation: VehicleValidation, settings: VehicleSettings
) -> FitResult:
    crops = [components.crops[index] for index in validation.crop_indices]
    vehicles = model.decision_rule(validation.scores.closed_set, [crop.box.rect for crop in crops if crop.box])
    predictions: list[tuple[Sample, list[Prediction]]] = [
        (crop.sample, [vehicle]) for crop, vehicle in zip(crops, vehicles, strict=True)
    ]
    verification = compute_verification_rates(model, list(compress(predictions, ~validation.is_label_error)))

    detector, make_model, logo = components.detector, components.make_model, components.logo
    results = {name: result for name, result in (("detector", detector), ("make_model", make_model)) if result}
    facts: dict[str, Any] = {name: result.facts for name, result in results.items()}
    diagnostics = {f"{name}.{key}": array for name in results for key, array in results[name].diagnostics.items()}
    if logo:
        facts["logo"] = logo.facts
        diagnostics |= logo.diagnostics
    facts |= {"makes": list(model.makes), "verification": verification}
    if model.detector:
        facts["min_size"] = round(model.detector.parameters.min_size, 1)
    notes = [note for result in results.values() for note in result.notes]
    notes += _format_notes(model, settings) + _format_warnings(model, verification)
    if error_count := int(validation.is_label_error.sum()):
        notes.append(
            f"Suspect labels ({error_count:,} held out) count as errors in the accuracy, but are left out of the "
            "thresholds and the verification rates."
        )
    listings = {title: lines for result in results.values() for title, lines in result.listings.items()}
    listings |= _create_listings(model, components.crops)
    detections = detector.held_out if detector else []
    return FitResult(
        model,
        predictions,
        _METHOD,
        facts,
        notes,
        listings,
        diagnostics,
        make_model.label_errors,
        is_provisional=make_model.is_provisional,
        detector_held_out=detections,
    )


def _format_notes(model: VehicleRecogniser, settings: VehicleSettings) -> list[str]:
    notes = []
    if model.takes_plates:
        notes.append("The boxes are plates, so there is no detector. Give each photo's plate with --plate.")
    if model.logo:
        notes.append(f"The logo classifier distinguishes {len(model.makes)} makes.")
    elif not model.makes:
        notes.append("The boxes name no make, so the logo is left out and `make` is null. Add a `make` column.")
    else:
        cause = "it did not improve validation" if len(model.makes) > 1 else "the boxes name only one make"
        cause = cause if settings.use_logo else "`use_logo` is off"
        notes.append(f"The logo is left out, as {cause}. A car's make comes from its model.")
    if settings.registrations:
        notes.append(f"The bundle holds a registration table of {len(settings.registrations):,} rows.")
    return notes


def _format_warnings(model: VehicleRecogniser, verification: dict[str, dict[str, float]]) -> list[str]:
    if not verification:
        return ["Too few cars could be held out, so `verify` never says mismatch. Add photos of other vehicles."]
    recalls = [verification[kind]["mismatch"] for kind in ("sibling", "other_make") if kind in verification]
    if min(recalls, default=1) < _MIN_CLONE_RECALL:
        return [
            f"`verify` called only {min(recalls):.0%} of the closest false claims a mismatch on held-out cars. "
            "More photos, corrected labels or a higher `false_mismatch` raise that."
        ]
    return []


def _create_listings(model: VehicleRecogniser, cars: Sequence[LabelledCrop]) -> dict[str, list[str]]:
    make_by_model = model.taxonomy.make_by_model
    listings = {
        "Models with no make": [label for label, make in make_by_model.items() if not make and model.makes],
        "Boxes whose make is not their model's usual one": sorted(
            f"{car.image.sample.name}: {car.box.make}, not {make_by_model[car.label]}"
            for car in cars
            if car.box and car.box.make not in (None, make_by_model[car.label])
        ),
        "Untrained labels in the registration table, which are never a mismatch": model.taxonomy.untrained_labels,
        "Confusions on held-out cars, which are never a mismatch": [
            f"{true_label} taken for {predicted_label}"
            for true_label, predicted_label in model.decision_rule.thresholds.lookalikes
        ],
    }
    return {title: lines for title, lines in listings.items() if lines}
