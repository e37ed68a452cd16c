"""The make-model kind: its dataset check, its crop extractors and its fit."""

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.errors import InputError
from mmr_dist.data.dataset import Dataset
from mmr_dist.ingest.image_refs import TrainingSet
from mmr_dist.make_model.settings import MakeModelSettings
from mmr_dist.stages.fit_result import FitResult
from mmr_dist.stages.make_model.checks import check_boxes_are_fronts, check_class_count
from mmr_dist.stages.make_model.crops import FrontExtractor
from mmr_dist.stages.make_model.feature_selection import train_recogniser
from mmr_dist.stages.make_model.summary import summarize_training


def check_dataset(dataset: Dataset, settings: MakeModelSettings) -> None:
    if dataset.layout not in ("classes", "boxes"):
        raise InputError(
            f"{dataset.source} names no models. A make-model recogniser learns from one folder of fronts for each "
            "model, or from photos with labelled boxes."
        )
    parts = [part for sample in dataset.samples for part in sample.labelled_regions]
    check_class_count({label for label, _ in parts})
    boxes = [box.rect for _, box in parts if box]
    if boxes and settings.boxes is None:
        check_boxes_are_fronts(boxes)
    if not boxes and settings.boxes == "plates":
        raise InputError(
            f"The setting `boxes=plates` needs photos with boxes, and {dataset.source} has none. "
            "Leave it out: a bundle that is trained on crops takes a plate at prediction too."
        )


def create_extractors(settings: MakeModelSettings) -> tuple[FrontExtractor]:
    return (FrontExtractor(settings.plate if settings.boxes == "plates" else None),)


def fit(run: TaskRunner, settings: MakeModelSettings, data: TrainingSet) -> FitResult:
    return summarize_training(train_recogniser(run, settings, data))
