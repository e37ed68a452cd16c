"""The evaluator's executor for Dask workers."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.kinds import get_model_class
from mmr_dist.core.model import Model
from mmr_dist.data.dataset import Sample
from mmr_dist.evaluation.evaluator import SampleResult
from mmr_dist.evaluation.predictions import EvaluationOptions, predict_sample
from mmr_dist.store.cache import CacheEntry, retry_on_corruption

_IMAGES_PER_TASK = 32
_PARAMETERS_KEY = "model parameters"


@dataclass(frozen=True)
class DaskExecutor:
    """Sends the model to the workers once, through the store."""

    runner: TaskRunner

    def predict_samples(
        self, title: str, model: Model, samples: Sequence[Sample], options: EvaluationOptions
    ) -> list[SampleResult]:
        return retry_on_corruption(lambda: _submit_predictions(self.runner, title, model, samples, options))


def _submit_predictions(
    run: TaskRunner, title: str, model: Model, samples: Sequence[Sample], options: EvaluationOptions
) -> list[SampleResult]:
    arrays, parameters = model.to_state()
    arrays = {**arrays, _PARAMETERS_KEY: np.frombuffer(json.dumps(parameters).encode(), np.uint8)}
    cache_entry = run.store.get_entry("testing.model", arrays)
    if not cache_entry.exists():
        cache_entry.write(arrays)
    tasks = [
        (cache_entry, model.kind, samples[start : start + _IMAGES_PER_TASK], options)
        for start in range(0, len(samples), _IMAGES_PER_TASK)
    ]
    return [result for results in run.map_uncached(title, _predict_batch, tasks) for result in results]


def _predict_batch(
    cache_entry: CacheEntry, kind: str, samples: Sequence[Sample], options: EvaluationOptions
) -> list[SampleResult]:
    return [predict_sample(_load_model(cache_entry, kind), sample, options) for sample in samples]


@functools.lru_cache(maxsize=1)
def _load_model(cache_entry: CacheEntry, kind: str) -> Model:
    arrays = cache_entry.read_all()
    parameters = json.loads(arrays.pop(_PARAMETERS_KEY).tobytes())
    return get_model_class(kind).from_state(arrays, parameters)
