"""The table of model kinds. Entries are import strings, so a kind's packages are imported only when it is used."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Model
from mmr_dist.core.settings import Settings, suggest_choice


class Trainer(Protocol):
    """The functions that a kind's trainer module defines."""

    check_dataset: Callable[[Any, Any], None]  # (dataset, settings): rejects unusable data before any image is read
    create_extractors: Callable[[Any], Sequence[Any]]  # (settings): the crop extractors that ingestion applies
    fit: Callable[..., Any]  # (runner, settings, one TrainingSet per extractor) -> FitResult


@dataclass(frozen=True, kw_only=True)
class ModelKind:
    task: Literal["detection", "classification"]
    model: str  # a Model class
    settings: str  # a Settings class
    trainer: str  # a Trainer module
    plots: str  # a function (model, facts, diagnostics) -> report sections
    localizes: bool = False  # searches whole images, and accepts `min_size`
    accepts_plates: bool = False  # can classify the region around a plate box
    verifies: bool = False  # has `verify`, and predicts a make besides the label
    labels_are_makes: bool = False

    @property
    def is_detection(self) -> bool:
        return self.task == "detection"


# A bundle stores its kind's name and never an import string, so it cannot choose what is imported.
KINDS = {
    "detector": ModelKind(
        task="detection",
        model="mmr_dist.detector.model:Detector",
        settings="mmr_dist.detector.settings:DetectorSettings",
        trainer="mmr_dist.stages.detector.fit",
        plots="mmr_dist.report.learned.sections:plot_detector",
        localizes=True,
    ),
    "make-model": ModelKind(
        task="classification",
        model="mmr_dist.make_model.model:MakeModelRecogniser",
        settings="mmr_dist.make_model.settings:MakeModelSettings",
        trainer="mmr_dist.stages.make_model.fit",
        plots="mmr_dist.report.learned.sections:plot_make_model",
        accepts_plates=True,
    ),
    "logo": ModelKind(
        task="classification",
        model="mmr_dist.logo.model:LogoClassifier",
        settings="mmr_dist.logo.settings:LogoSettings",
        trainer="mmr_dist.stages.logo.fit",
        plots="mmr_dist.report.learned.sections:plot_logo",
        labels_are_makes=True,
    ),
    "vehicle": ModelKind(
        task="classification",
        model="mmr_dist.vehicle.model:VehicleRecogniser",
        settings="mmr_dist.vehicle.settings:VehicleSettings",
        trainer="mmr_dist.stages.vehicle.fit",
        plots="mmr_dist.report.learned.sections:plot_vehicle",
        localizes=True,
        accepts_plates=True,
        verifies=True,
    ),
}


def get_kind(name: str) -> ModelKind:
    if name not in KINDS:
        raise InputError(f"There is no kind '{name}'. {suggest_choice(name, list(KINDS))}")
    return KINDS[name]


def get_model_class(kind: str) -> type[Model]:
    return pkgutil.resolve_name(get_kind(kind).model)


def get_settings_class(kind: str) -> type[Settings]:
    return pkgutil.resolve_name(get_kind(kind).settings)


def get_trainer(kind: str) -> Trainer:
    return pkgutil.resolve_name(f"{get_kind(kind).trainer}:")
