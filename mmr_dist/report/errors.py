"""The worst prediction errors, with their images."""

from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from mmr_dist.core.crops import crop_and_limit_size, get_image_rect
from mmr_dist.core.errors import MmrError
from mmr_dist.core.results import Rect
from mmr_dist.core.storage_errors import translate_storage_errors
from mmr_dist.data.dataset import Box, Sample
from mmr_dist.data.files import stat_file
from mmr_dist.data.images import read_image
from mmr_dist.evaluation.label_errors import LabelError
from mmr_dist.evaluation.matching import WHOLE_IMAGE, MatchOutcome, compute_rect_ious
from mmr_dist.evaluation.metrics import MetricSet
from mmr_dist.report.elements import ReportImage, create_overlay, encode_image

_IMAGE_SIZE = 400
_MIN_REPORTED_IOU = 0.1
_CONTEXT_MARGIN = 0.6  # margin on each side of a box, relative to the square root of its area


@dataclass(frozen=True)
class ErrorExample:
    title: str
    detail: str
    name: str  # of the file
    drawing: ReportImage | None  # None if the file was deleted or modified


def select_worst_errors(metrics: MetricSet, max_count: int) -> tuple[list[ErrorExample], int]:
    """Return up to `max_count` examples and the total error count. A detector is scored at its threshold."""
    if metrics.metric_name == "ap":
        errors = _rank_detection_errors(metrics.outcomes, metrics.secondary["threshold"])
        selected = _select_diverse(
            errors, [(outcome.sample.uri, outcome.truth is None) for outcome in errors], max_count
        )
        captions = list(map(_format_detection_caption, selected))
    else:
        errors = _rank_classification_errors(metrics.outcomes)
        misranked = [outcome for outcome in errors if outcome.top_label != outcome.label]
        selected = _select_diverse(misranked, [(outcome.label, outcome.top_label) for outcome in misranked], max_count)
        selected += errors[len(misranked) : max_count]
        captions = list(map(_format_classification_caption, selected))
    examples = [
        ErrorExample(*caption, outcome.sample.name, _draw_outcome(outcome))
        for caption, outcome in zip(captions, selected, strict=True)
    ]
    return examples, len(errors)


def illustrate_label_errors(label_errors: Sequence[LabelError]) -> list[ErrorExample]:
    return [
        ErrorExample(
            f"Labelled {error.label}",
            f"Looks like {error.predicted or 'none of the classes'}",
            error.sample.name,
            _draw_outcome(MatchOutcome(error.sample, Box(error.box or WHOLE_IMAGE, error.label), None)),
        )
        for error in label_errors
    ]


def _rank_detection_errors(outcomes: Sequence[MatchOutcome], threshold: float) -> list[MatchOutcome]:
    """Interleave the highest-scoring false positives and the lowest-scoring true objects."""
    false_positives = [outcome for outcome in outcomes if not outcome.truth and outcome.has_min_score(threshold)]
    misses = [outcome for outcome in reversed(outcomes) if outcome.truth and not outcome.has_min_score(threshold)]
    return [outcome for outcome in chain.from_iterable(zip_longest(false_positives, misses)) if outcome]


def _rank_classification_errors(outcomes: Sequence[MatchOutcome]) -> list[MatchOutcome]:
    """Sort wrong labels by descending score, then misses, then unknowns with a wrong top-1 label first."""

    def get_sort_key(outcome: MatchOutcome) -> tuple[int, float]:
        if outcome.prediction is None:
            return 1, 0
        return 0 if outcome.prediction.label else 2 + (outcome.top_label == outcome.label), -outcome.prediction.score

    return sorted((outcome for outcome in outcomes if not outcome.is_correct), key=get_sort_key)


def _select_diverse(
    ranked: Sequence[MatchOutcome], categories: Sequence[Hashable], max_count: int
) -> list[MatchOutcome]:
    """Select the top `max_count`, with at most two per category while other categories remain."""
    counts: Counter[Hashable] = Counter()
    rounds = []
    for category in categories:
        rounds.append(counts[category] // 2)
        counts[category] += 1
    return [ranked[index] for index in sorted(np.argsort(rounds, kind="stable")[:max_count])]


def _format_detection_caption(outcome: MatchOutcome) -> tuple[str, str]:
    if outcome.prediction is None:
        return "Missed", "Not found at any score"
    if outcome.truth:
        return "Missed", f"Its score of {outcome.prediction.score:.2f} is below the threshold"
    detail = f"Score {outcome.prediction.score:.2f}"
    if box := _find_nearest_box(outcome):
        iou = compute_rect_ious([outcome.prediction.box], [box.rect]).item()
        detail += f"; overlaps a box labelled {box.label} by {iou:.2f}"
    return "False alarm", detail


def _find_nearest_box(false_positive: MatchOutcome) -> Box | None:
    """Return the labelled box with the highest IoU, to distinguish localization errors from background ones."""
    assert false_positive.prediction
    boxes = [box for box in false_positive.sample.boxes if not box.ignore]
    (ious,) = compute_rect_ious([false_positive.prediction.box], [box.rect for box in boxes])
    return boxes[ious.argmax()] if ious.max(initial=0) >= _MIN_REPORTED_IOU else None


def _format_classification_caption(outcome: MatchOutcome) -> tuple[str, str]:
    prediction = outcome.prediction
    if prediction is None:
        return outcome.label, "Not found"
    if prediction.label is None:
        top_score = prediction.ranking[0].score if prediction.ranking else prediction.score
        return outcome.label, f"Unknown; nearest was {outcome.top_label}, with {top_score:.2f}"
    return outcome.label, f"Taken for {prediction.label}, with {prediction.score:.2f}"


def _draw_outcome(outcome: MatchOutcome) -> ReportImage | None:
    rgb = _reload_image(outcome.sample)
    if rgb is None:
        return None
    box = outcome.truth or _find_nearest_box(outcome)
    true_boxes = [box.rect] if box and box.rect != WHOLE_IMAGE else []
    predicted_boxes = (
        [outcome.prediction.box]
        if outcome.prediction and outcome.prediction.box not in (*true_boxes, get_image_rect(rgb))
        else []
    )
    subject = outcome.truth.rect if outcome.truth else next(iter(predicted_boxes), WHOLE_IMAGE)
    crop = crop_and_limit_size(rgb, _add_context(subject, get_image_rect(rgb)), _IMAGE_SIZE)
    marks = [create_overlay("box", "good", [crop.to_crop_coordinates(rect)]) for rect in true_boxes]
    marks += [create_overlay("box", "plus", [crop.to_crop_coordinates(rect)]) for rect in predicted_boxes]
    return encode_image(crop.pixels, "", *marks)


def _add_context(box: Rect, image: Rect) -> Rect:
    margin = _CONTEXT_MARGIN * (box.width * box.height) ** 0.5
    left, top = max(0, box.x - margin), max(0, box.y - margin)
    right, bottom = min(image.width, box.x + box.width + margin), min(image.height, box.y + box.height + margin)
    return Rect(left, top, right - left, bottom - top) if min(right - left, bottom - top) >= 1 else image


def _reload_image(sample: Sample) -> np.ndarray | None:
    """Return None if the file is unreadable or was modified after prediction; neither should fail the run."""
    with suppress(MmrError), translate_storage_errors():
        file = stat_file(sample.uri)
        return read_image(sample.uri) if file and file.version == sample.file_version else None
    return None
