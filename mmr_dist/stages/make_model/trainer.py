"""The interface between make-model's shared training and the trainer of one classifier."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.ingest.image_refs import ImageRef
from mmr_dist.make_model.classifier import CropClassifier
from mmr_dist.make_model.held_out import HeldOutScores
from mmr_dist.make_model.settings import MakeModelSettings, Proportions
from mmr_dist.make_model.validation import DEFAULT_OPTIONS, CalibrationOptions
from mmr_dist.stages.make_model.crops import LabelledCrop

_MIN_CALIBRATION_SAMPLES = 4


@dataclass(frozen=True)
class TrainingCrops:
    """Arrays are aligned with `crops`."""

    labels: tuple[str, ...]
    crops: list[LabelledCrop]
    targets: np.ndarray  # indices in `labels`
    folds: np.ndarray
    backgrounds: list[ImageRef]
    is_excluded: np.ndarray  # label errors, which are scored but not fitted; never all crops of a class
    labels_checked: bool  # False in the first pass, whose held-out scores only serve to find label errors

    @cached_property
    def is_testable(self) -> np.ndarray:
        """Whether the other folds contain the crop's class and at least one more."""
        counts = np.zeros((self.folds.max() + 1, len(self.labels)), np.int64)
        np.add.at(counts, (self.folds, self.targets), ~self.is_excluded)
        is_learned = counts.sum(axis=0) > counts
        return is_learned[self.folds, self.targets] & (is_learned.sum(axis=1) > 1)[self.folds]

    @property
    def is_validated(self) -> bool:
        """Whether enough crops are testable to calibrate on."""
        return int(np.count_nonzero(self.is_testable)) >= _MIN_CALIBRATION_SAMPLES


@dataclass(frozen=True)
class ClassifierFit:
    classifier: CropClassifier  # fitted on all folds
    held_out: HeldOutScores  # in the crops' order: of all of them, or of a sample of a large set
    proportions: Proportions  # reproduce the training crops' framing from a plate box
    method: str  # what each fold fits again, as a participle clause
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    build_diagnostics: Callable[[int], dict[str, np.ndarray]] | None = None  # the report's arrays for a class index
    augmented: HeldOutScores | None = None  # of held-out crops as other cameras would see them
    estimated: HeldOutScores | None = None  # replaces `held_out` in the calibration unless `is_validated`
    calibration_options: CalibrationOptions = DEFAULT_OPTIONS


type Trainer = Callable[[TaskRunner, MakeModelSettings, TrainingCrops], ClassifierFit]
