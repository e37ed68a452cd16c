"""Trains the keypoint classifier. Extraction, match features and selection each run one task per class."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.results import Rect
from mmr_dist.ingest.image_refs import ImageRef
from mmr_dist.make_model.descriptors import DescriptorExtractor
from mmr_dist.make_model.framing import compute_frame_size
from mmr_dist.make_model.keypoint_classifier import KeypointClassifier
from mmr_dist.make_model.match_features import PAIR_COUNT
from mmr_dist.make_model.one_vs_rest import NO_FOLD
from mmr_dist.make_model.plates import compute_plate_region, compute_proportions, normalize_masked_area
from mmr_dist.make_model.settings import MakeModelSettings, Proportions
from mmr_dist.make_model.variants import MIN_VARIANT_GROUPS
from mmr_dist.stages.make_model import keypoint_tasks
from mmr_dist.stages.make_model.checks import check_keypoints_found
from mmr_dist.stages.make_model.crops import LabelledCrop
from mmr_dist.stages.make_model.keypoint_tasks import OneVsRestPlan, SampleRef
from mmr_dist.stages.make_model.sampling import interleave_crops, order_by_group_diversity, sample_negatives
from mmr_dist.store.cache import CacheEntry, read_entries

_FRAME_SAMPLE_SIZE = 96
_FRAME_CROPS_PER_CLASS = 32
_ASPECT_TOLERANCE = 0.15
_PROPORTION_TOLERANCE = 0.1  # plate widths; the precision of plate detection
_NEGATIVES_PER_KEYPOINT_SOURCE = 4  # one negative crop in four contributes negative keypoints to boosting
_MAX_BACKGROUNDS = 32
_BACKGROUND_NEGATIVES = 3


@dataclass(frozen=True)
class KeypointFit:
    labels: tuple[str, ...]
    source_crops: list[list[LabelledCrop]]  # per template, the crops whose keypoints were pooled
    selections: list[CacheEntry]  # per template; see `read_pool`
    fold_classifiers: keypoint_tasks.FoldClassifiers
    proportions: Proportions  # reproduce the training crops' framing from a plate box

    def load_classifier(self, held_out: int = NO_FOLD) -> KeypointClassifier:
        return self.fold_classifiers.load_classifier(held_out)


def fit_keypoints(
    run: TaskRunner,
    settings: MakeModelSettings,
    folds: dict[LabelledCrop, int],
    backgrounds: list[ImageRef] | None = None,
    excluded: Collection[LabelledCrop] = (),
    find_variants: bool = False,
) -> KeypointFit:
    """Fits once with each fold held out, and once on all crops. Crops in NO_FOLD are never held out."""
    ordered = _order_class_crops(folds, run.seed)
    labels = tuple(crops[0].label for crops in ordered)
    # The frame is fitted before any crop is excluded, so that the tasks of unaffected classes stay in the cache.
    extractor, proportions = _fit_frame(run, settings, ordered)
    positives = [[crop for crop in crops if crop not in excluded][: settings.images_per_model] for crops in ordered]
    variant_classes: tuple[int, ...] = ()
    if find_variants:
        positives, variant_classes = _split_variants(run, positives, extractor, settings.reach)
    source_crops = [template_crops[: settings.pooled_images] for template_crops in positives]
    background_crops = [LabelledCrop(image, 0, "", -1 - number, None) for number, image in enumerate(backgrounds or [])]
    background_crops = order_by_group_diversity(background_crops, run.seed)[:_MAX_BACKGROUNDS]

    batches = [*source_crops, background_crops] if background_crops else source_crops
    extraction = [(batch, extractor, settings.matcher == "nearest") for batch in batches]
    extracted = run.map("Extracting keypoints", keypoint_tasks.extract_keypoints, extraction)
    summaries = list(read_entries(extracted[: len(positives)], "crop_indices", "centroid"))
    keypoint_counts = [len(arrays["crop_indices"]) for arrays in summaries]
    check_keypoints_found([crops[0].label for crops in positives], keypoint_counts, settings)
    keypoint_locations = {
        crop: (entry, number)
        for batch, entry in zip(batches, extracted, strict=True)
        for number, crop in enumerate(batch)
    }

    def create_sample_ref(crop: LabelledCrop, is_source: bool = True) -> SampleRef:
        return SampleRef(crop, folds.get(crop, NO_FOLD), keypoint_locations.get(crop) if is_source else None)

    held_out = (*sorted(set(folds.values()) - {NO_FOLD}), NO_FOLD)
    centroids = np.array([arrays["centroid"] for arrays in summaries])
    plans = []
    for template, others in enumerate(sample_negatives(source_crops, centroids, run.seed)):
        rng = create_rng(run.seed, "lending rivals", template)
        is_source = rng.permutation(len(others)) % _NEGATIVES_PER_KEYPOINT_SOURCE == 0
        drawn = [background_crops[index] for index in rng.permutation(len(background_crops))[:_BACKGROUND_NEGATIVES]]
        negatives = [*map(create_sample_ref, drawn), *map(create_sample_ref, others, is_source, strict=False)]
        plans.append(OneVsRestPlan(extractor, list(map(create_sample_ref, positives[template])), negatives, held_out))

    # The match features use PAIR_COUNT positives. Selection and refinement use all of them.
    feature_count = max(PAIR_COUNT, settings.pooled_images)
    matching = [(replace(plan, positives=plan.positives[:feature_count]), settings.reach) for plan in plans]
    match_features = run.map("Matching keypoints across images", keypoint_tasks.extract_match_features, matching)
    selection = [(plan, entry, settings, run.seed) for plan, entry in zip(plans, match_features, strict=True)]
    selections = run.map("Selecting keypoints", keypoint_tasks.select_keypoints, selection)
    joined = run.call("Gathering keypoints", keypoint_tasks.concatenate_classes, selections, held_out)
    align = settings.align and settings.matcher == "posed-area"
    fold_classifiers = keypoint_tasks.FoldClassifiers(
        joined, extractor, settings.matcher, settings.reach, align, variant_classes
    )
    return KeypointFit(labels, source_crops, selections, fold_classifiers, proportions)


def find_plate_region(run: TaskRunner, settings: MakeModelSettings, crops: Iterable[LabelledCrop]) -> Rect | None:
    """Returns the region that keypoints mask, in fractions of a crop. It needs only the first task of their fit."""
    extractor, _ = _fit_frame(run, settings, _order_class_crops(crops, run.seed))
    return normalize_masked_area(extractor.masked_area, extractor.size)


def _order_class_crops(crops: Iterable[LabelledCrop], seed: int) -> list[list[LabelledCrop]]:
    by_label: dict[str, list[LabelledCrop]] = {}
    for crop in crops:
        by_label.setdefault(crop.label, []).append(crop)
    return [order_by_group_diversity(by_label[label], seed) for label in sorted(by_label)]


def _split_variants(
    run: TaskRunner, positives: list[list[LabelledCrop]], extractor: DescriptorExtractor, reach: float
) -> tuple[list[list[LabelledCrop]], tuple[int, ...]]:
    """Returns each template's crops (each class's largest variant, then the others), and the classes of the others."""
    group_counts = np.array([len({crop.group for crop in crops}) for crops in positives])
    splittable = np.flatnonzero(group_counts >= 2 * MIN_VARIANT_GROUPS).tolist()
    tasks = [(positives[class_index], extractor, reach) for class_index in splittable]
    entries = run.map("Finding variants", keypoint_tasks.find_variants, tasks) if tasks else []
    templates, variant_classes = list(positives), []
    for class_index, arrays in zip(splittable, read_entries(entries), strict=True):
        variants = arrays["variants"]
        templates[class_index], *others = (
            [positives[class_index][index] for index in np.flatnonzero(variants == variant)]
            for variant in np.argsort(-np.bincount(variants), kind="stable")
        )
        templates += others
        variant_classes += [class_index] * len(others)
    return templates, tuple(variant_classes)


def _fit_frame(
    run: TaskRunner, settings: MakeModelSettings, positives: list[list[LabelledCrop]]
) -> tuple[DescriptorExtractor, Proportions]:
    crops = interleave_crops([class_crops[:_FRAME_CROPS_PER_CLASS] for class_crops in positives])
    aspect = float(np.median([crop.region.width / crop.region.height for crop in crops]))
    size = compute_frame_size(aspect)
    sample = order_by_group_diversity(crops, run.seed)[:_FRAME_SAMPLE_SIZE]
    find = settings.hide_plate == "found" and settings.boxes != "plates"
    arguments = (sample, size, get_expected_plate(settings, crops, aspect), find, settings.whiten)
    stored = run.call("Framing the fronts", keypoint_tasks.fit_frame, *arguments).read_all()
    extractor = DescriptorExtractor(size, tuple(stored["hidden"].tolist()), stored["mean"], stored["projection"])
    detected_plate = Rect(*stored["found"].tolist()) if stored["found"].size else None
    return extractor, select_proportions(settings, detected_plate, aspect)


def select_proportions(settings: MakeModelSettings, detected_plate: Rect | None, aspect: float) -> Proportions:
    """Returns the proportions around `detected_plate`, unless `settings` has its own or nearly the same."""
    if detected_plate and settings.plate == Proportions():
        measured = compute_proportions(detected_plate, aspect)
        if any(abs(value - getattr(settings.plate, name)) > _PROPORTION_TOLERANCE for name, value in measured):
            return measured
    return settings.plate


def get_expected_plate(settings: MakeModelSettings, crops: list[LabelledCrop], aspect: float) -> Rect | None:
    """Returns the plate to mask when plate detection is off or finds none."""
    proportions = settings.plate
    if settings.hide_plate == "never":
        return None
    if settings.boxes == "plates":
        plates = [crop.box.rect for crop in crops if crop.box]
        return compute_plate_region(proportions, float(np.median([plate.width / plate.height for plate in plates])))
    # Crops of another aspect ratio do not follow these proportions, so the mask might cover the grille.
    has_same_aspect = abs(aspect / proportions.aspect - 1) < _ASPECT_TOLERANCE
    return compute_plate_region(proportions) if has_same_aspect or settings.hide_plate == "proportions" else None
