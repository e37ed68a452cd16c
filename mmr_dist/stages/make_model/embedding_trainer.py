"""The embedding classifier's trainer: extracts embeddings, then fits a head for each fold and one for all crops."""

import math
from collections.abc import Sequence

import numpy as np

from mmr_dist.cluster.concurrency import run_concurrently
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.crops import resize_image
from mmr_dist.core.model import Arrays
from mmr_dist.core.results import Rect
from mmr_dist.embedding.augmentation import NUISANCE_WEIGHTS, select_augmentations
from mmr_dist.embedding.backbone import Backbone
from mmr_dist.embedding.head import EmbeddingHead
from mmr_dist.make_model.embedding_classifier import EmbeddingClassifier, InputFrame
from mmr_dist.make_model.framing import compute_frame_size
from mmr_dist.make_model.held_out import HeldOutScores
from mmr_dist.make_model.plates import compute_masked_area, find_median_plate
from mmr_dist.make_model.settings import MakeModelSettings, Proportions
from mmr_dist.make_model.validation import CalibrationOptions
from mmr_dist.stages.make_model.crops import LabelledCrop, load_crop_pixels
from mmr_dist.stages.make_model.embedding_extraction import ORIGINAL, compute_crop_key, extract_embeddings
from mmr_dist.stages.make_model.embedding_tasks import (
    LabelledTable,
    fit_final_head,
    score_fold,
    score_unknown_classes,
)
from mmr_dist.stages.make_model.keypoint_training import get_expected_plate, select_proportions
from mmr_dist.stages.make_model.trainer import ClassifierFit, TrainingCrops
from mmr_dist.store.cache import read_entries
from mmr_dist.svm.settings import SvmSettings

_INPUT_WIDTH = 224
_MAX_AUGMENTED_CROPS = 384  # in expectation
_PLATE_SAMPLE_SIZE = 48
_MASK_STEP = 8  # pixels; a coarse mask rarely moves when images are added, which would embed every crop again
_CLASS_FOLD_COUNT = 5
_MIN_CLASSES_TO_LEAVE_OUT = 3  # a projection needs two
# The scores of known and left-out classes overlap, so a larger prior would make every score too low. The camera copies
# are few, so the confidence bound at the full rate would reject many correct answers.
_CALIBRATION_OPTIONS = CalibrationOptions(open_set_prior=0.03, augmented_error_factor=2, detected_box_error_factor=1.15)


def train_embedding_classifier(
    backbone: Backbone, run: TaskRunner, settings: MakeModelSettings, training: TrainingCrops
) -> ClassifierFit:
    """With `backbone` bound, this is a Trainer."""
    crop_count, class_count = len(training.crops), len(training.labels)
    crop_keys = [compute_crop_key(crop) for crop in training.crops]
    frame, proportions = _fit_input_frame(run, settings, backbone, [training.crops[i] for i in np.argsort(crop_keys)])

    rows = [(index, ORIGINAL) for index in range(crop_count)]
    for index in _select_augmented_crops(crop_keys).tolist():
        # The key's last digits selected the crop, so its first digit selects the augmentations.
        rows += [(index, name) for name in select_augmentations(int(crop_keys[index][0], 16))]
    crop_indices = np.array([index for index, _ in rows])
    inputs = [(training.crops[index], name) for index, name in rows]
    entry = extract_embeddings(run, backbone, frame, inputs)
    nuisance_weights = np.array([NUISANCE_WEIGHTS.get(name, 0) for _, name in inputs], np.float32)
    table = LabelledTable(entry, crop_indices, training.targets[crop_indices], nuisance_weights, class_count)

    svm_settings = SvmSettings(members=settings.embedding.members, bag_share=1)
    is_usable, is_scored = ~training.is_excluded[crop_indices], nuisance_weights == 0
    arrays, scores = run_concurrently(
        lambda: run.call("Fitting the SVMs", fit_final_head, table, is_usable, svm_settings, run.seed).read_all(),
        lambda: _score_out_of_fold(run, table, training.folds[crop_indices], is_usable, is_scored, svm_settings),
    )
    held_out, camera_copies = scores[:crop_count], scores[crop_count:]
    head = EmbeddingHead.from_arrays(arrays, backbone.channel_count, class_count)

    facts = {
        "frame": list(frame.size),
        "hidden_plate_area": list(frame.masked_area),
        "support_vectors": len(head.svms.support),
    }
    return ClassifierFit(
        EmbeddingClassifier(frame, backbone, head),
        held_out,
        proportions,
        "fitting the projection and the SVMs again in each fold",
        facts,
        augmented=camera_copies[training.is_testable[camera_copies.indices]],
        estimated=None if training.is_validated else _score_copies(run, table, is_scored, svm_settings),
        calibration_options=_CALIBRATION_OPTIONS,
    )


