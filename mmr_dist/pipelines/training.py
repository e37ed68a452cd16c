"""The Prefect tasks of one training run, and their order. Their results stay in the driver's memory."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from prefect.runtime import task_run

from mmr_dist.bundle.format import REPORT, StoredBundle
from mmr_dist.bundle.manifest import Manifest, Provenance
from mmr_dist.cluster.concurrency import run_concurrently
from mmr_dist.cluster.runner import TaskRunner
from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.core.kinds import get_kind, get_trainer
from mmr_dist.core.model import Model
from mmr_dist.core.progress import ProgressTask
from mmr_dist.core.trace import TRACE_FILE
from mmr_dist.core.versions import get_code_version
from mmr_dist.data.deduplication.leakage import find_leakage
from mmr_dist.data.names.label_map import serialize_label_map
from mmr_dist.evaluation.evaluator import Evaluator
from mmr_dist.evaluation.metrics import MetricSet, compute_detection_metrics, compute_metrics
from mmr_dist.evaluation.predictions import PredictionSet
from mmr_dist.evaluation.training_images import encode_training_images, read_training_images
from mmr_dist.ingest.batches import IMAGES_DIRECTORY
from mmr_dist.ingest.ingestion import IngestResult, ingest_dataset
from mmr_dist.pipelines.inputs import RunInputs
from mmr_dist.pipelines.result import TrainingResult
from mmr_dist.pipelines.tasks import call_task, define_task
from mmr_dist.report.pages import build_training_report
from mmr_dist.stages import promotion
from mmr_dist.stages.evaluation import DaskExecutor
from mmr_dist.stages.fit_result import FitResult
from mmr_dist.store.cache import retry_on_corruption
from mmr_dist.store.cleanup import restore_usage, save_usage


@dataclass(frozen=True)
class TestSetResult:
    predictions: PredictionSet  # of every usable test image
    metrics: MetricSet | None  # without the leaked images; None if no labelled image remains
    leaked_indices: list[int]  # of the test images that occur in the training data


def run_training(run: TaskRunner, inputs: RunInputs) -> TrainingResult:
    ingested = call_task(ingest_images, run, inputs)
    fit_result = None
    if bundle := find_equivalent_bundle(inputs, ingested):
        restore_usage(run.store, bundle.manifest.run_key)
        with suppress(InputError):  # the bundle has the thumbnails in a few files, and the store in every batch
            if inputs.test and (leakage_index := read_training_images(bundle)):
                ingested = replace(ingested, leakage_index=leakage_index)
    else:
        fit_result, ingested = call_task(fit_model, run, inputs, ingested)
    test_result = None
    if inputs.test:
        model = bundle.load().model if bundle else fit_result.model  # type: ignore[union-attr]
        test_result = call_task(evaluate_model, run, inputs, ingested, model)
    bundle = bundle or call_task(publish_bundle, run, inputs, ingested, fit_result, test_result)
    # The gate also runs when nothing changed, as an earlier run may have been killed just after publishing.
    decision = call_task(apply_promotion_gate, run, inputs, bundle, test_result) if inputs.job.promote else None
    return TrainingResult(
        bundle=bundle.reference,
        path=bundle.uri,
        kind=bundle.manifest.kind,
        published=fit_result is not None,
        metrics=bundle.manifest.metrics | _serialize_test_metrics(test_result),
        facts=bundle.manifest.facts,
        notes=_collect_notes(inputs, fit_result, test_result),
        listings=_collect_listings(ingested, fit_result, test_result),
        report=f"{bundle.uri}/{REPORT}" if REPORT in bundle.manifest.files else None,
        images=len(ingested.images.samples),
        images_read=ingested.read_count,
        stages=_serialize_stages(run.progress_tasks),
        promotion=asdict(decision) if decision else None,
    )


@define_task("ingest")
def ingest_images(run: TaskRunner, inputs: RunInputs) -> IngestResult:
    extractors = get_trainer(inputs.job.kind).create_extractors(inputs.settings)
    return retry_on_corruption(lambda: ingest_dataset(run, inputs.data, inputs.backgrounds, extractors))


@define_task("fit")
def fit_model(run: TaskRunner, inputs: RunInputs, ingested: IngestResult) -> tuple[FitResult, IngestResult]:
    """Return the fit and the data that it used, which is ingested again if an image batch may be corrupt."""

    def ingest_again() -> None:
        nonlocal ingested
        repaired = ingest_images.fn(run, inputs)
        ingested = replace(repaired, read_count=ingested.read_count + repaired.read_count)

    def fit_and_load_thumbnails() -> FitResult:
        # Testing and publishing need the thumbnails, and the driver is mostly idle during the fit.
        return run_concurrently(
            lambda: ingested.leakage_index.thumbnails[0],
            lambda: get_trainer(inputs.job.kind).fit(run, inputs.settings, *ingested.create_training_sets()),
        )[1]

    fit_result = retry_on_corruption(fit_and_load_thumbnails, ingest_again)
    save_usage(run.store, _compute_run_key(inputs, ingested), exclude=IMAGES_DIRECTORY)
    return fit_result, ingested


@define_task("test")
def evaluate_model(run: TaskRunner, inputs: RunInputs, ingested: IngestResult, model: Model) -> TestSetResult:
    predictions = _create_evaluator(run, inputs).predict(model, "Testing")
    leaked = find_leakage(ingested.leakage_index, predictions.get_fingerprints())
    unseen = predictions.select([index not in leaked for index in range(len(predictions.images))])
    return TestSetResult(predictions, unseen.compute_metrics(), list(leaked))


@define_task("publish")
def publish_bundle(
    run: TaskRunner, inputs: RunInputs, ingested: IngestResult, fit_result: FitResult, test_result: TestSetResult | None
) -> StoredBundle:
    if task_run.run_count > 1 and (bundle := find_equivalent_bundle(inputs, ingested)):
        return bundle  # the previous attempt failed after its commit
    job = inputs.job
    held_out_uris = {sample.uri for sample, _ in (*fit_result.held_out, *fit_result.detector_held_out)}
    groups = {
        sample.uri: int(group)
        for sample, group in zip(ingested.images.samples, ingested.groups, strict=True)
        if sample.uri in held_out_uris
    }
    held_out = compute_metrics(job.kind, fit_result.held_out, inputs.label, groups)
    metrics = {"held_out": held_out.to_json() | {"method": fit_result.method}} if held_out else {}
    provenance = Provenance(
        recipe=job.recipe,
        settings=inputs.settings.model_dump(mode="json"),
        seed=job.seed,
        data_fingerprint=ingested.fingerprint,
        run_key="" if fit_result.is_provisional else _compute_run_key(inputs, ingested),
        metrics=metrics | _serialize_test_metrics(test_result),
        facts={"images": len(ingested.images.samples), **fit_result.facts} | serialize_label_map(inputs.label_map),
    )

    def create_side_files(manifest: Manifest) -> dict[str, bytes]:
        trace = run.build_trace()
        report = build_training_report(
            manifest,
            fit_result.model,
            inputs.registry,
            split_metrics={"held_out": held_out, "test": test_result.metrics if test_result else None},
            diagnostics=fit_result.diagnostics,
            label_errors=fit_result.label_errors,
            detector_metrics=compute_detection_metrics(fit_result.detector_held_out, groups=groups),
            stages=_serialize_stages(run.progress_tasks),
            trace=trace,
            notes=_collect_notes(inputs, fit_result, test_result),
            listings=_collect_listings(ingested, fit_result, test_result),
        )
        return report | encode_training_images(ingested.leakage_index) | {TRACE_FILE: trace.model_dump_json().encode()}

    return inputs.registry.publish(job.name, fit_result.model, provenance, create_side_files)


@define_task("gate")
def apply_promotion_gate(
    run: TaskRunner, inputs: RunInputs, bundle: StoredBundle, test_result: TestSetResult
) -> promotion.PromotionDecision:
    assert inputs.job.promote
    return promotion.decide_promotion(
        _create_evaluator(run, inputs),
        inputs.registry,
        bundle,
        inputs.job.promote,
        test_result.predictions,
        test_result.leaked_indices,
    )


def find_equivalent_bundle(inputs: RunInputs, ingested: IngestResult) -> StoredBundle | None:
    """Return the latest version if it is valid and has this run's data, settings, seed and code."""
    latest = inputs.open_latest_bundle()
    if not latest or latest.manifest.run_key != _compute_run_key(inputs, ingested):
        return None
    try:
        latest.load()
    except InputError:
        return None
    return latest


