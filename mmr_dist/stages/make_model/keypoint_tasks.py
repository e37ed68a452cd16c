"""Worker tasks of keypoint training. Each returns the arrays of one cache entry."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mmr_dist.core.crops import get_image_rect, resize_image
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.model import Arrays
from mmr_dist.core.results import Rect
from mmr_dist.make_model.augmentation import simulate_camera
from mmr_dist.make_model.descriptors import DescriptorExtractor, pool_blocks
from mmr_dist.make_model.held_out import pack_scores
from mmr_dist.make_model.keypoint_classifier import KeypointClassifier, add_open_set_scores
from mmr_dist.make_model.keypoints import DetectedKeypoints, detect_keypoints
from mmr_dist.make_model.match_features import MatchFeatures, compute_match_features
from mmr_dist.make_model.matching import KeypointSets, SearchConfig
from mmr_dist.make_model.one_vs_rest import NO_FOLD, KeypointSample, OneVsRestSet
from mmr_dist.make_model.plates import compute_masked_area, find_median_plate
from mmr_dist.make_model.selection import select_class_keypoints
from mmr_dist.make_model.settings import MakeModelSettings, Matcher
from mmr_dist.make_model.variants import assign_variants, compute_pairwise_similarity
from mmr_dist.stages.make_model.crops import LabelledCrop, load_crop_pixels
from mmr_dist.store.cache import CacheEntry, read_entries

_PLATE_SAMPLE_SIZE = 48
_CENTROID_STRIDE = 4
_KEYPOINT_ARRAYS = ("descriptors", "positions", "starts")
_UNSEEN_SCORE_RATIO = 0.5  # a new crop scores about half as much as a training crop


class SampleRef(NamedTuple):
    """A reference to one sample of a one-vs-rest set."""

    crop: LabelledCrop
    fold: int
    keypoints: tuple[CacheEntry, int] | None  # an `extract_keypoints` entry and the crop's index in it


@dataclass(frozen=True)
class OneVsRestPlan:
    extractor: DescriptorExtractor
    positives: list[SampleRef]
    negatives: list[SampleRef]
    held_out: tuple[int, ...]  # the model is fitted once without each of these folds

    def load_samples(self) -> OneVsRestSet:
        references = self.positives + self.negatives
        entries = {reference.keypoints[0] for reference in references if reference.keypoints}
        keypoint_tables = {entry: entry.read_all() for entry in entries}
        samples = [
            KeypointSample(
                pixels,
                crop.group,
                fold,
                _get_crop_keypoints(keypoint_tables[location[0]], location[1]) if location else None,
            )
            for (crop, fold, location), pixels in zip(
                references, load_crop_pixels([m.crop for m in references]), strict=True
            )
        ]
        return OneVsRestSet(self.extractor, samples[: len(self.positives)], samples[len(self.positives) :])


@dataclass(frozen=True)
class FoldClassifiers:
    """The selected keypoints of all classes, once per held-out fold."""

    entry: CacheEntry  # of `concatenate_classes`
    extractor: DescriptorExtractor
    matcher: Matcher
    reach: float
    align: bool
    variant_classes: tuple[int, ...]

    def load_classifier(self, held_out: int) -> KeypointClassifier:
        names = (*_KEYPOINT_ARRAYS, "offsets")
        *keypoints, offsets = (self.entry.read(f"{name}.{held_out}") for name in names)
        variant_classes = np.array(self.variant_classes, np.int64)
        return KeypointClassifier(
            self.extractor, KeypointSets(*keypoints), offsets, self.matcher, self.reach, self.align, variant_classes
        )


class PooledKeypoints(NamedTuple):
    """One class's pooled keypoints in the fit on all data. Positions are in grid steps."""

    source_index: np.ndarray  # index in the class's source crops
    positions: np.ndarray  # in the source crop
    mean_positions: np.ndarray  # mean over the positives
    entropy: np.ndarray
    is_selected: np.ndarray


def fit_frame(
    crops: list[LabelledCrop], size: tuple[int, int], plate: Rect | None, detect_plate: bool, whiten: bool
) -> Arrays:
    """Fits the plate mask (`plate`, unless `detect_plate` finds one) and the whitening projection."""
    pixels = load_crop_pixels(crops)
    detected_plate = (
        find_median_plate([resize_image(crop, size) for crop in pixels[:_PLATE_SAMPLE_SIZE]]) if detect_plate else None
    )
    extractor = DescriptorExtractor.from_frame(size, compute_masked_area(detected_plate or plate, size))
    if whiten:
        extractor = extractor.fit_whitening(pixels)
    return {
        "found": np.array(detected_plate or ()),
        "hidden": np.array(extractor.masked_area),
        "mean": extractor.mean,
        "projection": extractor.projection,
    }


