"""The worker tasks that fit the head to the gathered embeddings."""

from dataclasses import dataclass

import numpy as np

from mmr_dist.core.model import Arrays
from mmr_dist.embedding.head import normalize_rows
from mmr_dist.embedding.head_training import HeadSamples, fit_head, fit_projection
from mmr_dist.make_model.classifier import CropScores
from mmr_dist.make_model.held_out import mask_true_class, pack_scores
from mmr_dist.store.cache import CacheEntry
from mmr_dist.svm.settings import SvmSettings


@dataclass(frozen=True)
class LabelledTable:
    """A stored table of embeddings. Its first rows are the crops in order, and the others are augmented copies."""

    entry: CacheEntry
    crop_indices: np.ndarray  # of each row
    targets: np.ndarray  # of each row
    nuisance_weights: np.ndarray  # float32, of each row; 0 except for the copies with another background or plate
    class_count: int

    def select_samples(self, embeddings: np.ndarray, is_fitted: np.ndarray) -> HeadSamples:
        """Return the rows of the mask `is_fitted`, which must treat a crop and its copies alike."""
        copies = np.flatnonzero(is_fitted & (self.nuisance_weights > 0))
        shifts = normalize_rows(embeddings[copies]) - normalize_rows(embeddings[self.crop_indices[copies]])
        shifts *= np.sqrt(self.nuisance_weights[copies, None])
        return HeadSamples(embeddings[is_fitted], self.targets[is_fitted], shifts)


def fit_final_head(table: LabelledTable, is_fitted: np.ndarray, settings: SvmSettings, seed: int) -> Arrays:
    samples = table.select_samples(table.entry.read("embeddings"), is_fitted)
    return fit_head(samples, table.class_count, settings, seed).to_arrays()


def score_fold(
    table: LabelledTable, is_fitted: np.ndarray, scored_rows: np.ndarray, settings: SvmSettings, seed: int
) -> Arrays:
    """Fit a head to the rows of `is_fitted`, and return the packed scores of `scored_rows`."""
    embeddings = table.entry.read("embeddings")
    head = fit_head(table.select_samples(embeddings, is_fitted), table.class_count, settings, seed)
    known = CropScores(*head.score_embeddings(embeddings[scored_rows]))
    targets = table.targets[scored_rows]
    similarities = head.projection.compute_similarities(head.projection.transform(embeddings[scored_rows]))
    open_set = CropScores(mask_true_class(known.class_scores, targets), mask_true_class(similarities, targets).max(1))
    return pack_scores(known, open_set)


def score_unknown_classes(table: LabelledTable, is_fitted: np.ndarray, scored_rows: np.ndarray) -> Arrays:
    """Return the open-set scores of `scored_rows` under a projection that was fitted without their classes.

    Masking a class's centroid is not enough: the projection has learned to separate that class from the others.
    """
    embeddings = table.entry.read("embeddings")
    projection = fit_projection(table.select_samples(embeddings, is_fitted), table.class_count)
    return {"scores": projection.compute_similarities(projection.transform(embeddings[scored_rows])).max(axis=1)}
