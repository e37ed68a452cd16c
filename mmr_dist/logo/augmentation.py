"""Training-set augmentation: jittered copies and synthetic negatives of each image."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from mmr_dist.logo.inputs import MATRIX_EXTRACTORS
from mmr_dist.logo.photometric import sample_photometric_jitter
from mmr_dist.logo.settings import LogoSettings
from mmr_dist.logo.transforms import (
    apply_transforms,
    create_transform,
    sample_jitter,
    sample_large_rotation,
    sample_large_zoom,
)
from mmr_dist.svm.sampling import NO_CLASS, SampleTargets, cap_counts, distribute_counts


@dataclass(frozen=True)
class AugmentationPlan:
    """Each image yields itself, its jittered copies, its rotated negatives and as many magnified negatives."""

    copy_counts: np.ndarray  # a count for each image
    negative_counts: np.ndarray

    def __getitem__(self, images: slice) -> Self:
        return type(self)(self.copy_counts[images], self.negative_counts[images])

    def append_backgrounds(self, count: int) -> Self:
        """Return the plan with `count` background images appended, each of which yields three samples."""
        return type(self)(
            np.pad(self.copy_counts, (0, count)), np.pad(self.negative_counts, (0, count), constant_values=1)
        )

    @property
    def image_indices(self) -> np.ndarray:
        """The index of each sample's source image."""
        return np.repeat(np.arange(len(self.copy_counts)), 1 + self.copy_counts + 2 * self.negative_counts)

    def create_targets(self, labels: np.ndarray) -> SampleTargets:
        runs = np.column_stack([1 + self.copy_counts, self.negative_counts, self.negative_counts]).reshape(-1)
        run_labels = np.column_stack([labels, labels, np.full_like(labels, NO_CLASS)]).astype(np.int16)
        sample_labels = np.repeat(run_labels, runs)
        is_negative = np.repeat(np.tile([False, True, True], len(labels)), runs)
        return SampleTargets(sample_labels, is_negative | (sample_labels == NO_CLASS))


def plan_augmentation(labels: np.ndarray, settings: LogoSettings, rng: np.random.Generator) -> AugmentationPlan:
    """Allocate all copies in small sets, and more to rare classes. In large sets only the rare classes get copies."""
    sizes = np.bincount(labels)
    oversampled_sizes = np.minimum(sizes * settings.oversampling, sizes.max()) if settings.copies else sizes
    positive_counts = cap_counts(oversampled_sizes * (1 + settings.copies), settings.copy_rows)
    negative_counts = cap_counts(sizes * settings.decoys, settings.copy_rows * settings.decoys // (1 + settings.copies))
    return AugmentationPlan(
        distribute_counts(labels, np.maximum(0, positive_counts - sizes), rng),
        distribute_counts(labels, negative_counts, rng),
    )


def extract_augmented_matrices(
    crop: np.ndarray, copy_count: int, negative_count: int, settings: LogoSettings, rng: np.random.Generator
) -> np.ndarray:
    """Return the image matrices of one square crop's augmented samples."""
    extractor = MATRIX_EXTRACTORS[settings.input]
    crop = extractor.preprocess(crop)
    samples = [apply_transforms(crop, create_transform()[None])]
    negative_samplers = [sample_large_rotation] * negative_count + [sample_large_zoom] * negative_count
    for sample_transform in [partial(sample_jitter, magnitude=settings.jitter)] * copy_count + negative_samplers:
        source = sample_photometric_jitter(crop, rng) if settings.photometric else crop
        samples.append(apply_transforms(source, sample_transform(rng)[None]))
    return extractor.extract(np.concatenate(samples))