def _create_evaluator(run: TaskRunner, inputs: RunInputs) -> Evaluator:
    assert inputs.test
    return Evaluator(DaskExecutor(run), inputs.test, inputs.label, label_map=inputs.label_map)


def _compute_run_key(inputs: RunInputs, ingested: IngestResult) -> str:
    job = inputs.job
    code_version = get_code_version(get_kind(job.kind).trainer, ingest_dataset.__module__)
    return compute_digest(
        job.kind, inputs.settings, inputs.checkpoint_hashes, job.seed, ingested.fingerprint, code_version
    )


def _serialize_test_metrics(test_result: TestSetResult | None) -> dict[str, Any]:
    if not test_result or not test_result.metrics:
        return {}
    return {"test": test_result.metrics.to_json() | {"left_out": len(test_result.leaked_indices)}}


def _collect_notes(inputs: RunInputs, fit_result: FitResult | None, test_result: TestSetResult | None) -> list[str]:
    notes = [*inputs.data.notes, *(fit_result.notes if fit_result else ())]
    if test_result and not test_result.metrics:
        notes.append("There is no test figure: every labelled test image, or its group, occurs in training.")
    return notes


def _collect_listings(
    ingested: IngestResult, fit_result: FitResult | None, test_result: TestSetResult | None
) -> dict[str, list[str]]:
    skipped_test_images = test_result.predictions.skipped if test_result else []
    listings = {
        "Skipped files": [f"{item.name} {item.reason}" for item in ingested.skipped],
        "Skipped test files": [f"{item.name} {item.reason}" for item in skipped_test_images],
        **(fit_result.listings if fit_result else {}),
    }
    return {title: lines for title, lines in listings.items() if lines}


def _serialize_stages(progress_tasks: Sequence[ProgressTask]) -> list[dict[str, Any]]:
    return [
        {"title": stage.title, "seconds": round(stage.seconds, 2), "steps": stage.done, "reused": stage.reused}
        for stage in progress_tasks
    ]
