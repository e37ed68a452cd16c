"""Out-of-fold scores of both classifiers, and the fusion weights that they determine."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from mmr_dist.make_model.validation import DEFAULT_OPTIONS
from mmr_dist.vehicle.fusion import ClassifierScores, ScoreFusion

_LABEL_NOISE = 1e-3  # bounds the loss of one wrong label
_REGULARIZATION = 0.25
_WEIGHT_BOUNDS = [(0, 3), (0, 3), (0, 3), (-10, 10), (-10, 10)]
_MIN_LOGO_GAIN = 0.1  # relative reduction of the log loss
_MIN_JUDGING_SAMPLES = 50


@dataclass(frozen=True)
class ValidationScores:
    true_labels: np.ndarray  # model indices
    closed_set: ClassifierScores  # from classifiers that were trained on other vehicles of the same model
    open_set: ClassifierScores  # the same crops, with their model left out of both classifiers

    @classmethod
    def concatenate(cls, *blocks: Self) -> Self:
        return cls(
            np.concatenate([block.true_labels for block in blocks]),
            ClassifierScores.concatenate([block.closed_set for block in blocks]),
            ClassifierScores.concatenate([block.open_set for block in blocks]),
        )

    def __len__(self) -> int:
        return len(self.true_labels)

    def __getitem__(self, indices: np.ndarray) -> Self:
        return type(self)(self.true_labels[indices], self.closed_set[indices], self.open_set[indices])

    def without_logo(self) -> Self:
        return type(self)(self.true_labels, self.closed_set.without_logo(), self.open_set.without_logo())


def fit_fusion(
    validation: ValidationScores, membership: np.ndarray, open_set_prior: float = DEFAULT_OPTIONS.open_set_prior
) -> tuple[ScoreFusion, float]:
    """Return the maximum-likelihood weights and their regularized log loss."""
    indices = np.arange(len(validation))
    # Leaving out a make's only model leaves out the make.
    true_make = membership[validation.true_labels] * (membership.sum(axis=0) > 1)
    open_set_outcomes = len(membership) + np.column_stack([true_make, ~true_make.any(axis=1)]).argmax(axis=1)
    prior = np.array(list(ScoreFusion().model_dump().values()))

    def create_fusion(weights: np.ndarray) -> ScoreFusion:
        return ScoreFusion(**dict(zip(ScoreFusion.model_fields, weights.tolist(), strict=True)))

    def compute_loss(weights: np.ndarray) -> float:
        fusion = create_fusion(weights)
        closed_set = fusion(validation.closed_set, membership).outcomes[indices, validation.true_labels]
        open_set = fusion(validation.open_set, membership).outcomes[indices, open_set_outcomes]
        log_losses = -np.log(np.array([closed_set, open_set]) + _LABEL_NOISE).sum(axis=1)
        return log_losses @ (1 - open_set_prior, open_set_prior) + _REGULARIZATION * np.square(weights - prior).sum()

    result = minimize(compute_loss, prior, method="L-BFGS-B", bounds=_WEIGHT_BOUNDS, tol=1e-6)
    return create_fusion(result.x), float(result.fun)


def is_logo_useful(validation: ValidationScores, membership: np.ndarray) -> bool:
    """Return whether the logo scores reduce the fused log loss, or there are too few samples to tell."""
    if len(validation) < _MIN_JUDGING_SAMPLES:
        return True
    with_logo, without_logo = (fit_fusion(scores, membership)[1] for scores in (validation, validation.without_logo()))
    return with_logo < (1 - _MIN_LOGO_GAIN) * without_logo
