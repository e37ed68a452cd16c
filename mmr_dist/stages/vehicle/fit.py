"""The vehicle kind: fit the three components, then their fusion and thresholds."""

from dataclasses import replace
from typing import cast

import numpy as np

from mmr_dist.cluster.concurrency import run_concurrently
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.errors import InputError
from mmr_dist.data.dataset import Dataset
from mmr_dist.detector.model import Detector
from mmr_dist.ingest.image_refs import CropExtractor, TrainingSet
from mmr_dist.make_model.plates import compute_plate_region
from mmr_dist.stages.detector import fit as detector_kind
from mmr_dist.stages.fit_result import FitResult
from mmr_dist.stages.logo.training import check_makes
from mmr_dist.stages.make_model import fit as make_model_kind
from mmr_dist.stages.make_model.crops import list_crops
from mmr_dist.stages.make_model.feature_selection import train_recogniser
from mmr_dist.stages.make_model.keypoint_training import find_plate_region
from mmr_dist.stages.make_model.training import MakeModelTrainingResult
from mmr_dist.stages.vehicle.logos import LogoComponent, StripExtractor, fit_logo_component
from mmr_dist.stages.vehicle.makes import infer_model_makes
from mmr_dist.stages.vehicle.summary import VehicleComponents, summarise_training
from mmr_dist.stages.vehicle.validation import VehicleValidation, collect_validation
from mmr_dist.vehicle.calibration import add_sibling_confusions, fit_decision_rule
from mmr_dist.vehicle.decision_rule import DecisionRule
from mmr_dist.vehicle.model import VehicleRecogniser
from mmr_dist.vehicle.plate_augmentation import PlateAugmenter
from mmr_dist.vehicle.settings import VehicleSettings
from mmr_dist.vehicle.taxonomy import LabelTaxonomy

_DETECTION_THRESHOLDS = {"detection": 0.8, "truncation": 0.25}  # see DecisionThresholds
_SMALL_WIDTH_QUANTILE = 0.1
_BACKGROUND_WIDTH_RATIO = 0.5  # of that quantile of the training boxes' widths, relative to their images


def check_dataset(dataset: Dataset, settings: VehicleSettings) -> None:
    if dataset.layout != "boxes":
        raise InputError(
            f"{dataset.source} has no boxes. A vehicle model learns from whole photos with an annotation file such as "
            "boxes.csv, which gives each car's box, model and make. For directories of crops, train a make-model."
        )
    make_model_kind.check_dataset(dataset, settings.make_model)
    if not settings.takes_plates:
        detector_kind.check_dataset(dataset, settings.detector)
    taxonomy = LabelTaxonomy(infer_model_makes(dataset.samples))
    if _uses_logo(settings, taxonomy):
        check_makes(taxonomy.makes)


def create_extractors(settings: VehicleSettings) -> tuple[CropExtractor, ...]:
    (fronts,) = make_model_kind.create_extractors(settings.make_model)
    scenes = () if settings.takes_plates else detector_kind.create_extractors(settings.detector)
    return fronts, StripExtractor(fronts.around_plates), *scenes


def fit(
    run: TaskRunner,
    settings: VehicleSettings,
    fronts: TrainingSet,
    strips: TrainingSet,
    scenes: TrainingSet | None = None,
) -> FitResult:
    """Fit the detector beside the recogniser and then the logo, which needs the recogniser's validation."""
    taxonomy = LabelTaxonomy(infer_model_makes(image.sample for image in fronts.images), settings.registrations or ())
    false_unknown = min(settings.false_unknown, settings.make_model.false_unknown)
    recogniser_settings = settings.make_model.model_copy(update={"false_unknown": false_unknown})
    default_plate, augmenter = compute_plate_region(settings.make_model.plate), None
    if scenes and settings.vary_plate:
        augmenter = PlateAugmenter(find_plate_region(run, recogniser_settings, list_crops(fronts)) or default_plate)

    def fit_classifiers() -> tuple[MakeModelTrainingResult, LogoComponent | None]:
        recogniser = run.run_subtask("fit make-model", lambda: train_recogniser(run, recogniser_settings, fronts))
        if not _uses_logo(settings, taxonomy):
            return recogniser, None
        plate = recogniser.model.masked_plate_region or default_plate
        return recogniser, run.run_subtask(
            "fit logo", lambda: fit_logo_component(run, settings, strips, taxonomy, plate, recogniser)
        )

    def fit_detector() -> FitResult | None:
        if scenes is None:
            return None
        return run.run_subtask("fit detector", lambda: detector_kind.fit(run, settings.detector, scenes, augmenter))

    detector, classifiers = run_concurrently(fit_detector, fit_classifiers)
    recogniser, logo = classifiers
    validation = collect_validation(recogniser, logo.scores if logo else None, len(taxonomy.makes), run.seed)
    model = VehicleRecogniser(
        cast(Detector, detector.model) if detector else None,
        recogniser.model,
        logo.model if logo else None,
        logo.area if logo else None,
        _fit_rule(recogniser, validation, taxonomy, settings),
    )
    components = VehicleComponents(recogniser.crops, detector, make_model_kind.summarize_training(recogniser), logo)
    return summarise_training(model, components, validation, settings)


def _fit_rule(
    recogniser: MakeModelTrainingResult,
    validation: VehicleValidation,
    taxonomy: LabelTaxonomy,
    settings: VehicleSettings,
) -> DecisionRule:
    calibration = recogniser.model.calibration
    min_known_probability = float(calibration.compute_known_probability(np.array(calibration.threshold)))
    options = recogniser.classifier_fit.calibration_options
    rule = fit_decision_rule(
        validation.trusted, taxonomy, settings, min_known_probability, validation.augmented, options
    )
    rule = add_sibling_confusions(rule, validation.scores[validation.is_label_error])
    relative_widths = [crop.region.width / crop.image.width for crop in recogniser.crops]
    background_width = _BACKGROUND_WIDTH_RATIO * min(float(np.quantile(relative_widths, _SMALL_WIDTH_QUANTILE)), 1)
    return replace(
        rule,
        thresholds=rule.thresholds.model_copy(update={"background_width": background_width, **_DETECTION_THRESHOLDS}),
    )


def _uses_logo(settings: VehicleSettings, taxonomy: LabelTaxonomy) -> bool:
    return settings.use_logo and len(taxonomy.makes) > 1
