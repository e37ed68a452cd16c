"""The state that all routes share, and the handlers of the native routes."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

from fastapi import Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from mmr_dist.bundle.loaded import Bundle, parse_plate
from mmr_dist.core.errors import InputError
from mmr_dist.data.images import ImageTooLargeError
from mmr_dist.serve import schemas, tasks
from mmr_dist.serve.admission import ConcurrencyLimiter, read_upload
from mmr_dist.serve.dispatcher import TaskDispatcher
from mmr_dist.serve.limits import ServerLimits
from mmr_dist.serve.metrics import ServerMetrics
from mmr_dist.serve.reloader import ModelReloader


class InferenceService:
    def __init__(self, reloader: ModelReloader, limits: ServerLimits) -> None:
        self.reloader, self.limits = reloader, limits
        self.limiter = ConcurrencyLimiter(limits.workers + limits.queue)
        self.dispatcher = TaskDispatcher(limits.workers)
        self.metrics = ServerMetrics(reloader, self.limiter, self.dispatcher.worker_pool)

    async def predict(self, request: Request, options: Annotated[schemas.PredictOptions, Query()]) -> Response:
        """The objects that `mmr predict` returns for the uploaded image."""
        thresholds = {"min_score": options.min_score, "min_size": options.min_size}
        return await self._handle_upload(request, tasks.predict_upload, plate=parse_plate(options.plate), **thresholds)

    async def verify(self, request: Request, options: Annotated[schemas.VerifyOptions, Query()]) -> Response:
        """Whether the main car, or the one with the given plate, is the expected model or make."""
        plate = parse_plate(options.plate)
        return await self._handle_upload(request, tasks.verify_upload, plate=plate, expect=options.expect)

    async def create_preview(self, request: Request) -> Response:
        return await self._handle_upload(request, tasks.create_preview)

    async def get_bundle(self) -> Response:
        """The version being served, its labels, and the limits on uploads."""
        bundle = self.reloader.bundle
        fields = bundle.manifest.model_dump(mode="json", include={"kind", "labels", "created"})
        limits = {"max_bytes": self.limits.max_bytes, "max_pixels": self.limits.max_pixels}
        return _create_response(bundle, fields | limits)

    async def get_health(self) -> Response:
        """Liveness: 200 while the process is running."""
        return _create_response(self.reloader.bundle, {"status": "ok"})

    async def get_readiness(self) -> Response:
        """Readiness: 200 once the model has completed a warm-up prediction."""
        if not self.reloader.ready:
            raise HTTPException(503, "The model is not ready yet.", {"Retry-After": "1"})
        return await self.get_health()

    async def get_metrics(self) -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def handle_error(self, request: Request, error: Exception) -> Response:
        status, message, headers = 500, "The server failed. Its log has the cause.", None
        if isinstance(error, HTTPException):
            status, message, headers = error.status_code, error.detail, error.headers
        elif isinstance(error, RequestValidationError):
            first_error = error.errors()[0]
            status, message = 422, f"The option '{first_error['loc'][-1]}' is wrong: {first_error['msg']}."
        elif isinstance(error, InputError):
            status, message = 413 if isinstance(error, ImageTooLargeError) else 422, str(error)
        return _create_response(self.reloader.bundle, {"error": message}, status, headers)

    def run_in_background(self, stop_event: threading.Event, poll_seconds: float) -> None:
        self.reloader.refresh()  # first, so that the workers find the kernels compiled and delay no early request
        self.dispatcher.start_workers(self.reloader.bundle)
        self.reloader.poll_alias(stop_event, poll_seconds)

    async def _handle_upload(self, request: Request, task: Callable[..., dict[str, Any]], **options: Any) -> Response:
        with self.limiter.acquire():
            content = await read_upload(request, self.limits)
            bundle = self.reloader.bundle
            bound_task = partial(task, content=content, max_pixels=self.limits.max_pixels, **options)
            (result,) = await self.dispatcher.run_tasks(request, bundle, [bound_task])
        self.metrics.count_result(result)
        return _create_response(bundle, result)


def _create_response(
    bundle: Bundle, fields: Mapping[str, Any], status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return JSONResponse({"bundle": bundle.reference, **fields}, status, headers)
