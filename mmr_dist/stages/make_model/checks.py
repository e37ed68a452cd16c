"""Validates the training data and that its boxes match the `boxes` setting."""

from collections.abc import Collection, Sequence

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.make_model.keypoint_classifier import MAX_KEYPOINTS
from mmr_dist.make_model.model import MAX_CLASSES
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.stages.make_model.crops import LabelledCrop

# A front's aspect ratio is at most about 3, a European plate's over 4. Squarer plates are recognized by their width.
_MAX_FRONT_ASPECT = 3.3
_MIN_FRONT_WIDTH = 90  # pixels
_MAX_FRONT_WIDTH_RATIO = 1.25  # relative to the image width


def check_class_count(labels: Collection[str]) -> None:
    if len(labels) < 2:
        description = f"only '{next(iter(labels))}'" if labels else "none"
        raise InputError(
            f"A make-model recogniser tells at least two models apart, and the data has {description}. "
            "Give one folder of fronts for each model, or label each box with its model."
        )
    if len(labels) > MAX_CLASSES:
        raise InputError(f"The data has {len(labels):,} models, and the limit is {MAX_CLASSES:,}. Check the labels.")


def check_boxes_are_fronts(boxes: Sequence[Rect]) -> None:
    """Rejects plate-like boxes, which would train a classifier of registration numbers."""
    width = np.median([box.width for box in boxes])
    aspect = np.median([box.width / box.height for box in boxes])
    if aspect > _MAX_FRONT_ASPECT or width < _MIN_FRONT_WIDTH:
        raise InputError(
            f"The boxes look like number plates: they are typically {width:.0f} pixels wide and {aspect:.1f} times as "
            "wide as high. Add `--set boxes=plates` to cut each front around its plate, or `--set boxes=fronts` if "
            "they are fronts."
        )


def check_plates_fit(crops: Sequence[LabelledCrop]) -> None:
    width_ratio = np.median([crop.region.width / crop.image.width for crop in crops])
    if width_ratio > _MAX_FRONT_WIDTH_RATIO:
        raise InputError(
            f"Taken as plates, the boxes give fronts {width_ratio:.1f} times as wide as their photos. "
            "If the boxes are fronts, leave out the setting `boxes=plates`."
        )


def check_keypoints_found(labels: Sequence[str], pooled_counts: Sequence[int], settings: MakeModelSettings) -> None:
    if not all(pooled_counts):
        raise InputError(
            f"No keypoint was found in the images of '{labels[pooled_counts.index(0)]}': they are blank or too small. "
            "Replace them with fronts at least 100 pixels wide, or remove that model."
        )
    selected_count = sum(map(settings.count_selected, pooled_counts))
    if selected_count > MAX_KEYPOINTS:
        raise InputError(
            f"These settings would keep {selected_count:,} keypoints, and the limit is {MAX_KEYPOINTS:,}. "
            "Lower `keep` or `keypoints_per_model`."
        )
