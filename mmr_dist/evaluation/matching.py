"""Matching predictions to ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmr_dist.core.geometry import compute_areas, compute_intersections, compute_iou
from mmr_dist.core.results import Prediction, Rect
from mmr_dist.data.dataset import Box, Sample
from mmr_dist.data.labels import DEFAULT_BOX_LABEL

MIN_IOU = 0.5
WHOLE_IMAGE = Rect(0, 0, 0, 0)  # sentinel box of an image-level label


@dataclass(frozen=True, slots=True)
class MatchOutcome:
    """A ground-truth object, a prediction, or a matched pair."""

    sample: Sample
    truth: Box | None  # None for a false positive
    prediction: Prediction | None  # None for a miss

    @property
    def label(self) -> str:
        """The true label; empty for a false positive."""
        return self.truth.label if self.truth else ""

    @property
    def top_label(self) -> str | None:
        """The top-1 label, even if the prediction is unknown."""
        return self.prediction.ranking[0].label if self.prediction and self.prediction.ranking else None

    @property
    def is_correct(self) -> bool:
        """Right and not unknown."""
        return self.prediction is not None and self.prediction.label == self.label

    @property
    def is_wrong(self) -> bool:
        """Named, and with another label than the true one."""
        return self.prediction is not None and self.prediction.label not in (None, self.label)

    @property
    def is_unknown(self) -> bool:
        return self.prediction is not None and self.prediction.label is None

    def has_min_score(self, min_score: float) -> bool:
        return self.prediction is not None and self.prediction.score >= min_score


def match_classifications(sample: Sample, objects: Sequence[Prediction]) -> list[MatchOutcome]:
    """Match an image-level label to the highest-scoring prediction, and each box to the one with the highest IoU."""
    if sample.label is not None:
        best = max(objects, key=lambda prediction: prediction.score, default=None)
        return [MatchOutcome(sample, Box(WHOLE_IMAGE, sample.label, sample.make), best)]
    boxes = [box for box in sample.boxes if not box.ignore]
    ious = compute_rect_ious([box.rect for box in boxes], [prediction.box for prediction in objects])
    return [
        MatchOutcome(sample, box, objects[row.argmax()] if row.max(initial=0) >= MIN_IOU else None)
        for box, row in zip(boxes, ious, strict=True)
    ]


def match_detections(sample: Sample, objects: Sequence[Prediction], label: str | None) -> list[MatchOutcome]:
    """Match greedily by descending score to the unmatched box with the highest IoU. A crop uses its top detection."""
    ranked = sorted(objects, key=lambda prediction: -prediction.score)
    if sample.crop:
        truth = Box(WHOLE_IMAGE, label or DEFAULT_BOX_LABEL) if sample.crop == "positive" else None
        return [MatchOutcome(sample, truth, ranked[0] if ranked else None)] if truth or ranked else []
    boxes = [box for box in sample.boxes if not box.ignore and label in (None, box.label)]
    rects = [prediction.box for prediction in ranked]
    ious = compute_rect_ious(rects, [box.rect for box in boxes])
    ignored = compute_intersections(_to_array(rects), _to_array([box.rect for box in sample.boxes if box.ignore]))
    is_ignored = (ignored >= MIN_IOU * compute_areas(_to_array(rects))[:, None]).any(axis=1).tolist()
    is_candidate = (ious >= MIN_IOU).any(axis=1).tolist()
    unmatched = dict(enumerate(boxes))
    outcomes = []
    for index, prediction in enumerate(ranked):
        if is_candidate[index] and ious[index, best := int(ious[index].argmax())] >= MIN_IOU:
            ious[:, best] = 0
            outcomes.append(MatchOutcome(sample, unmatched.pop(best), prediction))
        elif not is_ignored[index]:
            outcomes.append(MatchOutcome(sample, None, prediction))
    return outcomes + [MatchOutcome(sample, box, None) for box in unmatched.values()]


def compute_rect_ious(first: Sequence[Rect], second: Sequence[Rect]) -> np.ndarray:
    return compute_iou(_to_array(first), _to_array(second))


def _to_array(rects: Sequence[Rect]) -> np.ndarray:
    return np.array(rects, float).reshape(-1, 4)
