"""Train a detector in boosting stages of increasing length, with hard negative mining after each."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mmr_dist.cluster.concurrency import run_concurrently
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.cluster.sharded import require_matrix_memory
from mmr_dist.core.errors import InputError
from mmr_dist.data.dataset import Dataset
from mmr_dist.detector.model import Detector, DetectorParameters
from mmr_dist.detector.positives import Augmentation
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.ingest.image_refs import TrainingSet
from mmr_dist.stages.detector import summary
from mmr_dist.stages.detector.crop_extractor import DetectorCropExtractor
from mmr_dist.stages.detector.labels import check_labels, get_class_name
from mmr_dist.stages.detector.negatives import MiningModel, NegativeCollector
from mmr_dist.stages.detector.positives import MAX_COPIES, collect_positives, compute_mean_window, fit_box_regressors
from mmr_dist.stages.detector.stage import StageResult, StageTrainer, count_resident_negatives
from mmr_dist.stages.detector.training_data import DetectorTrainingData
from mmr_dist.stages.detector.validation import calibrate_detector, run_validation
from mmr_dist.stages.detector.windows import WindowSelection, count_windows, select_training_split, take_windows
from mmr_dist.stages.fit_result import FitResult

_EARLY_FILTERS, _MIN_EARLY_ROUNDS = 4000, 16
_REGRESSION_WINDOWS, _REGRESSION_JITTER = 1500, 2.5
_SCANNED_WINDOWS_PER_NEGATIVE = 100
_UNLABELLED_QUANTILE = 0.5
_NMS_TEMPERATURE = 0.25
_MEMORY_HINT = "Lower the setting `negatives` or `filters`, or add workers or memory."
# Seed tags. Changing one changes every trained model.
_POSITIVES_TAG, _REGRESSION_TAG, _RANDOM_TAG = "Cutting positives", "Cutting loose windows", "Drawing negatives"
_MINING_TAG, _PASS_TAG = "Mining, ", "stage {} of {}"


def check_dataset(dataset: Dataset, settings: DetectorSettings) -> None:
    check_labels(dataset, settings)


def create_extractors(settings: DetectorSettings) -> tuple[DetectorCropExtractor]:
    return (DetectorCropExtractor.from_settings(settings),)


def fit(run: TaskRunner, settings: DetectorSettings, data: TrainingSet, vary: Augmentation | None = None) -> FitResult:
    """`vary` augments each jittered positive. It is hashed into cache keys, so it must be a frozen dataclass."""
    training_data = DetectorTrainingData.from_training_set(data, settings, run.seed)
    config = training_data.config
    max_positives = min(settings.positives, MAX_COPIES * len(training_data.objects))
    resident_count = count_resident_negatives(settings, settings.negatives) + max_positives
    require_matrix_memory(run, settings.filters, resident_count, _MEMORY_HINT)
    (trainer, positives, negatives), (validation_weights, final_weights) = run_concurrently(
        partial(_collect_windows, run, settings, training_data, vary),
        partial(_fit_box_regressors, run, settings, training_data, vary),
    )

    samples = trainer.prepare_samples("Filter responses", positives, negatives.windows, settings.filters)
    validation_stage: StageResult | None = None
    if training_data.has_validation_split:
        validation_stage, final_stage = trainer.train_validation_and_final(samples, settings.rounds)
    else:
        final_stage = trainer.train_stage("Boosting", samples, settings.rounds)

    name = get_class_name(data.images, settings.label)
    parameters = DetectorParameters(
        labels=(name,),
        window=config.window,
        min_size=config.min_size,
        clip=training_data.clip,
        size_penalty=settings.size_penalty,
        median_width=training_data.median_width,
    )
    calibration_stage = validation_stage or final_stage
    sources = training_data.sample_sources(
        "validation", settings.mining_budget * 1e6, (training_data.has_validation_split,)
    )
    uncalibrated = _build_detector(parameters, calibration_stage, validation_weights)
    validate = partial(run_validation, run, uncalibrated, sources, config)
    validations = (
        run_concurrently(validate, partial(validate, augment=True)) if config.camera_augmentation else [validate()]
    )
    calibration = calibrate_detector(validations, config, calibration_stage, settings.recall_weight)
    detector = _build_detector(parameters.model_copy(update=vars(calibration)), final_stage, final_weights)

    counts = summary.StageCounts(
        count_windows(positives), count_windows(negatives.windows), negatives.mined_counts, len(trainer.filters)
    )
    predictions = validations[0].build_predictions(detector, data.images) if validation_stage else []
    return FitResult(
        detector,
        predictions,
        summary.describe_validation_method(training_data),
        summary.collect_facts(detector, training_data, counts),
        summary.format_notes(detector, training_data, counts, settings)
        + summary.format_untrainable_note(predictions, config),
        summary.build_listings(training_data, validations[0]),
        {"mean_window": compute_mean_window(positives)},
    )


@dataclass(frozen=True)
class _NegativeSet:
    windows: list[WindowSelection]
    mined_counts: list[int]  # per mining pass


def _collect_windows(
    run: TaskRunner, settings: DetectorSettings, training_data: DetectorTrainingData, vary: Augmentation | None
) -> tuple[StageTrainer, list[WindowSelection], _NegativeSet]:
    """Return the trainer of the early stages, the positives and the negatives.

    Each pass mines an equal quota of hard negatives. Random negatives fill the last quota and any shortfall.
    """
    collector, passes = NegativeCollector(run, training_data.config), settings.mining_passes
    min_budget = _SCANNED_WINDOWS_PER_NEGATIVE * settings.negatives
    budget = max(settings.mining_budget * 1e6, min_budget)
    positive_arguments = training_data.objects, training_data.config, settings.positives, settings.jitter, vary
    sources = training_data.sample_sources("random", budget / 4)
    positives, random_negatives = run_concurrently(
        partial(collect_positives, run, "Extracting positives", _POSITIVES_TAG, *positive_arguments),
        partial(collector.collect_windows, "Sampling negatives", _RANDOM_TAG, sources, settings.negatives),
    )
    if not select_training_split(random_negatives):
        raise InputError(
            "The images hold nothing but the object, so there is no negative to learn from. "
            "Add photos without it, with --backgrounds."
        )
    trainer = StageTrainer(
        run,
        settings,
        training_data.config.window,
        select_training_split(positives),
        select_training_split(random_negatives),
    )
    quota = settings.negatives // (passes + 1)
    mined: list[list[WindowSelection]] = []
    for pass_number in range(1, passes + 1):
        stage = f"stage {pass_number} of {passes + 1}"
        pass_tag = _PASS_TAG.format(pass_number, passes + 1)
        negatives = take_windows(select_training_split(random_negatives), quota) + [
            selection for selections in mined for selection in selections
        ]
        filters = min(settings.filters, _EARLY_FILTERS)
        samples = trainer.prepare_samples(
            f"Filter responses, {stage}", select_training_split(positives), negatives, filters
        )
        rounds = min(settings.rounds, max(_MIN_EARLY_ROUNDS, settings.rounds >> (passes + 2 - pass_number)))
        stage_result = trainer.train_stage(f"Boosting, {stage}", samples, rounds)
        miner = MiningModel(
            stage_result.cascade, float(np.quantile(stage_result.positive_scores, _UNLABELLED_QUANTILE))
        )
        # Validation images are mined in the last pass only, to prevent leakage into the validation model.
        splits = (False, True) if pass_number == passes else (False,)
        # An earlier cascade has more false positives per image, so it needs fewer images to fill the quota.
        sources = training_data.sample_sources(pass_tag, max(min_budget, budget / 2 ** (passes - pass_number)), splits)
        mined.append(collector.collect_windows(f"Mining, {stage}", _MINING_TAG + pass_tag, sources, quota, miner))
    hard = [selection for selections in mined for selection in selections]
    negatives = hard + take_windows(random_negatives, settings.negatives - count_windows(hard))
    return trainer, positives, _NegativeSet(negatives, list(map(count_windows, mined)))


def _fit_box_regressors(
    run: TaskRunner, settings: DetectorSettings, training_data: DetectorTrainingData, vary: Augmentation | None
) -> list[np.ndarray | None]:
    """Return the regression weights fitted on the training split, and on all images."""
    if not settings.fit_boxes:
        return [None, None]
    count = min(_REGRESSION_WINDOWS, settings.positives)
    jittered = collect_positives(
        run,
        "Extracting box regression windows",
        _REGRESSION_TAG,
        training_data.objects,
        training_data.config,
        count,
        _REGRESSION_JITTER,
        vary,
    )
    return [record.read("weights") for record in fit_box_regressors(run, [select_training_split(jittered), jittered])]


def _build_detector(
    parameters: DetectorParameters, stage_result: StageResult, box_weights: np.ndarray | None
) -> Detector:
    return Detector(
        parameters.model_copy(update={"softness": _NMS_TEMPERATURE * stage_result.margin}),
        stage_result.cascade,
        box_weights,
    )
