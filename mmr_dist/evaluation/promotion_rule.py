"""The `[promote]` table of a job, and the reasons for which it rejects a candidate."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.data.dataset import Dataset
from mmr_dist.evaluation.regressions import VersionOutcomes, find_regressions, is_improvement
from mmr_dist.evaluation.slices import find_slice_column, group_by_column

_FIRST_VERSION_FLOOR = 0.5
_MIN_SIGNIFICANT_DROP = 0.005  # without `tolerance`, a smaller drop is accepted however significant
_MAX_INSIGNIFICANT_DROP = 0.1  # without `tolerance`, a larger drop is rejected however small the test set
_MAX_AUTOMATIC_SLICES = 50
_MIN_GAIN_OVER_CHANCE = 1 / 3  # of the distance from chance to 100%


class PromotionRule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    floor: float | None = Field(None, ge=0, le=1, description="The minimum AP or strict accuracy.")
    tolerance: float | None = Field(None, ge=0, le=1, description="The maximum drop, whether significant or not.")
    min_objects: int = Field(30, ge=1, description="The minimum number of labelled test objects for a decision.")
    by: list[str] | None = Field(None, description="The test data's columns whose slices must not regress.")
    allow_removed: list[str] = Field([], description="Labels that a new version may lack.")

    def get_slice_columns(self, test: Dataset) -> list[str]:
        """Return the columns in `by`, or by default every column with few enough values to be a category."""
        if self.by is not None:
            return [find_slice_column(test, column) for column in self.by]
        columns = sorted({name for sample in test.samples for name in sample.columns})
        return [name for name in columns if 1 < len(group_by_column(test.samples, name)) <= _MAX_AUTOMATIC_SLICES]

    def find_violations(
        self,
        candidate: VersionOutcomes,
        references: Sequence[VersionOutcomes],
        slice_columns: Sequence[str] = (),
    ) -> list[str]:
        """Return a sentence for each reason to reject `candidate`. `references` are production, then the baseline."""
        score = candidate.metrics.headline_value
        if self.floor is not None and score < self.floor:
            return [f"It scores {score:.1%}, below the floor of {self.floor:.1%}."]
        if not references:
            return _check_first_version(candidate) if self.floor is None else []
        max_drop = _MAX_INSIGNIFICANT_DROP if self.tolerance is None else self.tolerance
        drops = [
            f"It scores {score:.1%} against {reference.metrics.headline_value:.1%} for {reference.name}."
            for reference in references
            if round(_compute_drop(candidate, reference), 12) > max_drop
        ]
        min_drop = _MIN_SIGNIFICANT_DROP if self.tolerance is None else self.tolerance
        return drops[:1] + find_regressions(candidate, references, slice_columns, min_drop)

    def replaces_baseline(self, candidate: VersionOutcomes, baseline: VersionOutcomes) -> bool:
        """Return whether `candidate` becomes the baseline. With `tolerance`, an equal or higher score suffices.

        Otherwise `is_improvement` decides, so that the baseline is not a version that scored best by chance.
        """
        if self.tolerance is not None:
            return candidate.metrics.headline_value >= baseline.metrics.headline_value
        return is_improvement(candidate, baseline)


def _compute_drop(candidate: VersionOutcomes, reference: VersionOutcomes) -> float:
    """Return the drop in the headline metric, without the objects whose label `candidate` no longer has."""
    retained = candidate.known | ~reference.known
    if retained.all() or not retained.any():
        return reference.metrics.headline_value - candidate.metrics.headline_value
    return float(reference.correct[retained].mean() - candidate.correct[retained].mean())


def _check_first_version(candidate: VersionOutcomes) -> list[str]:
    """Reject a score below `_FIRST_VERSION_FLOOR`, or a mean per-class accuracy that is close to chance."""
    score, hint = candidate.metrics.headline_value, "Set `floor` under [promote] to accept that."
    if score < _FIRST_VERSION_FLOOR:
        return [f"It scores {score:.1%}, below the floor of {_FIRST_VERSION_FLOOR:.0%} for a first version. {hint}"]
    if candidate.metrics.metric_name == "ap":
        return []
    class_indices = np.unique(candidate.labels[candidate.known], return_inverse=True)[1]
    class_mean = np.mean(np.bincount(class_indices, candidate.correct[candidate.known]) / np.bincount(class_indices))
    chance = 1 / max(2, int(class_indices.max()) + 1)
    if class_mean < chance + (1 - chance) * _MIN_GAIN_OVER_CHANCE:
        return [f"It scores {class_mean:.1%} averaged over the classes, where guessing scores {chance:.1%}. {hint}"]
    return []
