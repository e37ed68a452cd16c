"""The keypoint classifier's trainer: fits it for each fold and scores the held-out crops."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mmr_dist.cluster.concurrency import run_concurrently
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.hashing import compute_digest
from mmr_dist.ingest.image_refs import group_by_storage_order
from mmr_dist.make_model.held_out import HeldOutScores
from mmr_dist.make_model.one_vs_rest import NO_FOLD
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.stages.make_model.diagnostics import build_diagnostics
from mmr_dist.stages.make_model.keypoint_tasks import FoldClassifiers, score_crops
from mmr_dist.stages.make_model.keypoint_training import fit_keypoints
from mmr_dist.stages.make_model.sampling import rank_by_group_diversity
from mmr_dist.stages.make_model.trainer import ClassifierFit, TrainingCrops
from mmr_dist.stages.sampling import select_first_per_class
from mmr_dist.store.cache import read_entries

_CROPS_PER_SCORING_TASK = 128
_MAX_AUGMENTED_CROPS = 400


def train_keypoint_classifier(run: TaskRunner, settings: MakeModelSettings, training: TrainingCrops) -> ClassifierFit:
    rows = _sample_crops(training, settings, run.seed)
    folds = {training.crops[row]: int(training.folds[row]) for row in rows}
    excluded = {training.crops[index] for index in np.flatnonzero(training.is_excluded)}
    # A repeated label error could become a variant, and would then confirm itself.
    find_variants = settings.variants and training.labels_checked
    fit = fit_keypoints(run, settings, folds, training.backgrounds, excluded, find_variants)
    classifiers = fit.fold_classifiers if training.labels_checked else replace(fit.fold_classifiers, align=False)
    score = partial(_score_in_folds, run, training, classifiers)
    estimated, augmented = None, None
    title = "Scoring held-out fronts" if training.labels_checked else "Checking labels"
    score_held_out = partial(score, title, rows, training.folds)
    if training.is_validated and classifiers.align:
        arguments = _sample_testable(training, rows, run.seed), training.folds, run.seed
        augmented, held_out = run_concurrently(partial(score, "Simulating other cameras", *arguments), score_held_out)
    else:
        held_out = score_held_out()
    if not training.is_validated:
        estimated = score("Scoring the training fronts", rows, np.full_like(training.folds, NO_FOLD))
    classifier = fit.load_classifier()
    facts: dict[str, Any] = {
        "pooled_keypoints": sum(entry.get_shape("pool.entropy")[0] for entry in fit.selections),
        "kept_keypoints": len(classifier.keypoints.positions),
        "frame": list(classifier.extractor.size),
        "hidden_plate_area": list(classifier.extractor.masked_area),
    }
    notes = [f"Kept {facts['kept_keypoints']:,} of {facts['pooled_keypoints']:,} keypoints."]
    if len(rows) < len(training.crops):
        notes.append(
            f"Validated and checked the labels of {len(rows):,} of the {len(training.crops):,} fronts, including all "
            "that were learned from. Raise `held_out_images` to check more."
        )
    if len(classifier.variant_classes):
        split = [training.labels[index] for index in np.unique(classifier.variant_classes)]
        facts["models_with_variants"] = split
        notes.append(f"Learned several looks, such as generations, of {len(split):,} of the models.")
    if classifier.masked_region is None:
        notes.append(
            "No plate area is hidden. If the fronts show plates, say where with the `plate` settings and "
            "`hide_plate=proportions`."
        )
    method = "selecting and refining the keypoints again in each fold"
    diagnostics = partial(build_diagnostics, fit, classifier)
    return ClassifierFit(classifier, held_out, fit.proportions, method, facts, notes, diagnostics, augmented, estimated)


def _sample_crops(training: TrainingCrops, settings: MakeModelSettings, seed: int) -> np.ndarray:
    """Return the sorted indices of the crops to learn from and validate on, of as many groups as possible."""
    ranked = rank_by_group_diversity(training.crops, seed)
    labels = (training.crops[index].label for index in ranked)
    return np.sort(ranked[select_first_per_class(labels, settings.held_out_images, settings.images_per_model)])


def _sample_testable(training: TrainingCrops, rows: np.ndarray, seed: int) -> np.ndarray:
    """Return a bounded sample of the crop indices `rows`, chosen by content."""
    indices = rows[(training.is_testable & ~training.is_excluded)[rows]].tolist()
    indices.sort(key=lambda index: compute_digest(seed, training.crops[index].image.key))
    return np.sort(np.array(indices[:_MAX_AUGMENTED_CROPS], np.intp))


def _score_in_folds(
    run: TaskRunner,
    training: TrainingCrops,
    classifiers: FoldClassifiers,
    title: str,
    indices: np.ndarray,
    folds: np.ndarray,
    augmentation_seed: int | None = None,
) -> HeldOutScores:
    """Score the crops at `indices`, each with the classifier that held out its entry of `folds`."""
    crops, targets, blocks = training.crops, training.targets, []
    for fold in np.unique(folds[indices]):
        rows = indices[folds[indices] == fold]
        images = [crops[row].image for row in rows]
        blocks += [rows[block] for block in group_by_storage_order(images, _CROPS_PER_SCORING_TASK)]
    tasks = [
        ([crops[row] for row in rows], targets[rows], classifiers, int(folds[rows[0]]), augmentation_seed)
        for rows in blocks
    ]
    entries = run.map(title, score_crops, tasks)
    scores = HeldOutScores.concatenate(
        [
            HeldOutScores.from_arrays(rows, targets[rows], arrays)
            for rows, arrays in zip(blocks, read_entries(entries), strict=True)
        ]
    )
    return scores[np.argsort(scores.indices, kind="stable")]
