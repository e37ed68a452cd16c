"""Trains the classifier that `features` names. With `auto`, cross-validation on the training data decides."""

from dataclasses import replace
from functools import partial

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.hashing import compute_digest
from mmr_dist.embedding.backbone import Backbone
from mmr_dist.embedding.download import DEFAULT_MODEL, WeightsUnavailableError
from mmr_dist.embedding.weights import load_backbone
from mmr_dist.ingest.image_refs import TrainingSet
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.stages.make_model.embedding_trainer import train_embedding_classifier
from mmr_dist.stages.make_model.keypoint_trainer import train_keypoint_classifier
from mmr_dist.stages.make_model.training import MakeModelTrainingResult, prepare_crops, train_classifier

_SUFFICIENT_ACCURACY = 0.95  # keypoints at this top-1 are kept without trying embeddings
_MIN_GAIN = 0.01  # in top-1, for which embeddings are worth their prediction time
_MIN_FRONT_ASPECT = 1.8  # a photo is at most 16:9, and the crop of a front is wider
_PILOT_CLASS_COUNT, _PILOT_IMAGES_PER_CLASS = 8, 12
_MIN_IMAGES_FOR_PILOT = 400
_MIN_PILOT_ACCURACY = 0.7  # on so few classes, less than this cannot compete on all of them
_WEIGHTS_HINT = (
    f"Run again with network access, or put the model.safetensors of {DEFAULT_MODEL.repository} in a directory and "
    "add `--set embedding.weights=DIRECTORY`."
)


def train_recogniser(run: TaskRunner, settings: MakeModelSettings, data: TrainingSet) -> MakeModelTrainingResult:
    match settings.features:
        case "keypoints":
            return _record_choice(train_classifier(run, settings, data, train_keypoint_classifier), "keypoints")
        case "embeddings":
            try:
                backbone = _load_backbone(run, settings)
            except WeightsUnavailableError as error:
                raise WeightsUnavailableError(
                    f"{error} {_WEIGHTS_HINT} `features=keypoints` needs no weights."
                ) from None
            return _record_choice(_train_embeddings(run, settings, data, backbone), "embeddings")
        case "auto":
            return _train_best_classifier(run, settings, data)


def _train_best_classifier(run: TaskRunner, settings: MakeModelSettings, data: TrainingSet) -> MakeModelTrainingResult:
    train_keypoints = partial(train_classifier, run, settings, data, train_keypoint_classifier)
    pilot_accuracy = _measure_pilot_accuracy(run, settings, data)
    keypoints = train_keypoints() if pilot_accuracy is None or pilot_accuracy >= _MIN_PILOT_ACCURACY else None
    if keypoints and not keypoints.is_validated:
        return _record_choice(keypoints, "keypoints", "too few images can be held out to compare them with embeddings")
    if keypoints and _is_sufficient(keypoints) and not _has_whole_photos(keypoints):
        accuracy = keypoints.held_out.is_right[~keypoints.audit.is_confident].mean()
        aside = ", wrong labels aside" if keypoints.audit.is_confident.any() else ""
        reason = f"their held-out top-1 is {accuracy:.1%}{aside}, so embeddings were not tried"
        return _record_choice(keypoints, "keypoints", reason)

    try:
        backbone = _load_backbone(run, settings)
    except WeightsUnavailableError as error:
        reason = f"the pretrained weights are unavailable. {error} Embeddings may be far more accurate on this data"
        result = _record_choice(keypoints or train_keypoints(), "keypoints", reason)
        notes = [f"WARNING: {result.classifier_fit.notes[0]} {_WEIGHTS_HINT}", *result.classifier_fit.notes[1:]]
        return replace(result, classifier_fit=replace(result.classifier_fit, notes=notes), is_provisional=True)

    embeddings = _train_embeddings(run, settings, data, backbone)
    accuracy = _get_accuracy(embeddings)
    if keypoints is None:
        reason = f"their held-out top-1 is {accuracy:.1%}, and that of keypoints {pilot_accuracy:.0%} on a sample"
        if accuracy >= (pilot_accuracy or 0):
            return _record_choice(embeddings, "embeddings", reason)
        keypoints = train_keypoints()
    reason = f"held-out top-1 is {_get_accuracy(keypoints):.1%} with keypoints and {accuracy:.1%} with embeddings"
    # Validation cannot show that keypoints rely on a class's own background, so on whole photos they must win clearly.
    if accuracy - _get_accuracy(keypoints) > (-_MIN_GAIN if _has_whole_photos(keypoints) else _MIN_GAIN):
        return _record_choice(embeddings, "embeddings", reason)
    return _record_choice(keypoints, "keypoints", reason)


def _load_backbone(run: TaskRunner, settings: MakeModelSettings) -> Backbone:
    return load_backbone(settings.embedding.weights, (run.home or run.store.directory) / "weights")


def _train_embeddings(
    run: TaskRunner, settings: MakeModelSettings, data: TrainingSet, backbone: Backbone
) -> MakeModelTrainingResult:
    return train_classifier(run, settings, data, partial(train_embedding_classifier, backbone))


def _measure_pilot_accuracy(run: TaskRunner, settings: MakeModelSettings, data: TrainingSet) -> float | None:
    """Return the held-out top-1 of keypoints on a few classes, or None if the data set is too small to need it."""
    if len(data.images) < _MIN_IMAGES_FOR_PILOT:
        return None
    indices_by_label: dict[str, list[int]] = {}
    for index, image in enumerate(data.images):
        if len(regions := image.sample.labelled_regions) == 1:
            indices_by_label.setdefault(regions[0][0], []).append(index)
    labels = [label for label, indices in indices_by_label.items() if len(indices) >= _PILOT_IMAGES_PER_CLASS]
    labels = sorted(labels, key=compute_digest)[:_PILOT_CLASS_COUNT]
    if len(labels) < 2:
        return None
    indices = sorted(index for label in labels for index in indices_by_label[label][:_PILOT_IMAGES_PER_CLASS])
    sample = replace(data, images=[data.images[index] for index in indices], groups=data.groups[indices])
    training = replace(prepare_crops(settings, sample, run.seed), labels_checked=False)
    if not training.is_validated:
        return None
    held_out = train_keypoint_classifier(run, settings, training).held_out
    return float(held_out.is_right[training.is_testable[held_out.indices]].mean())


def _get_accuracy(result: MakeModelTrainingResult) -> float:
    return float(result.held_out.is_right.mean()) if len(result.held_out) else 0.0


def _is_sufficient(result: MakeModelTrainingResult) -> bool:
    """One error is tolerated however few crops are held out, as it is no evidence that embeddings would do better."""
    is_right = result.held_out.is_right[~result.audit.is_confident]  # no classifier gets a wrong label right
    return bool(np.count_nonzero(~is_right) <= 1 or is_right.mean() >= _SUFFICIENT_ACCURACY)


def _has_whole_photos(result: MakeModelTrainingResult) -> bool:
    """Whether the crops are entire photos, which include the car's surroundings."""
    if result.model.masked_plate_region or any(crop.box for crop in result.crops):
        return False
    return bool(np.median([crop.region.width / crop.region.height for crop in result.crops]) < _MIN_FRONT_ASPECT)


def _record_choice(result: MakeModelTrainingResult, features: str, reason: str = "") -> MakeModelTrainingResult:
    fit = result.classifier_fit
    notes = [f"Chose {features}: {reason}.", *fit.notes] if reason else fit.notes
    return replace(result, classifier_fit=replace(fit, facts={"features": features, **fit.facts}, notes=notes))
