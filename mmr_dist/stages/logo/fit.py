"""The logo kind: data validation, crop extraction, training and its summary."""

from dataclasses import replace

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Prediction
from mmr_dist.data.dataset import Dataset, Sample
from mmr_dist.evaluation.label_errors import LabelError
from mmr_dist.ingest.image_refs import TrainingSet
from mmr_dist.logo.inputs import MATRIX_EXTRACTORS
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.stages.fit_result import FitResult
from mmr_dist.stages.logo.crops import LogoCropExtractor, LogoSample
from mmr_dist.stages.logo.training import LogoTrainingResult, check_makes, train_classifier
from mmr_dist.stages.sampling import select_first_per_class


def check_dataset(dataset: Dataset, settings: LogoSettings) -> None:
    if dataset.layout not in ("classes", "boxes"):
        raise InputError(
            f"{dataset.source} names no makes. A logo model learns from one directory of images for each make, "
            "or from images with labelled boxes."
        )
    check_makes(sorted({label for sample in dataset.samples for label, _ in sample.labelled_regions}))


def create_extractors(settings: LogoSettings) -> tuple[LogoCropExtractor]:
    return (LogoCropExtractor(MATRIX_EXTRACTORS[settings.input].crop_size),)


def fit(run: TaskRunner, settings: LogoSettings, data: TrainingSet) -> FitResult:
    logos, groups = [], []
    for image, group in zip(data.images, data.groups, strict=True):
        for crop_index, (label, _) in enumerate(image.sample.labelled_regions):
            logos.append(LogoSample(image, crop_index, label))
            groups.append(group)
    selected = select_first_per_class((logo.label for logo in logos), settings.max_images)  # in content hash order
    logo_count, logos = len(logos), [logos[index] for index in selected]
    training = train_classifier(run, settings, logos, np.array(groups)[selected], backgrounds=data.backgrounds)
    result = summarize_training(training, logos, settings)
    if len(logos) < logo_count:
        result.notes.append(f"Learned from {len(logos):,} of the {logo_count:,} logos. Raise `max_images` for more.")
    return result


def summarize_training(training: LogoTrainingResult, logos: list[LogoSample], settings: LogoSettings) -> FitResult:
    model, hyperparameters = training.model, training.hyperparameters
    predictions = {
        index: model.create_prediction(
            scores, logos[index].region or logos[index].image.regions[logos[index].crop_index]
        )
        for index, scores in zip(training.held_out.tolist(), training.held_out_scores, strict=True)
    }
    held_out = [(_isolate_sample(logos[index]), [prediction]) for index, prediction in predictions.items()]
    label_errors = [_create_label_error(logos[index], predictions[index]) for index in training.label_errors]

    facts = {
        "logos": len(logos),
        "rows": training.sample_count,
        "support_vectors": len(model.predictor.ensemble.support),
        "gamma": hyperparameters.gamma,
        "costs": dict(zip(model.labels, hyperparameters.c_values, strict=True)),
        "unknown_below": model.min_score,
    }
    notes = [f"A logo that scores below {model.min_score:.2f} is unknown."]
    if not training.can_judge_labels and not training.untested_labels:
        notes.append("The model is too weak to judge labels, so none is listed as suspect.")
    if training.untested_labels:
        notes.append(
            f"No accuracy can be measured for {', '.join(training.untested_labels)}: each has one image, or one "
            "group of them. Add photos of other vehicles."
        )
    diagnostics = {}
    if training.grid_accuracy is not None:
        diagnostics = {
            "grid_gammas": np.array(settings.gammas),
            "grid_costs": np.array(settings.costs),
            "grid_accuracy": training.grid_accuracy,
        }
    method = (
        f"{training.folds.max() + 1}-fold cross-validation that keeps near-copies and groups together, refitting 2DPCA "
        "and the SVMs in each fold; C, gamma and the calibration were chosen once, on the same images."
    )
    if len(training.untested_labels) == len(model.labels):
        held_out = []
    lines = [
        f"{error.sample.name}: labelled {error.label}, but predicted as {error.predicted or 'none of the makes'}"
        for error in label_errors
    ]
    listings = {"Probable label errors": lines} if lines else {}
    return FitResult(model, held_out, method, facts, notes, listings, diagnostics, label_errors)


def _create_label_error(logo: LogoSample, prediction: Prediction) -> LabelError:
    box = prediction.box if logo.image.sample.boxes else None
    return LabelError(logo.image.sample, box, logo.label, prediction.label)


def _isolate_sample(logo: LogoSample) -> Sample:
    """Return the logo's sample without its other boxes, which are scored separately or not at all."""
    sample = logo.image.sample
    _, box = sample.labelled_regions[logo.crop_index]
    return replace(sample, boxes=(box,) if box else ())
