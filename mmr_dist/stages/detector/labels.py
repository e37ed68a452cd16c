"""Validate a dataset's annotations, and select an image's target, other-class and ignored boxes."""

from collections.abc import Iterable, Sequence

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.settings import suggest_choice
from mmr_dist.data.dataset import Box, Dataset
from mmr_dist.data.labels import DEFAULT_BOX_LABEL
from mmr_dist.detector.settings import DetectorSettings
from mmr_dist.ingest.image_refs import ImageRef

_MIN_BOX_SIZE = 2


def check_labels(dataset: Dataset, settings: DetectorSettings) -> None:
    if dataset.layout == "crops":
        if not any(sample.crop == "positive" for sample in dataset.samples):
            raise InputError(f"{dataset.source} has no image in positives/. Put crops of the object there.")
        return
    if dataset.layout != "boxes":
        raise InputError(
            f"{dataset.source} has no boxes. A detector learns from photos with an annotation file such as boxes.csv, "
            "or from crops in folders named positives/ and negatives/."
        )
    boxes = [box for sample in dataset.samples for box in sample.boxes]
    labels = sorted({box.label for box in boxes if not box.ignore})
    if labels and settings.label not in (None, *labels):
        hint = suggest_choice(str(settings.label), labels)
        raise InputError(f"No box in {dataset.source} has the label '{settings.label}'. {hint}")
    if not len(get_target_boxes(boxes, settings.label)):
        raise InputError(
            f"{dataset.source} has no box to learn from: each is marked to be ignored, or under {_MIN_BOX_SIZE} px "
            "a side. Boxes are given in pixels."
        )


def get_target_boxes(boxes: Iterable[Box], label: str | None) -> np.ndarray:
    return _to_sorted_array(box for box in boxes if not box.ignore and label in (None, box.label))


def get_other_class_boxes(boxes: Iterable[Box], label: str | None) -> np.ndarray:
    return _to_sorted_array(box for box in boxes if not box.ignore and label not in (None, box.label))


def get_ignored_boxes(boxes: Iterable[Box]) -> np.ndarray:
    return _to_sorted_array(box for box in boxes if box.ignore)


def get_object_boxes(image: ImageRef, label: str | None) -> np.ndarray:
    if image.sample.crop == "positive":
        return np.array([[0.0, 0.0, image.width, image.height]])
    return get_target_boxes(image.sample.boxes, label)


def get_class_name(images: Sequence[ImageRef], label: str | None) -> str:
    labels = {box.label for image in images for box in image.sample.boxes if not box.ignore}
    return label or (labels.pop() if len(labels) == 1 else DEFAULT_BOX_LABEL)


def _to_sorted_array(boxes: Iterable[Box]) -> np.ndarray:
    """Return an (n, 4) array, sorted so that results are independent of the annotation file's row order."""
    rects = sorted(box.rect for box in boxes if min(box.rect.width, box.rect.height) >= _MIN_BOX_SIZE)
    return np.array(rects, float).reshape(-1, 4)
