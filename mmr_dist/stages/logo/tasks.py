"""Dask task functions. A subset is the samples that one projection is fitted on: a fold's, or all."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from mmr_dist.core.hashing import create_rng
from mmr_dist.core.model import Arrays
from mmr_dist.logo.augmentation import AugmentationPlan, extract_augmented_matrices
from mmr_dist.logo.inputs import MATRIX_EXTRACTORS
from mmr_dist.logo.pca import fit_projection, sum_moments
from mmr_dist.logo.predictor import LogoPredictor, MatrixProjection
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.logo.transforms import compute_view_penalties, create_test_time_transforms
from mmr_dist.stages.logo.crops import LogoSample, load_crops
from mmr_dist.store.cache import CacheEntry
from mmr_dist.svm.ensembles import fit_subsets, merge_solutions
from mmr_dist.svm.grid_search import Hyperparameters, score_grid
from mmr_dist.svm.predictor import DualSolution, SvmEnsemble
from mmr_dist.svm.sampling import SampleTargets


@dataclass(frozen=True)
class MatrixBlocks:
    """The image matrices of all samples, in blocks, each with its covariance sums for every subset."""

    blocks: list[CacheEntry]
    starts: np.ndarray  # index of each block's first sample

    def read_matrices(self, mask: np.ndarray) -> np.ndarray:
        """Read the float16 matrices of the samples selected by `mask`."""
        block_masks = zip(self.blocks, np.split(mask, self.starts[1:]), strict=True)
        return np.concatenate(
            [block.read("matrices")[block_mask] for block, block_mask in block_masks if block_mask.any()]
        )

    def read_moments(self, subset: int) -> np.ndarray:
        return np.sum([block.read("moments")[subset] for block in self.blocks], axis=0)


@dataclass(frozen=True)
class StoredEnsemble:
    projected: CacheEntry
    solutions: list[CacheEntry]
    gamma: float

    def load_predictor(self, settings: LogoSettings) -> LogoPredictor:
        arrays = self.projected.read_all()
        features = arrays.pop("features")
        solution = merge_solutions([DualSolution(**entry.read_all()) for entry in self.solutions])
        ensemble = SvmEnsemble.from_solution(features, solution, self.gamma)
        views = create_test_time_transforms(settings.views)
        return LogoPredictor(settings.input, views, MatrixProjection(**arrays), ensemble, compute_view_penalties(views))


def extract_matrices(
    logos: Sequence[LogoSample], plan: AugmentationPlan, subsets: np.ndarray, settings: LogoSettings, seed: int
) -> Arrays:
    crops = load_crops(logos, MATRIX_EXTRACTORS[settings.input].crop_size)
    image_matrices = [
        extract_augmented_matrices(crop, copy_count, negative_count, settings, create_rng(seed, "logo copies", logo))
        for logo, crop, copy_count, negative_count in zip(
            logos, crops, plan.copy_counts, plan.negative_counts, strict=True
        )
    ]
    matrices = np.concatenate(image_matrices, dtype=np.float16)
    return {"matrices": matrices, "moments": sum_moments(matrices, subsets)}


def search_fold(
    matrix_blocks: MatrixBlocks,
    subset: int,
    grid_mask: np.ndarray,
    training_mask: np.ndarray,
    targets: SampleTargets,
    class_count: int,
    settings: LogoSettings,
) -> Arrays:
    """`grid_mask` selects the grid's samples among all; `training_mask` and `targets` cover only those."""
    matrices = matrix_blocks.read_matrices(grid_mask)
    projection = fit_projection(
        matrix_blocks.read_moments(subset), matrices[training_mask], targets[training_mask], settings
    )
    return score_grid(projection(matrices), targets, training_mask, class_count, settings)


def project_features(
    matrix_blocks: MatrixBlocks, subset: int, training_mask: np.ndarray, targets: SampleTargets, settings: LogoSettings
) -> Arrays:
    """`targets` covers only the samples of the `training_mask`."""
    matrices = matrix_blocks.read_matrices(training_mask)
    projection = fit_projection(matrix_blocks.read_moments(subset), matrices, targets, settings)
    return {"features": projection(matrices), **projection.to_arrays()}


def fit_estimators(
    projected: CacheEntry,
    targets: SampleTargets,
    subset_indices: range,
    hyperparameters: Hyperparameters,
    settings: LogoSettings,
    seed: int,
) -> Arrays:
    features = projected.read("features")
    return asdict(fit_subsets(features, targets, subset_indices, hyperparameters, settings, seed))


def score_held_out(ensemble: StoredEnsemble, logos: Sequence[LogoSample], settings: LogoSettings) -> Arrays:
    crops = load_crops(logos, MATRIX_EXTRACTORS[settings.input].crop_size)
    return {"decisions": ensemble.load_predictor(settings).score_crops(crops)}
