"""Running a model on labelled samples, and validating that the samples suit it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np

from mmr_dist.bundle.format import StoredBundle
from mmr_dist.bundle.loaded import MAX_COORDINATE
from mmr_dist.core.crops import crop_and_limit_size, crop_and_resize, get_image_rect
from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.kinds import get_kind
from mmr_dist.core.model import Model
from mmr_dist.core.results import Prediction, Rect
from mmr_dist.data.dataset import Dataset, Sample, SkippedImage
from mmr_dist.data.deduplication.leakage import ImageFingerprints, find_leakage
from mmr_dist.data.deduplication.thumbnails import create_thumbnails
from mmr_dist.data.files import read_bytes
from mmr_dist.data.images import get_skip_reason, read_image
from mmr_dist.data.labels import relabel_by_make
from mmr_dist.data.names.label_map import LabelMapRow, align_labels, apply_label_map
from mmr_dist.data.skipping import require_usable_images
from mmr_dist.data.splits import find_groups
from mmr_dist.evaluation.intervals import GroupIds
from mmr_dist.evaluation.metrics import MetricSet, SamplePredictions, apply_threshold, compute_metrics
from mmr_dist.evaluation.training_images import read_training_images
lazy from mmr_dist.detector.model import Detector
lazy from mmr_dist.make_model.model import MakeModelRecogniser

_MAX_CROP_SIZE = 2048
_CROP_SIZE_MARGIN = 1.25  # gives the detector a few pyramid scales at which the object fits
_PLATE_ASPECT_FACTOR = 1.4
_MAX_RANKS = 5


class EvaluationOptions(NamedTuple):
    """None selects the model's own setting."""

    min_size: int | None = None
    plates: bool | None = None  # whether the labelled boxes are number plates

    @classmethod
    def from_arguments(cls, min_size: int | None, boxes: str | None) -> Self:
        if boxes not in (None, "fronts", "plates"):
            raise InputError(f"boxes must be 'fronts' or 'plates', not {boxes!r}.")
        if min_size is not None and not 1 <= min_size <= MAX_COORDINATE:
            raise InputError(f"min_size must lie between 1 and {MAX_COORDINATE:,} pixels, not {min_size}.")
        return cls(min_size, None if boxes is None else boxes == "plates")


DEFAULT_OPTIONS = EvaluationOptions()


@dataclass(frozen=True)
class ImagePrediction:
    sample: Sample
    objects: list[Prediction]
    content_hash: str
    thumbnail: np.ndarray
    frame_count: int = 1  # above 1 when `objects` are fused from the frames of a pass


@dataclass(frozen=True)
class PredictionSet:
    kind: str
    label: str | None  # a detector's --label
    images: list[ImagePrediction]
    skipped: list[SkippedImage]
    groups: GroupIds | None = None

    @classmethod
    def from_results(
        cls, kind: str, label: str | None, dataset: Dataset, results: Sequence[ImagePrediction | SkippedImage]
    ) -> Self:
        skipped = [*dataset.skipped, *(result for result in results if isinstance(result, SkippedImage))]
        images = [result for result in results if isinstance(result, ImagePrediction)]
        require_usable_images(dataset.source, len(images), skipped)
        samples = [image.sample for image in images]
        group_ids = find_groups(
            samples, [image.content_hash for image in images], [image.thumbnail for image in images]
        )
        groups = {sample.uri: group_id for sample, group_id in zip(samples, group_ids.tolist(), strict=True)}
        return cls(kind, label, images, skipped, groups)

    def get_pairs(self) -> SamplePredictions:
        return [(image.sample, image.objects) for image in self.images]

    def compute_metrics(self) -> MetricSet | None:
        metrics = compute_metrics(self.kind, self.get_pairs(), self.label, self.groups)
        return metrics and replace(metrics, image_count=sum(image.frame_count for image in self.images))

    def get_fingerprints(self) -> ImageFingerprints:
        images = self.images
        return ImageFingerprints.from_samples(
            [image.sample for image in images],
            [image.content_hash for image in images],
            [image.thumbnail for image in images],
        )

    def select(self, mask: Sequence[bool] | np.ndarray) -> PredictionSet:
        return replace(self, images=[image for image, selected in zip(self.images, mask, strict=True) if selected])


def check_layout(kind: str, dataset: Dataset) -> None:
    is_detection = get_kind(kind).is_detection
    layouts = ("boxes", "crops") if is_detection else ("boxes", "classes")
    if dataset.layout not in layouts:
        expected_layout = "positives/ and negatives/ folders" if is_detection else "a folder for each class"
        raise InputError(
            f"A {kind} model cannot be measured on {dataset.source}. Give photos with boxes, or {expected_layout}."
        )


def check_has_objects(dataset: Dataset, label: str | None) -> None:
    """`label` is a detector's --label, spelled as in `dataset`."""
    if any(sample.label is not None or sample.crop == "positive" for sample in dataset.samples):
        return
    labels = sorted({box.label for sample in dataset.samples for box in sample.boxes if not box.ignore})
    if not labels:
        hint = "Put crops of it in positives/" if dataset.layout == "crops" else "Add boxes that are not ignored"
        raise InputError(f"{dataset.source} has no labelled object to measure on. {hint}.")
    if label not in (None, *labels):
        raise InputError(
            f"This detector finds '{label}', and no box in {dataset.source} has that label. "
            f"Its labels are: {', '.join(labels[:20])}. Give data that has such boxes."
        )


