"""Trains a recogniser with any classifier: folds, label errors, calibration and thresholds."""

from dataclasses import dataclass, replace

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.data.splits import assign_folds
from mmr_dist.ingest.image_refs import TrainingSet
from mmr_dist.make_model.held_out import HeldOutScores
from mmr_dist.make_model.model import MakeModelRecogniser
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.make_model.validation import LabelAudit, audit_labels, fit_calibration
from mmr_dist.stages.make_model.checks import check_class_count, check_plates_fit
from mmr_dist.stages.make_model.crops import LabelledCrop, list_crops
from mmr_dist.stages.make_model.trainer import ClassifierFit, Trainer, TrainingCrops


@dataclass(frozen=True)
class MakeModelTrainingResult:
    model: MakeModelRecogniser
    classifier_fit: ClassifierFit
    crops: list[LabelledCrop]
    folds: np.ndarray  # of each crop
    held_out: HeldOutScores  # of the testable crops, label errors included
    is_validated: bool  # whether the calibration rests on held-out crops
    audit: LabelAudit  # aligned with `held_out`
    is_provisional: bool = False  # keypoints were trained only because the pretrained weights were unavailable

    @property
    def is_label_error(self) -> np.ndarray:
        """Whether each crop is a confident label error, which the fit and the thresholds leave out."""
        return np.isin(np.arange(len(self.crops)), self.held_out.indices[self.audit.is_confident])


def train_classifier(
    run: TaskRunner, settings: MakeModelSettings, data: TrainingSet, trainer: Trainer
) -> MakeModelTrainingResult:
    """Calls `trainer` twice: to find the label errors, then without them. Unchanged tasks come from the cache."""
    training = prepare_crops(settings, data, run.seed)
    class_count = len(training.labels)
    if training.is_validated:
        scored = trainer(run, settings, training).held_out
        held_out = _select_testable(scored, training)
        errors = held_out.indices[audit_labels(held_out, class_count, settings).is_confident]
        training = _exclude_crops(training, errors, scored.indices)
    training = replace(training, labels_checked=True)
    fit = trainer(run, settings, training)
    held_out = _select_testable(fit.held_out, training)
    audit = audit_labels(held_out, class_count, settings)
    if fit.estimated:
        calibration = fit_calibration(fit.estimated, class_count, settings)
    else:
        augmented = fit.augmented and _select_testable(fit.augmented, training)
        unlearned = fit.held_out.open_set.open_set_scores[~training.is_testable[fit.held_out.indices]]
        calibration = fit_calibration(
            held_out, class_count, settings, audit, augmented, unlearned, fit.calibration_options
        )
    takes_plates = settings.boxes == "plates"
    model = MakeModelRecogniser(training.labels, fit.classifier, calibration, fit.proportions, takes_plates)
    return MakeModelTrainingResult(model, fit, training.crops, training.folds, held_out, training.is_validated, audit)


def _select_testable(scores: HeldOutScores, training: TrainingCrops) -> HeldOutScores:
    return scores[training.is_testable[scores.indices]]


def _exclude_crops(training: TrainingCrops, indices: np.ndarray, candidates: np.ndarray) -> TrainingCrops:
    """Exclude the crops at `indices` from fitting, except in a class that would have none of `candidates` left."""
    is_excluded = np.isin(np.arange(len(training.crops)), indices)
    remaining_classes = training.targets[np.setdiff1d(candidates, indices)]
    return replace(training, is_excluded=is_excluded & np.isin(training.targets, remaining_classes))


def prepare_crops(settings: MakeModelSettings, data: TrainingSet, seed: int) -> TrainingCrops:
    crops = list_crops(data)
    class_indices = {label: index for index, label in enumerate(sorted({crop.label for crop in crops}))}
    check_class_count(class_indices)
    if settings.boxes == "plates":
        check_plates_fit(crops)
    targets = np.array([class_indices[crop.label] for crop in crops])
    folds = assign_folds(np.array([crop.group for crop in crops]), targets, settings.folds, seed)
    is_excluded = np.zeros(len(crops), bool)
    return TrainingCrops(tuple(class_indices), crops, targets, folds, data.backgrounds, is_excluded, False)
