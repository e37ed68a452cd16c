"""Finding where a candidate model is significantly worse than other models on the same images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import numpy as np

from mmr_dist.core.kinds import get_kind
from mmr_dist.core.model import Model
from mmr_dist.evaluation.intervals import assign_units
from mmr_dist.evaluation.matching import MatchOutcome
from mmr_dist.evaluation.metrics import MetricSet
from mmr_dist.evaluation.predictions import PredictionSet, apply_model_threshold
from mmr_dist.evaluation.significance import SignFlipResult, compute_tarone_threshold, run_sign_flip_test
from mmr_dist.evaluation.slices import group_by_column
lazy from mmr_dist.evaluation.verification import count_false_mismatches
lazy from mmr_dist.vehicle.model import VehicleRecogniser

# The three sum to 5%. The first two are the p-values of 5 and of 6 objects lost with none gained.
_OVERALL_ALPHA = 1 / 32
_SUBGROUP_ALPHA = 1 / 64
_COLLAPSE_ALPHA = 0.003
# Retraining moves a detector's threshold along the same curve, which trades recall for false alarms.
_OPERATING_POINT_MARGIN = 0.05


@dataclass(frozen=True)
class VersionOutcomes:
    """One model's results on a test set, in an order that is the same for every model."""

    name: str
    predictions: PredictionSet
    metrics: MetricSet
    # One entry per labelled object:
    image_indices: np.ndarray
    labels: np.ndarray
    known: np.ndarray  # whether the model has the label
    correct: np.ndarray  # right and not unknown; for a detector, found at the equal-error point
    wrong: np.ndarray  # given another label; for a detector, missed at its own threshold
    # One entry per image:
    false_alarms: np.ndarray  # a detector's at its own threshold, or true claims that `verify` calls a mismatch

    @classmethod
    def from_predictions(cls, name: str, model: Model, predictions: PredictionSet) -> Self:
        """`predictions` must contain a labelled object."""
        kind, metrics = get_kind(model.kind), predictions.compute_metrics()
        assert metrics
        metrics = apply_model_threshold(metrics, model)
        index_by_sample = {id(image.sample): index for index, image in enumerate(predictions.images)}
        objects = sorted(
            (index_by_sample[id(outcome.sample)], outcome.truth.rect, rank)
            for rank, outcome in enumerate(metrics.outcomes)
            if outcome.truth
        )
        image_indices, _, ranks = (np.array(column) for column in zip(*objects, strict=True))
        outcomes: list[MatchOutcome] = [metrics.outcomes[rank] for rank in ranks]
        labels = np.array([outcome.label for outcome in outcomes])
        false_alarms = np.zeros(len(predictions.images), int)
        if kind.is_detection:
            threshold = metrics.secondary["threshold"]
            known = np.ones(len(outcomes), bool)
            correct = (ranks < len(outcomes)) & np.array([outcome.has_min_score(0) for outcome in outcomes])
            wrong = np.array([not outcome.has_min_score(threshold) for outcome in outcomes])
            for outcome in metrics.outcomes:
                false_alarms[index_by_sample[id(outcome.sample)]] += not outcome.truth and outcome.has_min_score(
                    threshold
                )
        else:
            known = np.isin(labels, model.labels)
            correct = np.array([outcome.is_correct for outcome in outcomes])
            wrong = np.array([outcome.is_wrong for outcome in outcomes])
            if kind.verifies:
                false_alarms[:] = count_false_mismatches(cast("VehicleRecogniser", model), predictions.get_pairs())
        return cls(name, predictions, metrics, image_indices, labels, known, correct, wrong, false_alarms)

    @property
    def image_units(self) -> np.ndarray:
        return assign_units([image.sample for image in self.predictions.images], self.predictions.groups)


class _PairedTest(NamedTuple):
    description: str
    degradation: float  # as a fraction of the objects
    min_degradation: float
    result: SignFlipResult


def find_regressions(
    candidate: VersionOutcomes, references: Sequence[VersionOutcomes], slice_columns: Sequence[str], tolerance: float
) -> list[str]:
    """Return a sentence for each rate that is worse than a reference's, significantly and by more than `tolerance`.

    For a candidate as good as the references, the chance of any sentence is at most 5%.
    """
    comparisons = [_Comparison(candidate, reference, tolerance) for reference in references]
    overall = [test for comparison in comparisons for test in comparison.iter_overall_tests()]
    subgroups = [test for comparison in comparisons for test in comparison.iter_subgroup_tests(slice_columns)]
    regressions = [sentence for comparison in comparisons[:1] for sentence in comparison.iter_collapsed_classes()]
    for tests, alpha in ((subgroups, _SUBGROUP_ALPHA), (overall, _OVERALL_ALPHA)):
        max_p_value = compute_tarone_threshold([test.result for test in tests], alpha)
        regressions[:0] = [
            test.description
            for test in tests
            if test.result.p_value <= max_p_value and round(test.degradation, 12) > test.min_degradation
        ]
    return list(dict.fromkeys(regressions))


