"""Runs the training tasks without Prefect's engine, for the tests that need many runs."""

from dataclasses import replace
from unittest.mock import patch

from mmr_dist.core.trace import TraceRecorder
from mmr_dist.pipelines import training
from mmr_dist.pipelines.inputs import prepare_inputs
from mmr_dist.pipelines.job import Job
from mmr_dist.store import leases
from mmr_dist.store.cache import FeatureStore
from mmr_dist.store.cleanup import remove_unused_entries
from tests.helpers import LOGO


def prepare_logo_run(run, data, home, **keys):
    """Return the runner and the inputs of a small logo job."""
    job = {"kind": "logo", "name": "model", "data": data, "home": home, "settings": LOGO}
    inputs = prepare_inputs(Job.build(job | keys))
    return replace(
        run, store=FeatureStore(inputs.store), seed=inputs.job.seed, progress_tasks=[], trace=TraceRecorder()
    ), inputs


def train_logo(run, data, home, clean=False, **keys):
    run, inputs = prepare_logo_run(run, data, home, **keys)
    with (
        leases.hold_run_lease(inputs.store),
        patch.object(training, "call_task", lambda task, *arguments: task.fn(*arguments)),
    ):
        result = training.run_training(run, inputs)
    if clean:
        remove_unused_entries(run.store)
    return result
