"""The Prefect flows. Each runs a few coarse tasks, which drive a Dask client."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict
from pathlib import Path
from typing import Any

from prefect import Flow, flow, get_run_logger
from prefect.runtime import flow_run
from threadpoolctl import threadpool_limits

from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.cluster.workers import check_workers, connect_to_scheduler, create_worker_check
from mmr_dist.core.errors import DataChangedError, InputError
from mmr_dist.core.progress import observe_progress
from mmr_dist.core.storage import get_home_directory
from mmr_dist.core.storage_errors import translate_storage_errors
from mmr_dist.pipelines.inputs import RunInputs, prepare_inputs
from mmr_dist.pipelines.job import Job
from mmr_dist.pipelines.notifications import notify_on_failure
from mmr_dist.pipelines.prefect_reporting import PrefectProgressReporter, log_scheduled_run, report_result
from mmr_dist.pipelines.result import TrainingResult
from mmr_dist.pipelines.services import protect_temporary_server, provide_cluster
from mmr_dist.pipelines.summary import format_summary
from mmr_dist.pipelines.tasks import call_task, define_task, run_subtask
from mmr_dist.pipelines.training import run_training
from mmr_dist.stages.pruning import PruneResult, prune_model
from mmr_dist.store import leases
from mmr_dist.store.cache import FeatureStore
from mmr_dist.store.cleanup import remove_unused_entries

protect_temporary_server()

# The command lists the files before any service starts, and the flow must use that same list.
_prepared_inputs: ContextVar[RunInputs | None] = ContextVar("prepared_inputs", default=None)


def _create_training_flow(kind: str) -> Flow[..., TrainingResult]:
    def train(
        data: str | Path,
        name: str,
        test: str | Path | None = None,
        backgrounds: str | Path | None = None,
        label: str | None = None,
        columns: dict[str, str] | None = None,
        recipe: str = "default",
        settings: dict[str, Any] | None = None,
        seed: int = 0,
        home: str | Path | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        wait: float | None = None,
        promote: dict[str, float] | None = None,
        prune: dict[str, int] | None = None,
        dashboard: bool = False,
        notify: list[str] | None = None,
    ) -> TrainingResult:
        """Publish the next version of `name`. The parameters are a job file's keys."""
        return _run_job(Job.build(locals() | {"kind": kind}))

    train.__name__ = train.__qualname__ = f"train_{kind.replace('-', '_')}"
    return flow(name=f"train-{kind}", flow_run_name="{name}", persist_result=False)(train)


train_detector = _create_training_flow("detector")
train_make_model = _create_training_flow("make-model")
train_logo = _create_training_flow("logo")
train_vehicle = _create_training_flow("vehicle")

_FLOWS = {"detector": train_detector, "make-model": train_make_model, "logo": train_logo, "vehicle": train_vehicle}


def _get_job_name() -> str:
    job_file = flow_run.parameters["job"]
    with suppress(InputError):  # the flow itself reports an invalid file
        return Job.build({}, job_file).name
    return Path(job_file).stem


@flow(name="retrain", flow_run_name=_get_job_name, persist_result=False)
def retrain(job: str | Path, home: str | None = None, scheduler: str | None = None) -> TrainingResult:
    """Run the job file `job`: train, then promote and prune if it has those tables."""
    with log_scheduled_run() as log:
        result = _run_job(Job.build({"home": home, "scheduler": scheduler}, job))
        log(" ".join(format_summary(result)))
        return result


def run_training_flow(job: Job, inputs: RunInputs | None) -> TrainingResult:
    """Run the flow of the job's kind, which lists the files itself unless it is given `inputs`."""
    with _prepared_inputs.set(inputs):
        return _FLOWS[job.kind](**job.model_dump(exclude={"kind"}))


@define_task("list files")
def list_input_files(job: Job) -> RunInputs:
    return prepare_inputs(job)


@define_task("clean store")
def clean_store(store: FeatureStore) -> None:
    remove_unused_entries(store)


@define_task("prune")
def prune_versions(inputs: RunInputs, keep: int) -> PruneResult:
    return prune_model(inputs.registry, inputs.job.name, keep, keep_cache=True)


def _run_job(job: Job) -> TrainingResult:
    with notify_on_failure(job) as notify:
        result = _train_and_prune(job)
        if result.promotion and result.promotion["production"] != result.bundle:
            notify(f"{result.bundle} was not promoted", "\n".join(format_summary(result)))
    return result


def _train_and_prune(job: Job) -> TrainingResult:
    inputs = _prepared_inputs.get() or call_task(list_input_files, job)
    try:
        result = _train_model(inputs)
    except DataChangedError as error:
        get_run_logger().warning("Restarting with a new list of files. %s", error)
        result = _train_model(call_task(list_input_files, job))
    if job.prune:
        result.pruned = asdict(call_task(prune_versions, inputs, job.prune.keep))
    report_result(result)
    return result


def _train_model(inputs: RunInputs) -> TrainingResult:
    with translate_storage_errors(), _open_runner(inputs) as run:
        result = run_training(run, inputs)
    call_task(clean_store, run.store)
    return result


@contextmanager
def _open_runner(inputs: RunInputs) -> Iterator[TaskRunner]:
    job = inputs.job
    with (
        observe_progress(PrefectProgressReporter()),
        leases.hold_run_lease(inputs.store),
        provide_cluster(job) as (address, worker_count),
        connect_to_scheduler(address, worker_count, job.wait) as client,
        threadpool_limits(1),
    ):
        worker_check = create_worker_check(inputs.store, inputs.data.samples[0].uri) if job.scheduler else None
        if worker_check:
            check_workers(client, worker_check)
        store = FeatureStore(inputs.store)
        yield TaskRunner(
            client,
            store,
            job.seed,
            job.wait,
            run_subtask=run_subtask,
            worker_check=worker_check,
            home=get_home_directory(job.home),
        )
