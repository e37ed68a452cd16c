"""The evaluator behind `mmr evaluate`, `mmr train --test`, the promotion gate and `Bundle.evaluate`."""

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from mmr_dist.bundle.format import StoredBundle
from mmr_dist.bundle.loaded import Bundle
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import get_kind
from mmr_dist.core.model import Model
from mmr_dist.core.progress import ProgressTask
from mmr_dist.data.dataset import Dataset, Sample, SkippedImage
from mmr_dist.data.names.label_map import LabelMapRow, deserialize_label_map
from mmr_dist.data.reading import has_plate_setting, read_dataset
from mmr_dist.evaluation.predictions import (
    DEFAULT_OPTIONS,
    EvaluationOptions,
    ImagePrediction,
    PredictionSet,
    check_has_objects,
    check_layout,
    check_options,
    predict_sample,
    relabel_test_data,
)
from mmr_dist.evaluation.result import EvaluationResult
from mmr_dist.evaluation.slices import find_column, find_slice_column

type SampleResult = ImagePrediction | SkippedImage


class Executor(Protocol):
    def predict_samples(
        self, title: str, model: Model, samples: Sequence[Sample], options: EvaluationOptions
    ) -> list[SampleResult]:
        """Return `predict_sample` of each sample, in order, reporting progress under `title`."""


def _map_sequentially[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result]:
    yield from map(function, items)


@dataclass
class LocalExecutor:
    """Predicts on this machine through `map_function`, which by default stays in the calling thread."""

    map_function: Callable[[Callable[[Sample], SampleResult], Sequence[Sample]], Generator[SampleResult]] = (
        _map_sequentially
    )
    progress_tasks: list[ProgressTask] = field(default_factory=list)

    def predict_samples(
        self, title: str, model: Model, samples: Sequence[Sample], options: EvaluationOptions
    ) -> list[SampleResult]:
        progress = ProgressTask(title, len(samples))
        self.progress_tasks.append(progress)
        progress.advance(0)
        results = []
        with closing(self.map_function(partial(predict_sample, model, options=options), samples)) as stream:
            for result in stream:
                results.append(result)
                progress.advance()
        progress.end()
        return results


@dataclass(frozen=True)
class Evaluator:
    """Evaluates any number of models against the same ground truth. Predictions are never cached."""

    executor: Executor
    dataset: Dataset
    label: str | None = None  # selects a detector's ground-truth boxes
    options: EvaluationOptions = DEFAULT_OPTIONS
    label_map: Sequence[LabelMapRow] = ()  # for `predict`; `evaluate` applies the bundle's

    def predict(self, model: Model, title: str) -> PredictionSet:
        return self._predict(model, self._relabel_dataset(model, self.label_map), title)

    def evaluate(
        self, bundle: StoredBundle, model: Model, slice_columns: Sequence[str] = (), fuse: str | None = None
    ) -> EvaluationResult:
        """Validate the data and options for `model`, which was loaded from `bundle`, and compute every metric."""
        check_layout(model.kind, self.dataset)
        if fuse is not None and get_kind(model.kind).is_detection:
            raise InputError("--fuse combines a classifier's answers, and this bundle is a detector. Leave it out.")
        fuse_column = None if fuse is None else find_column(self.dataset, fuse, "fuse")
        dataset = self._relabel_dataset(model, deserialize_label_map(bundle.manifest.facts))
        check_has_objects(dataset, self.label)
        check_options(model, dataset, self.options)
        predictions = self._predict(model, dataset, f"Testing {bundle.reference}")
        return EvaluationResult.from_predictions(bundle, model, dataset, predictions, slice_columns, fuse_column)

    def _relabel_dataset(self, model: Model, label_map: Sequence[LabelMapRow]) -> Dataset:
        known_names = [*model.labels, self.label, *getattr(model, "makes", ())]
        return relabel_test_data(self.dataset, model.kind, label_map, known_names)

    def _predict(self, model: Model, dataset: Dataset, title: str) -> PredictionSet:
        options = self.options
        if dataset.boxes_are_plates and get_kind(model.kind).accepts_plates:
            options = options._replace(plates=True)
        results = self.executor.predict_samples(title, model, dataset.samples, options)
        return PredictionSet.from_results(model.kind, self.label, dataset, results)


def evaluate_in_process(
    bundle: Bundle,
    data: str | os.PathLike[str],
    by: str | Sequence[str],
    columns: Mapping[str, str] | None,
    min_size: int | None,
    boxes: str | None,
    fuse: str | None,
) -> dict[str, Any]:
    """Implement `Bundle.evaluate`."""
    options = EvaluationOptions.from_arguments(min_size, boxes)
    prefer_plates = boxes == "plates" if boxes else has_plate_setting(bundle.manifest.settings)
    dataset = read_dataset(os.fspath(data), split="test", columns=columns, prefer_plates=prefer_plates)
    slice_columns = [find_slice_column(dataset, column) for column in ([by] if isinstance(by, str) else by)]
    evaluator = Evaluator(LocalExecutor(), dataset, bundle.manifest.settings.get("label"), options)
    return evaluator.evaluate(StoredBundle(bundle.uri, bundle.manifest), bundle.model, slice_columns, fuse).to_json()
