"""Joins the out-of-fold scores of the recogniser and the logo classifier."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mmr_dist.core.hashing import create_rng
from mmr_dist.make_model.held_out import HeldOutScores, TopScores
from mmr_dist.stages.make_model.training import MakeModelTrainingResult
from mmr_dist.vehicle.fusion import ClassifierScores
from mmr_dist.vehicle.validation import ValidationScores

_MAX_VALIDATION_SAMPLES = 3000


class LogoScores(NamedTuple):
    """Out-of-fold (crops, makes) probabilities for all vehicle crops; 0 where no logo was scored."""

    closed_set: np.ndarray
    open_set: np.ndarray  # with the crop's entire model held out
    is_missing: np.ndarray  # crops whose logo was a training sample, but was not scored out of fold


@dataclass(frozen=True)
class VehicleValidation:
    crop_indices: np.ndarray
    scores: ValidationScores  # label errors included
    is_label_error: np.ndarray
    augmented: ValidationScores | None  # under simulated camera changes; without label errors and logo scores

    @property
    def trusted(self) -> ValidationScores:
        return self.scores[~self.is_label_error]


def collect_validation(
    recogniser: MakeModelTrainingResult, logo: LogoScores | None, make_count: int, seed: int
) -> VehicleValidation:
    """Select a bounded sample of the crops that both classifiers scored out of fold."""

    def sample_rows(scores: HeldOutScores, is_usable: np.ndarray) -> HeldOutScores:
        rows = create_rng(seed, "vehicle held out").permutation(np.flatnonzero(is_usable[scores.indices]))
        return scores[np.sort(rows[:_MAX_VALIDATION_SAMPLES])]

    def calibrate_scores(scores: HeldOutScores, logo: LogoScores | None) -> ValidationScores:
        zeros = np.zeros((len(scores), make_count))
        closed_set, open_set = (
            (logo.closed_set[scores.indices], logo.open_set[scores.indices]) if logo else (zeros,) * 2
        )
        return ValidationScores(
            scores.targets,
            _calibrate_top_scores(recogniser, scores.known, closed_set),
            _calibrate_top_scores(recogniser, scores.open_set, open_set),
        )

    is_usable = np.zeros(len(recogniser.crops), bool)
    is_usable[recogniser.held_out.indices] = recogniser.is_validated
    held_out = sample_rows(recogniser.held_out, is_usable & ~logo.is_missing if logo else is_usable)
    augmented = recogniser.classifier_fit.augmented
    return VehicleValidation(
        held_out.indices,
        calibrate_scores(held_out, logo),
        recogniser.is_label_error[held_out.indices],
        calibrate_scores(sample_rows(augmented, is_usable & ~recogniser.is_label_error), None) if augmented else None,
    )


def _calibrate_top_scores(
    recogniser: MakeModelTrainingResult, top_scores: TopScores, logo_scores: np.ndarray
) -> ClassifierScores:
    calibration, scores = recogniser.model.calibration, top_scores.to_dense(len(recogniser.model.labels))
    return ClassifierScores(
        calibration.compute_closed_set_probabilities(scores.class_scores),
        calibration.compute_known_probability(scores.open_set_scores),
        logo_scores,
    )
