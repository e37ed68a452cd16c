"""From labelled logos to a calibrated classifier: plan augmentation and folds, fan out the tasks, gather."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.calibration import estimate_label_errors
from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import create_rng
from mmr_dist.data.splits import assign_folds, find_unsplittable_labels
from mmr_dist.ingest.image_refs import ImageRef
from mmr_dist.logo.augmentation import AugmentationPlan, plan_augmentation
from mmr_dist.logo.calibration import fit_calibration
from mmr_dist.logo.model import MAX_MAKES, LogoClassifier
from mmr_dist.logo.predictor import BLANK_DECISION
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.stages.logo import tasks
from mmr_dist.stages.logo.crops import LogoSample
from mmr_dist.svm.ensembles import count_subsets
from mmr_dist.svm.grid_search import Hyperparameters, get_default_hyperparameters, select_hyperparameters
from mmr_dist.svm.sampling import NO_CLASS, SampleTargets, subsample_stratified

_MAX_BACKGROUNDS = 300
_LABEL_ERROR_PROBABILITY = 0.95
_SAMPLES_PER_BLOCK = 2048
_KERNEL_ELEMENTS_PER_TASK = 50_000_000  # about a second of fitting


@dataclass(frozen=True)
class LogoTrainingResult:
    model: LogoClassifier
    held_out: np.ndarray  # sorted indices of the logos that a fold scored
    held_out_scores: np.ndarray  # (held_out, labels): out-of-fold probabilities
    folds: np.ndarray  # each logo's fold in that evaluation
    hyperparameters: Hyperparameters
    grid_accuracy: np.ndarray | None  # (gammas, C values, labels), one-vs-rest; None if nothing could be held out
    sample_count: int
    untested_labels: list[str]  # labels whose logos all lie in one fold
    label_errors: np.ndarray  # indices of the logos left out of calibration as mislabelled, most confident first
    can_judge_labels: bool
    second_scores: np.ndarray | None  # as `held_out_scores`, from folds of `second_groups`


@dataclass(frozen=True)
class LogoFoldPlan:
    """The augmented samples, and those that each fit trains on. Masks cover all samples."""

    augmentation: AugmentationPlan
    targets: SampleTargets
    folds: list[np.ndarray]  # each logo's fold, for each evaluation
    training_masks: list[np.ndarray]  # all samples, then the training samples of each fold of each evaluation
    grid_mask: np.ndarray
    grid_training_masks: list[np.ndarray]  # each grid fold's training samples


def check_makes(makes: Sequence[str]) -> None:
    if len(makes) < 2:
        description = f"only '{makes[0]}'" if makes else "none"
        raise InputError(
            f"A logo model needs at least 2 makes, and the data has {description}. Add another make's images."
        )
    if len(makes) > MAX_MAKES:
        raise InputError(
            f"A logo model takes at most {MAX_MAKES} makes, and the data has {len(makes)}. "
            "Check that the labels name makes, and not single images."
        )


def train_classifier(
    run: TaskRunner,
    settings: LogoSettings,
    logos: Sequence[LogoSample],
    groups: np.ndarray,
    second_groups: np.ndarray | None = None,
    backgrounds: Sequence[ImageRef] = (),
) -> LogoTrainingResult:
    """`groups` has an integer per logo. The result depends on the order of `logos`, so sort them by content.

    `second_groups` adds an evaluation with other folds, which does not affect the model. `backgrounds` contain no
    logo, and are negatives for every make.
    """
    makes = sorted({logo.label for logo in logos})
    check_makes(makes)
    make_indices = {make: index for index, make in enumerate(makes)}
    labels = np.array([make_indices[logo.label] for logo in logos])
    background_samples = [LogoSample(image, 0, "") for image in backgrounds[:_MAX_BACKGROUNDS]]
    groupings = [groups] if second_groups is None else [groups, second_groups]
    plan = plan_folds(labels, groupings, settings, run.seed, len(background_samples))
    _require_memory(run, settings, len(plan.targets))

    matrix_blocks = _extract_matrices(run, settings, [*logos, *background_samples], plan)
    hyperparameters, grid_accuracy = _search_grid(run, settings, matrix_blocks, plan, len(makes))
    final, *fold_ensembles = _fit_ensembles(run, settings, matrix_blocks, plan, hyperparameters)
    predictor = final.load_predictor(settings)

    held_out = np.sort(create_rng(run.seed, "logo held out").permutation(len(logos))[: settings.held_out_images])
    if not fold_ensembles:
        held_out = held_out[:0]
    evaluations = _score_held_out(run, settings, fold_ensembles, logos, held_out, plan, predictor.ensemble.biases.shape)
    # Calibration excludes blank logos, and those whose entire class was in their fold and so was not trained.
    untested = np.array(find_unsplittable_labels(plan.folds[0], labels), np.int64)
    is_valid = ~np.isin(labels[held_out], untested) & (evaluations[0][:, 0, 0] > BLANK_DECISION)
    valid, decisions = held_out[is_valid], evaluations[0][is_valid]
    estimate = estimate_label_errors(decisions.mean(axis=1), labels[valid])
    is_label_error = (estimate.probabilities >= _LABEL_ERROR_PROBABILITY) & estimate.can_judge
    calibration, min_score = fit_calibration(decisions[~is_label_error], labels[valid[~is_label_error]], settings)
    by_confidence = np.argsort(-estimate.probabilities[is_label_error], kind="stable")
    return LogoTrainingResult(
        model=LogoClassifier(tuple(makes), predictor, calibration, min_score),
        held_out=held_out,
        held_out_scores=calibration(evaluations[0]),
        folds=plan.folds[0],
        hyperparameters=hyperparameters,
        grid_accuracy=grid_accuracy,
        sample_count=len(plan.targets),
        untested_labels=[makes[label] for label in untested],
        label_errors=valid[is_label_error][by_confidence],
        can_judge_labels=estimate.can_judge,
        second_scores=None if second_groups is None else calibration(evaluations[1]),
    )


def plan_folds(
    labels: np.ndarray, groupings: Sequence[np.ndarray], settings: LogoSettings, seed: int, background_count: int = 0
) -> LogoFoldPlan:
    """Plan one evaluation per grouping; the grid uses the first. A sample is always in its source image's fold.

    The backgrounds follow the logos. Every ensemble trains on them, and the grid search excludes them.
    """
    augmentation = plan_augmentation(labels, settings, create_rng(seed, "logo rows")).append_backgrounds(
        background_count
    )
    targets, image_indices = (
        augmentation.create_targets(np.pad(labels, (0, background_count), constant_values=NO_CLASS)),
        augmentation.image_indices,
    )
    evaluations = [assign_folds(groups, labels, settings.folds, seed) for groups in groupings]
    masks = [
        np.ones(len(labels), bool),
        *(mask for fold_indices in evaluations for mask in _create_training_masks(fold_indices)),
    ]
    training_masks = [np.pad(mask, (0, background_count), constant_values=True)[image_indices] for mask in masks]

    grid_mask = np.zeros(len(image_indices), bool)
    grid_mask[
        subsample_stratified(
            targets.strata[image_indices < len(labels)], settings.grid_rows, create_rng(seed, "logo grid")
        )
    ] = True
    grid_training_masks = []
    grid_folds = assign_folds(
        groupings[0][image_indices[grid_mask]], targets.strata[grid_mask], settings.grid_folds, seed
    )
    for mask in _create_training_masks(grid_folds):
        grid_training_masks.append(grid_mask.copy())
        grid_training_masks[-1][grid_mask] = mask
    return LogoFoldPlan(augmentation, targets, evaluations, training_masks, grid_mask, grid_training_masks)


def _create_training_masks(fold_indices: np.ndarray) -> list[np.ndarray]:
    count = fold_indices.max() + 1
    return [fold_indices != fold for fold in range(count)] if count > 1 else []


def _require_memory(run: TaskRunner, settings: LogoSettings, sample_count: int) -> None:
    # Each worker holds one float32 kernel matrix, or the grid's and its distances.
    element_count = max(min(sample_count, settings.svm_rows) ** 2, 2 * min(sample_count, settings.grid_rows) ** 2)
    run.require_memory(
        4 * element_count * run.worker_count, "Lower the settings svm_rows and grid_rows, or use fewer workers."
    )


def _extract_matrices(
    run: TaskRunner, settings: LogoSettings, logos: Sequence[LogoSample], plan: LogoFoldPlan
) -> tasks.MatrixBlocks:
    image_indices = plan.augmentation.image_indices
    subsets = np.array([*plan.training_masks, *plan.grid_training_masks])
    bounds = np.append(np.unique(image_indices[::_SAMPLES_PER_BLOCK]), len(logos))
    starts = np.searchsorted(image_indices, bounds)
    arguments = [
        (list(logos[first:end]), plan.augmentation[first:end], subsets[:, first_sample:end_sample], settings, run.seed)
        for (first, end), (first_sample, end_sample) in zip(pairwise(bounds), pairwise(starts), strict=True)
    ]
    return tasks.MatrixBlocks(run.map("Extracting logo features", tasks.extract_matrices, arguments), starts[:-1])


def _search_grid(
    run: TaskRunner, settings: LogoSettings, matrix_blocks: tasks.MatrixBlocks, plan: LogoFoldPlan, class_count: int
) -> tuple[Hyperparameters, np.ndarray | None]:
    if not plan.grid_training_masks:
        return get_default_hyperparameters(class_count, settings), None
    grid_mask = plan.grid_mask
    arguments = [
        (matrix_blocks, subset, grid_mask, training_mask[grid_mask], plan.targets[grid_mask], class_count, settings)
        for subset, training_mask in enumerate(plan.grid_training_masks, len(plan.training_masks))
    ]
    results = [entry.read_all() for entry in run.map("Searching C and gamma", tasks.search_fold, arguments)]
    totals = {name: np.sum([result[name] for result in results], axis=0) for name in results[0]}
    scored = totals["scored"].sum()
    return select_hyperparameters(totals, settings), 1 - totals["errors"] / scored if scored else None


def _fit_ensembles(
    run: TaskRunner,
    settings: LogoSettings,
    matrix_blocks: tasks.MatrixBlocks,
    plan: LogoFoldPlan,
    hyperparameters: Hyperparameters,
) -> list[tasks.StoredEnsemble]:
    """Fit one ensemble for each of `plan.training_masks`."""
    projections = [
        (matrix_blocks, subset, training_mask, plan.targets[training_mask], settings)
        for subset, training_mask in enumerate(plan.training_masks)
    ]
    projected = run.map("Fitting 2DPCA", tasks.project_features, projections)

    subset_indices = range(count_subsets(settings))
    batch_size = max(1, _KERNEL_ELEMENTS_PER_TASK // min(len(plan.targets), settings.svm_rows) ** 2)
    batches = [subset_indices[first : first + batch_size] for first in subset_indices[::batch_size]]
    arguments = [
        (entry, plan.targets[training_mask], batch, hyperparameters, settings, run.seed)
        for entry, training_mask in zip(projected, plan.training_masks, strict=True)
        for batch in batches
    ]
    solutions = iter(run.map("Fitting SVMs", tasks.fit_estimators, arguments))
    return [
        tasks.StoredEnsemble(entry, [next(solutions) for _ in batches], hyperparameters.gamma) for entry in projected
    ]


def _score_held_out(
    run: TaskRunner,
    settings: LogoSettings,
    ensembles: Sequence[tasks.StoredEnsemble],
    logos: Sequence[LogoSample],
    held_out: np.ndarray,
    plan: LogoFoldPlan,
    shape: tuple[int, ...],
) -> list[np.ndarray]:
    """Return (held_out, estimators, classes) for each evaluation, all BLANK_DECISION if it has a single fold."""
    evaluations = [np.full((len(held_out), *shape), BLANK_DECISION, np.float32) for _ in plan.folds]
    destinations = [
        (decisions, ~training_mask[held_out])
        for decisions, logo_folds in zip(evaluations, plan.folds, strict=True)
        for training_mask in _create_training_masks(logo_folds)
    ]
    arguments = [
        (ensemble, [logos[index] for index in held_out[scored]], settings)
        for ensemble, (_, scored) in zip(ensembles, destinations, strict=True)
    ]
    entries = run.map("Scoring held-out logos", tasks.score_held_out, arguments)
    for (decisions, scored), entry in zip(destinations, entries, strict=True):
        decisions[scored] = entry.read("decisions")
    return evaluations