def extract_keypoints(crops: list[LabelledCrop], extractor: DescriptorExtractor, with_sift: bool) -> Arrays:
    """Returns one class's keypoints and the centroid of its downsampled dense descriptors."""
    images = load_crop_pixels(crops)
    keypoints = [detect_keypoints(pixels, extractor, with_sift) for pixels in images]
    descriptor_sum = np.sum([extractor.compute_dense_descriptors(pixels) for pixels in images], axis=0)
    return {
        "crop_indices": np.repeat(np.arange(len(crops)), [len(detected.positions) for detected in keypoints]),
        "positions": np.concatenate([detected.positions for detected in keypoints]),
        **({"sift": np.concatenate([detected.sift for detected in keypoints])} if with_sift else {}),
        "centroid": pool_blocks(descriptor_sum, _CENTROID_STRIDE).ravel() / len(crops),
    }


def find_variants(crops: list[LabelledCrop], extractor: DescriptorExtractor, reach: float) -> Arrays:
    """Returns the variant of each of one class's crops."""
    dense_maps = [extractor.compute_dense_descriptors(pixels) for pixels in load_crop_pixels(crops)]
    similarity = compute_pairwise_similarity(dense_maps, SearchConfig.with_pose(extractor.grid, reach))
    return {"variants": assign_variants(similarity, np.array([crop.group for crop in crops]))}


def extract_match_features(plan: OneVsRestPlan, reach: float) -> Arrays:
    features = compute_match_features(
        plan.load_samples(), SearchConfig.with_pose(plan.extractor.grid, reach), plan.held_out
    )
    return {"binned": np.array([e.binned for e in features]), "positions": np.array([e.positions for e in features])}


def select_keypoints(plan: OneVsRestPlan, features: CacheEntry, settings: MakeModelSettings, seed: int) -> Arrays:
    """Returns the selected keypoints of each fold, and the pool of the last fit."""
    samples, stored = plan.load_samples(), features.read_all()
    fits = []
    for fold, binned, positions in zip(plan.held_out, stored["binned"], stored["positions"], strict=True):
        rng = create_rng(seed, "random keypoints", plan.positives[0].crop, fold)
        fits.append(select_class_keypoints(samples, MatchFeatures(binned, positions), fold, settings, rng))
    keypoints = KeypointSets.concatenate(
        [fit.selected.descriptors for fit in fits], [fit.selected.positions for fit in fits]
    )
    last = fits[-1]
    pool = PooledKeypoints(
        samples.pool.sample_indices[last.pool],
        samples.pool.keypoints.positions[last.pool],
        stored["positions"][-1][last.pool],
        last.entropy,
        last.is_selected,
    )
    return {
        **{name: getattr(keypoints, name) for name in _KEYPOINT_ARRAYS},
        "offsets": np.array([fit.selected.offset for fit in fits], np.float32),
        **{f"pool.{name}": array for name, array in pool._asdict().items()},
    }


def read_pool(selection: CacheEntry) -> PooledKeypoints:
    return PooledKeypoints(*(selection.read(f"pool.{name}") for name in PooledKeypoints._fields))


def concatenate_classes(selections: list[CacheEntry], held_out: tuple[int, ...]) -> Arrays:
    """Concatenates the templates' selected keypoints per fold, so that a scoring task reads one entry."""
    stored = list(read_entries(selections, *_KEYPOINT_ARRAYS, "offsets"))
    templates = [KeypointSets(*(template[name] for name in _KEYPOINT_ARRAYS)) for template in stored]
    offsets = np.array([template["offsets"] for template in stored])
    arrays: dict[str, np.ndarray] = {}
    for index, fold in enumerate(held_out):
        sets = [template.select_sets(np.array([index])) for template in templates]
        joined = KeypointSets.concatenate([each.descriptors for each in sets], [each.positions for each in sets])
        arrays |= {f"{name}.{fold}": getattr(joined, name) for name in _KEYPOINT_ARRAYS}
        arrays[f"offsets.{fold}"] = offsets[:, index]
    return arrays


def score_crops(
    crops: list[LabelledCrop],
    targets: np.ndarray,
    fold_classifiers: FoldClassifiers,
    held_out: int,
    augmentation_seed: int | None,
) -> Arrays:
    """Scores crops with and without their target class. With NO_FOLD, estimates the scores of unseen crops."""
    classifier, rows = fold_classifiers.load_classifier(held_out), []
    for crop, pixels, target in zip(crops, load_crop_pixels(crops), targets.tolist(), strict=True):
        image, region = pixels, get_image_rect(pixels)
        if augmentation_seed is not None:
            image, region = simulate_camera(pixels, create_rng(augmentation_seed, "camera", crop))
        rows.append(classifier.score_classes(image, region, (None, target)))
    known, open_set = np.array(rows).swapaxes(0, 1)
    if held_out == NO_FOLD:
        known[np.arange(len(crops)), targets] *= _UNSEEN_SCORE_RATIO
    return pack_scores(add_open_set_scores(known), add_open_set_scores(open_set))


def _get_crop_keypoints(extracted: Arrays, index: int) -> DetectedKeypoints:
    rows = np.flatnonzero(extracted["crop_indices"] == index)
    sift = extracted["sift"][rows] if "sift" in extracted else np.zeros((len(rows), 0), np.uint8)
    return DetectedKeypoints(extracted["positions"][rows], sift)
