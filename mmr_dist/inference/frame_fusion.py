"""One prediction from the frames of one pass."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmr_dist.core.results import Prediction, RankedLabel
from mmr_dist.vehicle.results import ClassifiedVehicle

# Frames are weighted by this power of their score, so that one with glare or blur counts for little.
_WEIGHT_EXPONENT = 2
# Each frame is another chance to pass the unknown threshold by accident, so one frame of many is not enough.
# Above a third, untrained makes were named about as often as from a single frame in validation.
_MIN_SUPPORT_FRACTION = 0.34
_MIN_SUPPORT_RATIO = 3  # frames that name the label, for each frame that names another


def fuse_predictions[Result: Prediction](frames: Sequence[Result]) -> tuple[int, Result]:
    """Fuse the classifier predictions of one object. Return the index of the frame whose box the result has, and it.

    Scores are averaged, not multiplied: frames of one pass share their errors, so agreement adds little evidence.
    """
    if len(frames) == 1:
        return 0, frames[0]
    weights = np.array([frame.score for frame in frames]) ** _WEIGHT_EXPONENT + 1e-12
    ranking = _average_rankings([frame.ranking or () for frame in frames], weights)
    label = _accept_label(ranking[0].label, [frame.label for frame in frames])
    best_index = max(range(len(frames)), key=lambda index: (frames[index].label == label, frames[index].score))
    fused = replace(frames[best_index], score=ranking[0].score, label=label, ranking=ranking)
    if isinstance(fused, ClassifiedVehicle):
        vehicles = [frame for frame in frames if isinstance(frame, ClassifiedVehicle)]
        make_ranking = _average_rankings([vehicle.make_ranking for vehicle in vehicles], weights)
        make = fused.make
        if label is None:
            make = (
                _accept_label(make_ranking[0].label, [vehicle.make for vehicle in vehicles]) if make_ranking else None
            )
        return best_index, replace(fused, make=make, make_ranking=make_ranking)
    return best_index, fused


def _average_rankings(rankings: Sequence[Sequence[RankedLabel]], weights: np.ndarray) -> tuple[RankedLabel, ...]:
    totals: dict[str, float] = {}
    for ranking, weight in zip(rankings, (weights / weights.sum()).tolist(), strict=True):
        for entry in ranking:
            totals[entry.label] = totals.get(entry.label, 0) + weight * entry.score
    return tuple(
        RankedLabel(label, min(score, 1)) for label, score in sorted(totals.items(), key=lambda item: -item[1])
    )


def _accept_label(label: str, frame_labels: Sequence[str | None]) -> str | None:
    votes = Counter(filter(None, frame_labels))
    support = votes[label]
    min_support = max(_MIN_SUPPORT_FRACTION * len(frame_labels), _MIN_SUPPORT_RATIO * (votes.total() - support))
    return label if support >= min_support else None
