"""The ASGI application and its routes. The event loop only does I/O; the workers decode and predict."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib import resources
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException

from mmr_dist import __version__
from mmr_dist.core.errors import InputError
from mmr_dist.serve import schemas
from mmr_dist.serve.admission import check_token
from mmr_dist.serve.limits import ServerLimits
from mmr_dist.serve.metrics import MetricsMiddleware
from mmr_dist.serve.open_inference import OpenInferenceRoutes
from mmr_dist.serve.origins import OriginPolicy
from mmr_dist.serve.reloader import ModelReloader
from mmr_dist.serve.service import InferenceService

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'"
)


def create_app(
    reloader: ModelReloader, limits: ServerLimits, origin_policy: OriginPolicy, token: str | None, poll_seconds: float
) -> FastAPI:
    """`origin_policy` applies only if there is no `token`, which another site's page cannot know."""
    service = InferenceService(reloader, limits)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        stop_event = threading.Event()
        threading.Thread(target=service.run_in_background, args=(stop_event, poll_seconds), daemon=True).start()
        with closing(service.dispatcher):
            yield
        stop_event.set()

    # FastAPI's documentation pages load scripts from a CDN, so they are off.
    app = FastAPI(title="mmr serve", version=__version__, docs_url=None, redoc_url=None, lifespan=lifespan)
    app.add_middleware(MetricsMiddleware, metrics=service.metrics)
    for error_class in (HTTPException, RequestValidationError, InputError, Exception):
        app.add_exception_handler(error_class, service.handle_error)
    public, protected = _create_public_router(service), _create_protected_router(service, token)
    OpenInferenceRoutes(service).add_routes(public, protected)
    for router in (protected, public):
        app.include_router(router, dependencies=[] if token else [Depends(origin_policy.check_request)])
    return app


def _create_protected_router(service: InferenceService, token: str | None) -> APIRouter:
    async def authorize(
        credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        check_token(credentials.credentials if credentials else None, token)

    router = APIRouter(responses=schemas.ORIGIN_ERRORS)
    if token is not None:
        router = APIRouter(dependencies=[Depends(authorize)], responses=schemas.AUTHENTICATION_ERRORS)
    upload: dict[str, Any] = {"responses": schemas.UPLOAD_ERRORS, "openapi_extra": schemas.UPLOAD_BODY}
    router.post("/predict", response_model=schemas.PredictResponse, **upload)(service.predict)
    router.post("/verify", response_model=schemas.VerifyResponse, **upload)(service.verify)
    router.post("/preview", include_in_schema=False)(service.create_preview)
    router.get("/bundle", response_model=schemas.BundleInfoResponse)(service.get_bundle)
    router.get("/metrics", response_class=Response, responses=schemas.PLAIN_TEXT)(service.get_metrics)
    return router


def _create_public_router(service: InferenceService) -> APIRouter:
    page = resources.files(__package__).joinpath("page.html").read_bytes()

    async def get_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})

    router = APIRouter()
    router.get("/", include_in_schema=False)(get_page)
    router.get("/health", response_model=schemas.HealthResponse)(service.get_health)
    not_ready = schemas.describe_errors({503: "The model is not ready yet."})
    router.get("/ready", response_model=schemas.HealthResponse, responses=not_ready)(service.get_readiness)
    return router
