"""Fusion of make-model and logo scores into one distribution, so that model and make are always consistent.

The outcomes are each known model, an unknown model of each known make, and a car of none of those makes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.core.probabilities import softmax

SCORE_OFFSET = 0.02  # added to logo scores, as a logo may be missing, dirty or a new design
EPSILON = 1e-12

_Weight = Annotated[float, Field(ge=-100, le=100)]


@dataclass(frozen=True)
class ClassifierScores:
    """The outputs of the make-model and logo classifiers for a batch of crops."""

    class_probabilities: np.ndarray  # (crops, models): probabilities conditional on a known model
    known_probability: np.ndarray  # (crops,): probability that the model is a known one
    logo_scores: np.ndarray  # (crops, makes): all 0 where no logo was classified

    def __getitem__(self, indices: np.ndarray) -> Self:
        return type(self)(self.class_probabilities[indices], self.known_probability[indices], self.logo_scores[indices])

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(block).values() for block in blocks), strict=True)))

    def without_logo(self) -> Self:
        return replace(self, logo_scores=np.zeros_like(self.logo_scores))


class Posteriors(NamedTuple):
    outcomes: np.ndarray  # (crops, models + makes + 1); a row sums to 1
    models: np.ndarray  # (crops, models)
    makes: np.ndarray  # (crops, makes): summed over each make's known and unknown models


class ScoreFusion(BaseModel):
    """Weights on log-probabilities. The defaults are the prior, used without validation data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    badge_for_model: _Weight = 0.5
    badge_for_make: _Weight = 1.0
    resemblance: _Weight = 0.3  # an unknown model tends to look like the known ones of its make
    unknown_model: _Weight = 0.0
    unknown_make: _Weight = -2.0

    def __call__(self, scores: ClassifierScores, membership: np.ndarray) -> Posteriors:
        """`membership` is (models, makes), with a 1 at each model's make, if it has one."""
        log_logo_scores = np.log(scores.logo_scores + SCORE_OFFSET)
        # Relative to the best logo score, so that an unreadable logo does not reorder the known models.
        logo_penalties = log_logo_scores - log_logo_scores.max(axis=1, keepdims=True, initial=np.log(SCORE_OFFSET))
        known = scores.known_probability[:, None]
        models = (
            np.log(scores.class_probabilities * known + EPSILON) + self.badge_for_model * logo_penalties @ membership.T
        )
        makes = self.badge_for_make * log_logo_scores + self.resemblance * np.log(
            scores.class_probabilities @ membership + SCORE_OFFSET
        )
        open_set = softmax(np.hstack([makes, np.full_like(known, self.unknown_make)]))
        outcomes = softmax(np.hstack([models, np.log((1 - known) * open_set + EPSILON) + self.unknown_model]))
        known_models, unknown_models = outcomes[:, : len(membership)], outcomes[:, len(membership) : -1]
        return Posteriors(outcomes, known_models, np.minimum(known_models @ membership + unknown_models, 1))