def is_improvement(candidate: VersionOutcomes, reference: VersionOutcomes) -> bool:
    """Whether `candidate` is significantly better than `reference`, or at least as good on every object."""
    gains = candidate.correct.astype(int) - reference.correct
    units = candidate.image_units[candidate.image_indices]
    dominates = (
        (gains >= 0).all()
        and (candidate.wrong <= reference.wrong).all()
        and (candidate.false_alarms <= reference.false_alarms).all()
    )
    return bool(dominates) or run_sign_flip_test(gains, units).p_value <= _OVERALL_ALPHA


class _Comparison:
    """Objects with a label that was removed count in no test, and those with a new label only among wrong answers."""

    def __init__(self, candidate: VersionOutcomes, reference: VersionOutcomes, tolerance: float) -> None:
        self._candidate, self._reference, self._tolerance = candidate, reference, tolerance
        self._is_detection = candidate.metrics.metric_name == "ap"
        self._rate_name = "Equal-error recall" if self._is_detection else "Right and not unknown"
        self._image_units = candidate.image_units
        self._units = self._image_units[candidate.image_indices]
        self._shared = candidate.known & reference.known
        self._removed = reference.known & ~candidate.known

    def iter_overall_tests(self) -> Iterator[_PairedTest]:
        candidate, reference = self._candidate, self._reference
        yield from self._test_correct("overall", self._shared)
        margin = max(self._tolerance, _OPERATING_POINT_MARGIN * self._is_detection)
        if not (retained := ~self._removed).any():
            return
        before, after = reference.wrong[retained], candidate.wrong[retained]
        title = "Objects missed at the threshold" if self._is_detection else "Wrong answers"
        yield _PairedTest(
            f"{title} rose from {before.mean():.1%} for {reference.name} to {after.mean():.1%}.",
            after.mean() - before.mean(),
            margin,
            run_sign_flip_test(after.astype(int) - before, self._units[retained]),
        )
        images = ~np.isin(np.arange(len(self._image_units)), candidate.image_indices[self._removed])
        before, after = reference.false_alarms[images], candidate.false_alarms[images]
        title = "False alarms" if self._is_detection else "False mismatches"
        yield _PairedTest(
            f"{title} rose from {before.sum():,} for {reference.name} to {after.sum():,}.",
            (after.sum() - before.sum()) / retained.sum(),
            margin * self._is_detection,
            run_sign_flip_test(after - before, self._image_units[images]),
        )

    def iter_subgroup_tests(self, slice_columns: Sequence[str]) -> Iterator[_PairedTest]:
        for title, mask in self._iter_classes():
            yield from self._test_correct(title, mask)
        samples = [image.sample for image in self._candidate.predictions.images]
        for column in slice_columns:
            for value, indices in group_by_column(samples, column).items():
                mask = self._shared & np.isin(self._candidate.image_indices, indices)
                yield from self._test_correct(f"for {column} '{value}'", mask)

    def iter_collapsed_classes(self) -> Iterator[str]:
        """Find classes that fell to zero with too few objects for a sign test.

        Between equally good models an object is lost as often as one is gained, so the gain rate gives the chance.
        """
        before, after = self._reference.correct, self._candidate.correct
        gain_rate = (np.count_nonzero((after & ~before)[self._shared]) + 1) / (self._shared.sum() + 2)
        classes = list(self._iter_classes())
        for title, mask in classes:
            lost_unit_count = len(np.unique(self._units[mask & before]))
            is_collapsed = not after[mask].any() and before[mask].mean() > max(0.5, self._tolerance)
            if is_collapsed and gain_rate**lost_unit_count * len(classes) <= _COLLAPSE_ALPHA:
                yield from (test.description for test in self._test_correct(title, mask))

    def _iter_classes(self) -> Iterator[tuple[str, np.ndarray]]:
        labels, class_indices = np.unique(self._candidate.labels, return_inverse=True)
        if len(labels) > 1:
            for index in np.unique(class_indices[self._shared]):
                yield f"for the class '{labels[index]}'", self._shared & (class_indices == index)

    def _test_correct(self, title: str, mask: np.ndarray) -> Iterator[_PairedTest]:
        before, after = self._reference.correct[mask], self._candidate.correct[mask]
        if len(before):
            yield _PairedTest(
                f"{self._rate_name} {title} fell from {before.mean():.1%} for {self._reference.name} "
                f"to {after.mean():.1%}, on {len(before):,} objects.",
                before.mean() - after.mean(),
                self._tolerance,
                run_sign_flip_test(before.astype(int) - after, self._units[mask]),
            )