def _select_augmented_crops(crop_keys: Sequence[str]) -> np.ndarray:
    """Select by key, at a rate that is a power of two, so that a grown data set reuses the stored copies."""
    modulus = 2 ** max(0, math.ceil(math.log2(len(crop_keys) / _MAX_AUGMENTED_CROPS)))
    return np.flatnonzero([int(key, 16) % modulus == 0 for key in crop_keys])


def _score_out_of_fold(
    run: TaskRunner,
    table: LabelledTable,
    folds: np.ndarray,
    is_usable: np.ndarray,
    is_scored: np.ndarray,
    settings: SvmSettings,
) -> HeldOutScores:
    """Score the rows of `is_scored`, in row order. With a single fold, nothing is held out and no crop is testable."""
    splits = [(is_usable & (folds != fold), np.flatnonzero(is_scored & (folds == fold))) for fold in np.unique(folds)]
    tasks = [
        (table, is_fitted if is_fitted.any() else is_usable, rows, settings, run.seed) for is_fitted, rows in splits
    ]
    leaves_out_classes = table.class_count >= _MIN_CLASSES_TO_LEAVE_OUT
    entries, left_out_scores = run_concurrently(
        lambda: run.map("Cross-validating the SVMs", score_fold, tasks),
        lambda: _score_left_out_classes(run, table, is_usable) if leaves_out_classes else None,
    )
    blocks = [
        HeldOutScores.from_arrays(table.crop_indices[rows], table.targets[rows], arrays)
        for (_, rows), arrays in zip(splits, read_entries(entries), strict=True)
    ]
    scores = HeldOutScores.concatenate(blocks)[np.argsort(np.concatenate([rows for _, rows in splits]))]
    if left_out_scores is not None:
        scores.open_set.open_set_scores[:] = left_out_scores[is_scored]
    return scores


def _score_left_out_classes(run: TaskRunner, table: LabelledTable, is_usable: np.ndarray) -> np.ndarray:
    """Return each row's open-set score as an unknown class.

    Classes that are adjacent by name, and so often similar, are left out in different folds.
    """
    class_folds = table.targets % _CLASS_FOLD_COUNT
    splits = [
        (is_usable & (class_folds != fold), np.flatnonzero(class_folds == fold)) for fold in np.unique(class_folds)
    ]
    entries = run.map("Scoring left-out classes", score_unknown_classes, [(table, *split) for split in splits])
    scores = np.zeros(len(class_folds))
    for (_, rows), entry in zip(splits, entries, strict=True):
        scores[rows] = entry.read("scores")
    return scores


def _score_copies(run: TaskRunner, table: LabelledTable, is_scored: np.ndarray, settings: SvmSettings) -> HeldOutScores:
    """Estimate the scores of new images when too few crops can be held out: fit the crops, and score their copies."""
    is_original = table.crop_indices == np.arange(len(is_scored))
    rows = np.flatnonzero(is_scored & ~is_original)
    entry = run.call("Scoring augmented copies", score_fold, table, is_original, rows, settings, run.seed)
    return HeldOutScores.from_arrays(table.crop_indices[rows], table.targets[rows], entry.read_all())


def _fit_input_frame(
    run: TaskRunner, settings: MakeModelSettings, backbone: Backbone, crops: list[LabelledCrop]
) -> tuple[InputFrame, Proportions]:
    """Find the plate to mask. `crops` are ordered by key, so that the result does not depend on the labels."""
    aspect = float(np.median([crop.region.width / crop.region.height for crop in crops]))
    detected = None
    if settings.hide_plate == "found" and settings.boxes != "plates":
        entry = run.call("Locating the plates", locate_plate, crops[:_PLATE_SAMPLE_SIZE], compute_frame_size(aspect))
        detected = Rect(*values) if (values := entry.read("plate").tolist()) else None
    width, height = np.minimum((_INPUT_WIDTH, settings.embedding.height), backbone.max_input_size).tolist()
    area = compute_masked_area(detected or get_expected_plate(settings, crops, aspect), (width, height))
    left, top = (edge // _MASK_STEP * _MASK_STEP for edge in area[:2])
    right, bottom = (-(-edge // _MASK_STEP) * _MASK_STEP for edge in area[2:])
    frame = InputFrame(size=(width, height), masked_area=(left, top, right, bottom))
    return frame, select_proportions(settings, detected, aspect)


def locate_plate(crops: list[LabelledCrop], size: tuple[int, int]) -> Arrays:
    """The worker task. `plate` is empty unless most crops have a plate in one position."""
    return {
        "plate": np.array(find_median_plate([resize_image(pixels, size) for pixels in load_crop_pixels(crops)]) or ())
    }