def check_options(model: Model, dataset: Dataset, options: EvaluationOptions) -> None:
    kind = get_kind(model.kind)
    if options.min_size and not kind.localizes:
        raise InputError(f"A {model.kind} model searches for nothing, so it has no minimum size. Leave --min-size out.")
    if not kind.accepts_plates or dataset.layout != "boxes":
        if options.plates is not None:
            raise InputError("--boxes is for a make-model or vehicle bundle, on photos with boxes. Leave it out.")
        return
    if dataset.boxes_are_plates:
        if options.plates is False:
            raise InputError(f"The boxes of {dataset.source} are in plate columns. Leave --boxes fronts out.")
        return
    classifier = cast("MakeModelRecogniser", getattr(model, "make_model", model))
    if options.plates is None and not classifier.takes_plates and (crop_aspect := classifier.classifier.aspect):
        rects = [box.rect for sample in dataset.samples for box in sample.boxes if not box.ignore]
        aspect = np.median([rect.width / rect.height for rect in rects])
        if aspect > _PLATE_ASPECT_FACTOR * crop_aspect:
            raise InputError(
                f"The boxes of {dataset.source} look like number plates: they are {aspect:.1f} times as wide as high, "
                f"and the model's fronts {crop_aspect:.1f} times. Add --boxes plates, or --boxes fronts."
            )


def relabel_test_data(
    dataset: Dataset, kind: str, label_map: Iterable[LabelMapRow], known_names: Iterable[str | None]
) -> Dataset:
    """Relabel `dataset` as the training data of a `kind` model was, and spell its labels as in `known_names`."""
    if get_kind(kind).labels_are_makes:
        dataset = relabel_by_make(dataset)
    return align_labels(apply_label_map(dataset, label_map), filter(None, known_names))


def find_leaked_images(bundle: StoredBundle, predictions: PredictionSet) -> list[int]:
    """Return the indices of the images that leak from the bundle's training data, by content or by group."""
    training = read_training_images(bundle)
    return list(find_leakage(training, predictions.get_fingerprints())) if training else []


def apply_model_threshold(metrics: MetricSet, model: Model) -> MetricSet:
    """Add a detector's metrics at its own threshold. Classifiers have already applied theirs."""
    if not get_kind(model.kind).is_detection:
        return metrics
    return apply_threshold(metrics, cast("Detector", model).parameters.threshold)


def predict_sample(
    model: Model, sample: Sample, options: EvaluationOptions = DEFAULT_OPTIONS
) -> ImagePrediction | SkippedImage:
    try:
        content = read_bytes(sample.uri)
        rgb = read_image(content)
    except InputError as error:
        return SkippedImage(sample.name, get_skip_reason(error))
    try:
        objects = _predict_objects(model, rgb, sample, options)
    except InputError as error:  # skipping an image that the model rejects would inflate its metrics
        raise InputError(f"{sample.name}: {error}") from None
    return ImagePrediction(sample, objects, compute_digest(content), create_thumbnails(rgb, sample.boxes))


def _predict_objects(model: Model, rgb: np.ndarray, sample: Sample, options: EvaluationOptions) -> list[Prediction]:
    """Return the predictions for `sample`. A model without a detector is given each labelled box."""
    kind, min_size = get_kind(model.kind), options.min_size
    if kind.is_detection:
        if sample.crop:
            return _detect_in_crop(cast("Detector", model), rgb, min_size)
        return model.predict(rgb, min_score=0, min_size=min_size)
    boxes = [box.rect for box in sample.boxes if not box.ignore]
    plates = getattr(model, "takes_plates", False) if options.plates is None else options.plates
    if sample.label is None and plates:
        objects = [replace(prediction, box=rect) for rect in boxes for prediction in model.predict(rgb, plate=rect)]
    elif sample.label is None and not kind.localizes:
        objects = [
            replace(prediction, box=rect) for rect in boxes for prediction in model.predict(_crop_box(rgb, rect))
        ]
    else:
        objects = model.predict(rgb, min_size=min_size)
    if kind.verifies:  # verifying a claim reads the whole ranking
        return objects
    return [
        replace(prediction, ranking=prediction.ranking and prediction.ranking[:_MAX_RANKS]) for prediction in objects
    ]


def _detect_in_crop(detector: Detector, rgb: np.ndarray, min_size: int | None) -> list[Prediction]:
    """Upscale a crop that is below the minimum scan size: its size is unrelated to the object's in a full image."""
    height, width = rgb.shape[:2]
    target_size = _CROP_SIZE_MARGIN * (min_size or detector.parameters.min_size)
    scale = target_size / min(width, height * detector.parameters.window.aspect)
    scale = max(1, min(scale, _MAX_CROP_SIZE / max(width, height)))
    enlarged = crop_and_resize(rgb, get_image_rect(rgb), (round(width * scale), round(height * scale)))
    objects = detector.predict(enlarged.pixels, min_score=0, min_size=min_size)
    return [replace(prediction, box=enlarged.to_image_coordinates(prediction.box)) for prediction in objects[:1]]


def _crop_box(rgb: np.ndarray, rect: Rect) -> np.ndarray:
    return crop_and_limit_size(rgb, rect, _MAX_CROP_SIZE).pixels
