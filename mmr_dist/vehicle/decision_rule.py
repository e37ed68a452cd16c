"""The decision rule: from classifier scores to a mutually consistent ranking, model and make."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmr_dist.core.results import RankedLabel, Rect
from mmr_dist.vehicle.fusion import ClassifierScores, Posteriors, ScoreFusion
from mmr_dist.vehicle.results import ClassifiedVehicle
from mmr_dist.vehicle.taxonomy import LabelTaxonomy
from mmr_dist.vehicle.verification import DecisionThresholds

DEMOTION_FACTOR = 0.99  # keeps other makes' models strictly below the best model of the accepted make


@dataclass(frozen=True)
class DecisionRule:
    taxonomy: LabelTaxonomy
    fusion: ScoreFusion
    thresholds: DecisionThresholds

    def __call__(
        self, scores: ClassifierScores, boxes: Sequence[Rect], min_score: float | None = None
    ) -> list[ClassifiedVehicle]:
        posteriors = self.fusion(scores, self.taxonomy.membership)
        is_accepted = (
            self.accepts_posteriors(scores, posteriors)
            if min_score is None
            else posteriors.models.max(axis=1) >= min_score
        )
        has_make = self.accepts_make(scores, posteriors)
        rows = zip(boxes, posteriors.models, posteriors.makes, is_accepted, has_make, strict=True)
        return [self._create_prediction(*row) for row in rows]

    def accepts_scores(self, scores: ClassifierScores) -> np.ndarray:
        """Return whether each crop is assigned a model."""
        return self.accepts_posteriors(scores, self.fusion(scores, self.taxonomy.membership))

    def accepts_posteriors(self, scores: ClassifierScores, posteriors: Posteriors) -> np.ndarray:
        """A matching logo is not sufficient, as the make's unknown models have the same logo."""
        return (posteriors.models.max(axis=1) >= self.thresholds.model) & (
            scores.known_probability >= self.thresholds.known
        )

    def accepts_make(self, scores: ClassifierScores, posteriors: Posteriors) -> np.ndarray:
        """Return whether each crop is assigned its best make if it is not assigned a model."""
        if not self.taxonomy.makes:
            return np.zeros(len(posteriors.makes), bool)
        best = np.arange(len(posteriors.makes)), posteriors.makes.argmax(axis=1)
        evidence = np.maximum(scores.logo_scores, posteriors.models @ self.taxonomy.membership)
        return (posteriors.makes[best] >= self.thresholds.make) & (evidence[best] >= self.thresholds.make_evidence)

    def _create_prediction(
        self, box: Rect, models: np.ndarray, makes: np.ndarray, is_accepted: bool, has_make: bool
    ) -> ClassifiedVehicle:
        taxonomy = self.taxonomy
        label = make = None
        if is_accepted:
            label = taxonomy.models[models.argmax()]
            make = taxonomy.make_by_model[label]
        elif has_make:
            make = taxonomy.makes[makes.argmax()]
            models = _promote_group(models, taxonomy.membership[:, makes.argmax()] > 0)
        ranking = _rank_labels(taxonomy.models, models)
        return ClassifiedVehicle(box, ranking[0].score, label, ranking, make, _rank_labels(taxonomy.makes, makes))


def _promote_group(scores: np.ndarray, group_mask: np.ndarray) -> np.ndarray:
    """Scale down the scores outside `group_mask`, if necessary, so that the maximum is inside it."""
    best = scores[group_mask].max()
    return (
        scores
        if best == scores.max()
        else np.where(group_mask, scores, scores * (DEMOTION_FACTOR * best / scores.max()))
    )


def _rank_labels(labels: Sequence[str], scores: np.ndarray) -> tuple[RankedLabel, ...]:
    values = scores.tolist()
    return tuple(RankedLabel(labels[index], values[index]) for index in np.argsort(-scores, kind="stable").tolist())
